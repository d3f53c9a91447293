//! KL by the length of the prompt, by the depth of its needle, and by the position in the reply.

use super::charts::Gallery;
use super::plot;
use super::plot::{Chart, Line, Point};
use crate::analysis::{Comparison, Comparisons, Kl};
use crate::report::document::grouped;

/// The scale is logarithmic, so anything smaller is drawn here.
const LEAST_DRAWN: f64 = 1e-9;
const MOST_POINTS: usize = 32;
const MOST_PROMPTS: usize = 300;
const Y_NAME: &str = "KL, nats (log scale)";

type Measured<'a> = (&'a Comparison, &'a Kl);

pub fn all(compared: &Comparisons) -> Vec<Gallery> {
    let measured = compared
        .comparisons
        .iter()
        .filter_map(|own| Some((own, own.kl()?)));
    let tasks = grouped(measured, |(own, _)| &own.cell.task);
    let gallery = |title, chart: fn(&[Measured]) -> Option<Chart>| Gallery {
        title,
        charts: tasks.iter().filter_map(|task| chart(task)).collect(),
    };
    vec![
        gallery("KL by length", by_length),
        gallery("KL by depth", by_depth),
        gallery("KL by position", by_position),
    ]
}

fn point(x: f64, kl: f64) -> Point {
    Point {
        x,
        y: kl.max(LEAST_DRAWN),
        ..Point::default()
    }
}

fn chart(
    task: &[Measured],
    x_name: &str,
    lines: Vec<(String, Vec<Point>)>,
    joined: bool,
) -> Option<Chart> {
    let mut series = Vec::new();
    for (label, points) in lines {
        if !points.is_empty() {
            series.push(Line {
                label,
                style: series.len(),
                points,
            });
        }
    }
    (!series.is_empty()).then(|| {
        plot::log_scatter(
            task[0].0.cell.task.clone(),
            [x_name, Y_NAME],
            &series,
            joined,
        )
    })
}

fn by_length(task: &[Measured]) -> Option<Chart> {
    let mut lines = Vec::new();
    for lengths in grouped(task, |(own, _)| (&own.labels, own.cell.load_label())) {
        let (mut means, mut floors) = (Vec::new(), Vec::new());
        for (comparison, kl) in &lengths {
            let Some(length) = comparison.cell.length else {
                continue;
            };
            let interval = kl
                .low
                .zip(kl.high)
                .map(|(low, high)| (low.max(LEAST_DRAWN), high.clamp(LEAST_DRAWN, 100.0)));
            means.push(Point {
                interval,
                ..point(length as f64, kl.mean)
            });
            floors.extend(kl.floor.map(|floor| point(length as f64, floor)));
        }
        let (first, _) = lengths[0];
        let load = first.cell.load_label();
        lines.push((format!("{}, {load}", first.labels[1]), means));
        let of_floor = format!("{} against itself, {load}", first.labels[0]);
        if lines.iter().all(|(label, _)| *label != of_floor) {
            lines.push((of_floor, floors));
        }
    }
    for (_, points) in &mut lines {
        points.sort_by(|a, b| a.x.total_cmp(&b.x));
    }
    chart(task, "tokens", lines, true)
}

fn by_depth(task: &[Measured]) -> Option<Chart> {
    let mut lines = Vec::new();
    for (comparison, kl) in task {
        let prompts = kl
            .by_prompt
            .iter()
            .step_by(kl.by_prompt.len().div_ceil(MOST_PROMPTS));
        let points = prompts.filter_map(|prompt| Some(point(prompt.depth? * 100.0, prompt.mean())));
        lines.push((comparison.subject(), points.collect()));
    }
    chart(task, "depth in the prompt, %", lines, false)
}

fn by_position(task: &[Measured]) -> Option<Chart> {
    let mut lines = Vec::new();
    for (comparison, kl) in task {
        let width = kl.by_position.len().div_ceil(MOST_POINTS);
        let mut points = Vec::new();
        for (place, positions) in kl.by_position.chunks(width).enumerate() {
            let sum: f64 = positions.iter().map(|(sum, _)| sum).sum();
            let count: u64 = positions.iter().map(|(_, count)| count).sum();
            if count > 0 {
                points.push(point((place * width) as f64, sum / count as f64));
            }
        }
        lines.push((comparison.subject(), points));
    }
    chart(task, "token of the reply", lines, true)
}
