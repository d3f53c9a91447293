//! Which charts a run's results make.

use super::Labelled;
use super::plot::{self, Point, Series, Spread};
use crate::analysis::{CellResult, Distribution};
use crate::report::document::grouped;

const MOST_RESULTS_A_CHART: usize = 60;

pub fn all(results: &[Labelled]) -> impl Iterator<Item = (&'static str, Vec<String>)> {
    let mut works = grouped(results.iter().cloned(), |own| own.result.cell.work_label());
    works
        .iter_mut()
        .for_each(|work| work.sort_by(|a, b| a.result.cell.load.weight().total_cmp(&b.result.cell.load.weight())));
    let each = |chart: &dyn Fn(&str, &[Labelled]) -> Option<String>| {
        let parts = works.iter().flat_map(|work| work.chunks(MOST_RESULTS_A_CHART));
        parts.filter_map(|work| chart(&work[0].result.cell.work_label(), work)).collect()
    };
    [
        ("Latency against throughput", each(&latency_against_throughput)),
        ("Score against speed", each(&score_against_speed)),
        ("Time to first token", each(&|title, work| spread(title, work, "TTFT", |result| &result.ttft_ms))),
        ("Time per output token", each(&|title, work| spread(title, work, "TPOT", |result| &result.tpot_ms))),
        ("Acceptance by draft position", each(&acceptance)),
    ]
    .into_iter()
}

/// A series for each backend that has a point.
fn by_backend(work: &[Labelled], point: impl Fn(&CellResult) -> Option<Point>) -> Vec<Series> {
    let all = grouped(work, |own| own.series).into_iter().map(|own| {
        let points = own
            .iter()
            .filter_map(|own| Some(Point { label: own.result.cell.load_label(), ..point(own.result)? }))
            .collect();
        Series { label: own[0].label.clone(), style: own[0].series, points }
    });
    all.filter(|series| !series.points.is_empty()).collect()
}

/// A cell that shed requests would look faster than it is.
fn throughput(result: &CellResult) -> Option<f64> {
    result.output_tokens_per_s.filter(|_| result.is_complete())
}

fn latency_against_throughput(title: &str, work: &[Labelled]) -> Option<String> {
    let series = by_backend(work, |result| {
        Some(Point { x: throughput(result)?, y: result.e2e_ms.as_ref()?.p50, ..Point::default() })
    });
    series
        .iter()
        .any(|series| series.points.len() > 1)
        .then(|| plot::scatter(title, ["output tokens a second", "median E2E, ms"], &series, true))
}

fn score_against_speed(title: &str, work: &[Labelled]) -> Option<String> {
    let series = by_backend(work, |result| {
        let score = result.scores.score.as_ref()?;
        Some(Point {
            x: throughput(result)?,
            y: score.mean * 100.0,
            interval: Some((score.low * 100.0, score.high * 100.0)),
            ..Point::default()
        })
    });
    (!series.is_empty())
        .then(|| plot::scatter(title, ["output tokens a second", "score, with its 95% interval"], &series, false))
}

fn spread(
    title: &str,
    work: &[Labelled],
    name: &str,
    values: fn(&CellResult) -> &Option<Distribution>,
) -> Option<String> {
    let row = |own: &Labelled| {
        let quantiles = values(own.result).as_ref()?.quantiles(&[0.01, 0.25, 0.5, 0.75, 0.99]).try_into().ok()?;
        Some(Spread { label: format!("{}, {}", own.label, own.result.cell.load_label()), style: own.series, quantiles })
    };
    let rows = Vec::from_iter(work.iter().filter_map(row));
    (!rows.is_empty()).then(|| plot::boxes(title, &format!("{name}, ms: quartiles, and 1st to 99th percentile"), &rows))
}

fn acceptance(title: &str, work: &[Labelled]) -> Option<String> {
    let series = |(style, own): (usize, &Labelled)| {
        let shares = &own.result.speculation.as_ref()?.acceptance_by_position;
        let points = Vec::from_iter(shares.iter().zip(1..).map(|(share, position)| Point {
            x: f64::from(position),
            y: share * 100.0,
            ..Point::default()
        }));
        (!points.is_empty()).then(|| Series {
            label: format!("{}, {}", own.label, own.result.cell.load_label()),
            style,
            points,
        })
    };
    let series = Vec::from_iter(work.iter().enumerate().filter_map(series));
    (!series.is_empty()).then(|| plot::scatter(title, ["draft position", "accepted, % of steps"], &series, true))
}
