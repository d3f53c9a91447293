//! Score by length and needle depth, for each backend and as its difference from the first; and
//! bias by length and distance. Every square has its number.

use serde::Serialize;

use super::labelled::Labelled;
use crate::analysis::{Comparisons, Kl, ScoreSummary};
use crate::model::size_label;
use crate::report::document::grouped;
use crate::report::wording::{kl, size};
use crate::stats::mean;

#[derive(Serialize)]
pub struct HeatMap {
    title: String,
    /// What its columns are, and what its colours mean. Its rows are lengths.
    across: &'static str,
    key: &'static str,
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

pub fn of_scores(results: &[Labelled]) -> Vec<HeatMap> {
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
    HeatMap {
        title,
        across: "depth of the needle",
        key: "The darker, the higher the score. In a difference, blue is a gain and orange a \
              loss. n counts samples.",
        bands,
        rows,
    }
}

/// The upper ends of the bands of distance, in tokens. The last band has none.
const DISTANCES: [u64; 6] = [64, 256, 1 << 10, 4 << 10, 16 << 10, 64 << 10];

/// A bias of this many times its limit gets the full colour.
const DARKEST: f64 = 8.0;

pub fn of_bias(compared: &Comparisons) -> Vec<HeatMap> {
    let has_distances =
        |kl: &&Kl| kl.twins.is_some() && kl.by_prompt.iter().any(|own| own.distance.is_some());
    let measured = compared
        .comparisons
        .iter()
        .filter_map(|own| Some((own, own.kl().filter(has_distances)?)));
    let mut maps = Vec::new();
    for task in grouped(measured, |(own, _)| {
        (&own.cell.task, own.cell.load_label(), &own.labels)
    }) {
        let mut rows = Vec::new();
        let mut width = 0;
        for (comparison, kl) in &task {
            let squares = Vec::from_iter((0..=DISTANCES.len()).map(|band| bias_square(kl, band)));
            width = width.max(
                squares
                    .iter()
                    .rposition(Option::is_some)
                    .map_or(0, |last| last + 1),
            );
            rows.push((size(&comparison.cell), squares));
        }
        for (_, squares) in &mut rows {
            squares.truncate(width);
        }
        let (cell, [baseline, candidate]) = (&task[0].0.cell, &task[0].0.labels);
        maps.push(HeatMap {
            title: format!(
                "{} ({}): {candidate} against {baseline}",
                cell.task,
                cell.load_label()
            ),
            across: "tokens from the passage to the question",
            key: "No colour is a bias within its limit, and the darkest is eight times that. n \
                  counts prompts.",
            bands: (0..width).map(distance_label).collect(),
            rows,
        });
    }
    maps
}

fn distance_label(band: usize) -> String {
    match DISTANCES.get(band) {
        Some(end) => format!("to {}", size_label(*end)),
        None => "further".into(),
    }
}

fn bias_square(kl: &Kl, band: usize) -> Option<Square> {
    let mut biases = Vec::new();
    for prompt in &kl.by_prompt {
        if let (Some(distance), Some(parts)) = (prompt.distance, prompt.parts)
            && DISTANCES.partition_point(|end| (*end as f64) < distance) == band
        {
            biases.push(parts.bias);
        }
    }
    let bias = mean(&biases)?;
    let strength = (bias / kl.twins?.bias_limit())
        .max(1.0)
        .log(DARKEST)
        .min(1.0);
    Some(square(
        "orange",
        strength,
        biases.len() as u64,
        kl::part(bias),
    ))
}
