//! Score by length and needle depth, for each backend and as its difference from the first. Every
//! square has its number.

use serde::Serialize;

use super::labelled::Labelled;
use crate::analysis::ScoreSummary;
use crate::report::document::grouped;
use crate::report::wording::size;

#[derive(Serialize)]
pub struct HeatMap {
    title: String,
    bands: Vec<String>,
    /// Each row has its size, and a square for each band.
    rows: Vec<(String, Vec<Option<Square>>)>,
}

#[derive(Serialize)]
struct Square {
    colour: &'static str,
    opacity: String,
    samples: u64,
    text: String,
}

pub fn all(results: &[Labelled]) -> Vec<HeatMap> {
    let with_depths = results
        .iter()
        .filter(|own| !own.result.scores.by_depth.is_empty());
    let mut maps = Vec::new();
    for task in grouped(with_depths, |own| {
        (own.result.cell.task.clone(), own.result.cell.load_label())
    }) {
        let cell = &task[0].result.cell;
        let subject = format!("{} ({})", cell.task, cell.load_label());
        let backends = grouped(task, |own| own.series);
        for rows in &backends {
            let title = format!("{subject}: {}", rows[0].label);
            maps.push(map(title, rows, |own, band| {
                Some(score_square(score(own, band)?))
            }));
        }
        for rows in &backends[1..] {
            let title = format!("{subject}: {} less {}", rows[0].label, backends[0][0].label);
            maps.push(map(title, rows, |own, band| {
                let first = backends[0]
                    .iter()
                    .find(|first| first.result.cell.length == own.result.cell.length)?;
                Some(difference_square(score(own, band)?, score(first, band)?))
            }));
        }
    }
    maps
}

fn score<'a>(own: &'a Labelled, band: usize) -> Option<&'a ScoreSummary> {
    own.result.scores.by_depth.get(band)?.score.as_ref()
}

fn square(colour: &'static str, strength: f64, samples: u64, text: String) -> Square {
    Square {
        colour,
        opacity: format!("{:.2}", strength * 0.55),
        samples,
        text,
    }
}

fn score_square(score: &ScoreSummary) -> Square {
    square(
        "blue",
        score.mean,
        score.samples,
        format!("{:.0}", score.mean * 100.0),
    )
}

fn difference_square(score: &ScoreSummary, first: &ScoreSummary) -> Square {
    let change = score.mean - first.mean;
    let text = if change == 0.0 {
        "0".into()
    } else {
        format!("{:+.0}", change * 100.0)
    };
    square(
        if change < 0.0 { "orange" } else { "blue" },
        change.abs(),
        score.samples,
        text,
    )
}

fn map(
    title: String,
    results: &[&Labelled],
    square: impl Fn(&Labelled, usize) -> Option<Square>,
) -> HeatMap {
    let bands: Vec<String> = results[0]
        .result
        .scores
        .by_depth
        .iter()
        .map(|band| band.label())
        .collect();
    let mut rows = Vec::new();
    for own in results {
        rows.push((
            size(&own.result.cell),
            (0..bands.len()).map(|band| square(own, band)).collect(),
        ));
    }
    HeatMap { title, bands, rows }
}
