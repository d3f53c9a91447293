//! Which charts a run's results make.

use serde::Serialize;

use super::labelled::Labelled;
use super::plot;
use super::plot::{Chart, Line, Point, Spread};
use crate::analysis::{CellSummary, Distribution};
use crate::report::document::grouped;

const MOST_RESULTS_A_CHART: usize = 60;

/// The charts of one kind.
#[derive(Serialize)]
pub struct Gallery {
    pub title: &'static str,
    pub charts: Vec<Chart>,
}

pub fn all(results: &[Labelled]) -> Vec<Gallery> {
    let mut works = grouped(results, |own| own.result.cell.work_label());
    for work in &mut works {
        work.sort_by_key(|own| own.result.cell.load.rank());
    }
    let gallery = |title, chart: fn(String, &[&Labelled]) -> Option<Chart>| {
        let parts = works
            .iter()
            .flat_map(|work| work.chunks(MOST_RESULTS_A_CHART));
        Gallery {
            title,
            charts: parts
                .filter_map(|work| chart(work[0].result.cell.work_label(), work))
                .collect(),
        }
    };
    vec![
        gallery("Latency against throughput", latency_against_throughput),
        gallery(
            "Throughput per GPU against speed per user",
            per_gpu_against_per_user,
        ),
        gallery("Score against speed", score_against_speed),
        gallery("Time to first token", |title, work| {
            spread(title, work, "TTFT", |result| result.ttft_ms)
        }),
        gallery("Time per output token", |title, work| {
            spread(title, work, "TPOT", |result| result.tpot_ms)
        }),
        gallery("Acceptance by draft position", acceptance),
    ]
}

/// Makes a series for each backend that has a point.
fn by_backend(work: &[&Labelled], point: fn(&CellSummary) -> Option<Point>) -> Vec<Line> {
    let mut all = Vec::new();
    for backend in grouped(work, |own| own.series) {
        let mut points = Vec::new();
        for own in &backend {
            if let Some(point) = point(own.result) {
                points.push(Point {
                    label: own.result.cell.load_label(),
                    ..point
                });
            }
        }
        if !points.is_empty() {
            all.push(Line {
                label: backend[0].label.clone(),
                style: backend[0].series,
                points,
            });
        }
    }
    all
}

/// A cell that shed requests would look faster than it is.
fn throughput(result: &CellSummary) -> Option<f64> {
    if result.is_complete() {
        result.output_tokens_per_s
    } else {
        None
    }
}

fn latency_against_throughput(title: String, work: &[&Labelled]) -> Option<Chart> {
    let series = by_backend(work, |result| {
        Some(Point {
            x: throughput(result)?,
            y: result.e2e_ms?.p50,
            ..Point::default()
        })
    });
    if series.iter().all(|series| series.points.len() < 2) {
        return None;
    }
    Some(plot::scatter(
        title,
        ["output tokens a second", "median E2E, ms"],
        &series,
        true,
    ))
}

fn per_gpu_against_per_user(title: String, work: &[&Labelled]) -> Option<Chart> {
    let series = by_backend(work, |result| {
        let tpot_ms = result.tpot_ms?.p50;
        if !result.is_complete() || tpot_ms <= 0.0 {
            return None;
        }
        Some(Point {
            x: 1000.0 / tpot_ms,
            y: result.output_tokens_per_s_per_gpu?,
            ..Point::default()
        })
    });
    if series.is_empty() {
        return None;
    }
    Some(plot::scatter(
        title,
        ["tokens a second per user", "output tokens a second per GPU"],
        &series,
        true,
    ))
}

fn score_against_speed(title: String, work: &[&Labelled]) -> Option<Chart> {
    let series = by_backend(work, |result| {
        let score = result.scores.score.as_ref()?;
        let interval = Some((score.low * 100.0, score.high * 100.0));
        Some(Point {
            x: throughput(result)?,
            y: score.mean * 100.0,
            interval,
            ..Point::default()
        })
    });
    if series.is_empty() {
        return None;
    }
    Some(plot::scatter(
        title,
        ["output tokens a second", "score, with its 95% interval"],
        &series,
        false,
    ))
}

fn with_load(own: &Labelled) -> String {
    format!("{}, {}", own.label, own.result.cell.load_label())
}

fn spread(
    title: String,
    work: &[&Labelled],
    name: &str,
    values: fn(&CellSummary) -> Option<Distribution>,
) -> Option<Chart> {
    let mut rows = Vec::new();
    for own in work {
        if let Some(Distribution {
            p1,
            p25,
            p50,
            p75,
            p99,
            ..
        }) = values(own.result)
        {
            rows.push(Spread {
                label: with_load(own),
                style: own.series,
                quantiles: [p1, p25, p50, p75, p99],
            });
        }
    }
    if rows.is_empty() {
        return None;
    }
    Some(plot::boxes(
        title,
        &format!("{name}, ms: quartiles, and 1st to 99th percentile"),
        &rows,
    ))
}

fn acceptance(title: String, work: &[&Labelled]) -> Option<Chart> {
    let mut series = Vec::new();
    for own in work {
        let Some(speculation) = &own.result.speculation else {
            continue;
        };
        let mut points = Vec::new();
        for (share, position) in speculation.acceptance_by_position.iter().zip(1..) {
            points.push(Point {
                x: f64::from(position),
                y: share * 100.0,
                ..Point::default()
            });
        }
        if !points.is_empty() {
            series.push(Line {
                label: with_load(own),
                style: own.series,
                points,
            });
        }
    }
    if series.is_empty() {
        return None;
    }
    Some(plot::scatter(
        title,
        ["draft position", "accepted, % of steps"],
        &series,
        true,
    ))
}
