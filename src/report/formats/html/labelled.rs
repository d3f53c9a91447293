//! Results with the names and colours that their backends have in charts.

use std::collections::HashMap;

use crate::analysis::{CellSummary, Findings};

pub struct Labelled<'a> {
    pub label: String,
    /// The backend's place among all of them, which gives it the same colour in every chart.
    pub series: usize,
    pub result: &'a CellSummary,
}

pub fn labelled<'a>(findings: &'a Findings) -> Vec<Labelled<'a>> {
    let (mut all, mut places) = (Vec::new(), HashMap::new());
    for (run, suffix) in [
        (findings.baseline.as_ref(), " (baseline)"),
        (Some(&findings.subject), ""),
    ] {
        let Some(run) = run else { continue };
        for result in &run.results {
            let label = format!("{}{suffix}", result.cell.backend);
            let next = places.len();
            let series = *places.entry(label.clone()).or_insert(next);
            all.push(Labelled {
                label,
                series,
                result,
            });
        }
    }
    all
}
