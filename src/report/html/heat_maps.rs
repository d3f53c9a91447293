//! Score by length and needle depth, for each backend and as its difference from the first. Every square has its number.

use super::{Labelled, escape};
use crate::analysis::ScoreSummary;
use crate::report::document::grouped;
use crate::report::numbers::size;

pub fn all(results: &[Labelled]) -> Vec<String> {
    let with_depths = results.iter().filter(|own| !own.result.scores.by_depth.is_empty());
    let mut maps = Vec::new();
    for task in grouped(with_depths, |own| (own.result.cell.task.clone(), own.result.cell.load_label())) {
        let cell = &task[0].result.cell;
        let subject = format!("{} ({})", cell.task, cell.load_label());
        let backends = grouped(task, |own| own.series);
        maps.extend(backends.iter().map(|rows| {
            map(&format!("{subject}: {}", rows[0].label), rows, |own, band| Some(score_square(score(own, band)?)))
        }));
        for rows in &backends[1..] {
            let title = format!("{subject}: {} less {}", rows[0].label, backends[0][0].label);
            maps.push(map(&title, rows, |own, band| {
                let first = backends[0].iter().find(|first| first.result.cell.length == own.result.cell.length)?;
                Some(difference_square(score(own, band)?, score(first, band)?))
            }));
        }
    }
    maps
}

fn score<'a>(own: &'a Labelled, band: usize) -> Option<&'a ScoreSummary> {
    own.result.scores.by_depth.get(band)?.score.as_ref()
}

fn square(colour: &str, strength: f64, samples: u64, text: &str) -> String {
    format!(
        "<td style=\"background: rgb(var(--{colour}) / {:.2})\">{text}<br><span class=\"small\">n={samples}</span></td>",
        strength * 0.55
    )
}

fn score_square(score: &ScoreSummary) -> String {
    square("blue", score.mean, score.samples, &format!("{:.0}", score.mean * 100.0))
}

fn difference_square(score: &ScoreSummary, first: &ScoreSummary) -> String {
    let change = score.mean - first.mean;
    let text = if change == 0.0 { "0".into() } else { format!("{:+.0}", change * 100.0) };
    square(if change < 0.0 { "orange" } else { "blue" }, change.abs(), score.samples, &text)
}

fn map(title: &str, rows: &[&Labelled], square: impl Fn(&Labelled, usize) -> Option<String>) -> String {
    let bands = &rows[0].result.scores.by_depth;
    let head: String = bands.iter().map(|band| format!("<th>{}</th>", band.label())).collect();
    let row = |own: &&Labelled| {
        let squares: String =
            (0..bands.len()).map(|band| square(own, band).unwrap_or_else(|| "<td></td>".into())).collect();
        format!("<tr><th>{}</th>{squares}</tr>", size(&own.result.cell))
    };
    let rows: String = rows.iter().map(row).collect();
    format!(
        "<figure><figcaption>{}</figcaption><table class=\"heat\"><tr><th></th>{head}</tr>{rows}</table></figure>\n",
        escape(title)
    )
}
