//! KL by the length of the prompt, by the depth of its needle, and by the position in the reply.

use super::charts::Gallery;
use super::labelled::Labelled;
use super::plot::{self, Line, Point};
use crate::analysis::{Comparison, Comparisons, Kl};
use crate::report::document::grouped;

const MOST_POINTS: usize = 32;
const MOST_PROMPTS: usize = 300;
const Y_NAME: &str = "KL, nats (log scale)";

#[derive(Clone, Copy)]
struct Measured<'a> {
    comparison: &'a Comparison,
    kl: &'a Kl,
    /// Those of its baseline and its candidate.
    styles: [usize; 2],
}

/// `results` are the baseline's, if it is another run, and then the subject's, which begin at `subject`.
pub fn all(compared: &Comparisons, results: &[Labelled], subject: usize) -> Vec<Gallery> {
    let mut measured = Vec::new();
    for comparison in &compared.comparisons {
        let styles =
            [comparison.cells[0], subject + comparison.cells[1]].map(|place| results[place].series);
        measured.extend(comparison.kl().map(|kl| Measured {
            comparison,
            kl,
            styles,
        }));
    }
    let tasks = grouped(measured, |own| &own.comparison.cell.task);
    let gallery = |title, x_name, lines: fn(&[Measured]) -> Vec<Line>, joined| {
        let mut charts = Vec::new();
        for task in &tasks {
            let pairs = grouped(task.iter().copied(), |own| {
                (&own.comparison.labels, own.comparison.cell.load_label())
            });
            let mut series: Vec<Line> = Vec::new();
            for line in pairs.iter().flat_map(|lengths| lines(lengths)) {
                if !line.points.is_empty() && series.iter().all(|own| own.label != line.label) {
                    series.push(line);
                }
            }
            if !series.is_empty() {
                let name = task[0].comparison.cell.task.clone();
                charts.push(plot::log_scatter(name, [x_name, Y_NAME], &series, joined));
            }
        }
        Gallery { title, charts }
    };
    vec![
        gallery("KL by length", "tokens", by_length, true),
        gallery("KL by depth", "depth in the prompt, %", by_depth, false),
        gallery("KL by position", "token of the reply", by_position, true),
    ]
}

fn point(x: f64, y: f64) -> Point {
    Point {
        x,
        y,
        ..Point::default()
    }
}

fn of_candidate(lengths: &[Measured], mut points: Vec<Point>) -> Line {
    let Measured {
        comparison, styles, ..
    } = lengths[0];
    points.sort_by(|a, b| a.x.total_cmp(&b.x));
    Line {
        label: format!("{}, {}", comparison.labels[1], comparison.cell.load_label()),
        style: styles[1],
        points,
    }
}

fn by_length(lengths: &[Measured]) -> Vec<Line> {
    let (mut means, mut floors) = (Vec::new(), Vec::new());
    for Measured { comparison, kl, .. } in lengths {
        let Some(length) = comparison.cell.length else {
            continue;
        };
        let interval = kl.low.zip(kl.high.map(|high| high.min(100.0)));
        means.push(Point {
            interval,
            ..point(length as f64, kl.mean)
        });
        floors.extend(kl.floor.map(|floor| point(length as f64, floor)));
    }
    let Measured {
        comparison, styles, ..
    } = lengths[0];
    let of_floor = Line {
        label: format!(
            "{} against itself, {}",
            comparison.labels[0],
            comparison.cell.load_label()
        ),
        style: styles[0],
        ..of_candidate(lengths, floors)
    };
    vec![of_candidate(lengths, means), of_floor]
}

fn by_depth(lengths: &[Measured]) -> Vec<Line> {
    let prompts = Vec::from_iter(lengths.iter().flat_map(|own| &own.kl.by_prompt));
    let some = prompts
        .iter()
        .step_by(prompts.len().div_ceil(MOST_PROMPTS).max(1));
    let points = some.filter_map(|prompt| Some(point(prompt.depth? * 100.0, prompt.mean())));
    vec![of_candidate(lengths, points.collect())]
}

fn by_position(lengths: &[Measured]) -> Vec<Line> {
    let longest = lengths
        .iter()
        .map(|own| own.kl.by_position.len())
        .max()
        .unwrap_or(0);
    let width = longest.div_ceil(MOST_POINTS).max(1);
    let mut bands = vec![(0.0, 0); longest.div_ceil(width)];
    for (position, (sum, count)) in lengths
        .iter()
        .flat_map(|own| own.kl.by_position.iter().enumerate())
    {
        bands[position / width].0 += sum;
        bands[position / width].1 += count;
    }
    let filled = bands
        .into_iter()
        .enumerate()
        .filter(|(_, (_, count))| *count > 0);
    let points =
        filled.map(|(band, (sum, count))| point((band * width) as f64, sum / count as f64));
    vec![of_candidate(lengths, points.collect())]
}
