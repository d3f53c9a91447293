//! Tells apart the series of a history that follow one measure of one cell, as after a new baseline.

use super::blocks::grouped;
use crate::analysis::History;

/// What to add to each series' title, by its place. It is empty for one that has no twin.
pub fn series_suffixes(history: &History) -> Vec<String> {
    let mut suffixes = vec![String::new(); history.series.len()];
    for twins in grouped(history.series.iter().enumerate(), |(_, series)| {
        (&series.of.cell, series.of.measure)
    }) {
        if twins.len() == 1 {
            continue;
        }
        for (place, series) in twins {
            suffixes[place] = match (&series.of.metric, &series.of.revision) {
                (Some(metric), Some(revision)) => format!(", {metric} of revision {revision}"),
                (Some(reference), None) => format!(", from {reference}"),
                (None, _) => String::new(),
            };
        }
    }
    suffixes
}
