//! A run's own warnings, carried to the comparisons whose numbers they qualify.

use std::collections::HashSet;

use crate::analysis::compare::Comparisons;
use crate::analysis::reasons::{Warning, WarningKind, WarningsByPlace};
use crate::analysis::summary::Summary;

pub fn carry_warnings(compared: &mut Comparisons, baseline: &Summary, candidate: Option<&Summary>) {
    let own = [
        worth_carrying(baseline),
        worth_carrying(candidate.unwrap_or(baseline)),
    ];
    let by_cell = [WarningsByPlace::of(&own[0]), WarningsByPlace::of(&own[1])];

    // These are the cells of the run under test that a comparison has.
    let mut compared_cells = HashSet::new();
    for (place, comparison) in compared.comparisons.iter().enumerate() {
        let cells = comparison.context.cells;
        compared_cells.insert(cells[1]);
        if candidate.is_none() {
            compared_cells.insert(cells[0]);
        }

        let on = [by_cell[0].about(cells[0]), by_cell[1].about(cells[1])];
        for side in [0, 1] {
            for warning in on[side] {
                let is_shared = on[1 - side]
                    .iter()
                    .any(|other| other.brief == warning.brief);
                let whose = match (is_shared, side) {
                    (false, _) => &comparison.labels[side],
                    (true, 0) => "both sides",
                    (true, _) => continue,
                };
                let brief = format!("on {whose}, {}", warning.brief);
                let message = format!("{}: {brief}", comparison.subject());
                compared.warnings.push(Warning {
                    message,
                    brief,
                    about: vec![place],
                    ..(*warning).clone()
                });
            }
        }
    }

    for warning in &own[1] {
        if !warning
            .about
            .iter()
            .any(|cell| compared_cells.contains(cell))
        {
            compared
                .warnings
                .push(Warning::general(warning.kind, warning.message.clone()));
        }
    }
    for warning in &own[0] {
        if candidate.is_some() && warning.about.is_empty() {
            compared.warnings.push(Warning::general(
                warning.kind,
                format!("in the baseline, {}", warning.message),
            ));
        }
    }
}

/// Comparisons find for themselves that logprobs are missing, and all that concerns two cells.
fn worth_carrying(summary: &Summary) -> Vec<Warning> {
    let mut warnings = summary.warnings.clone();
    warnings.retain(|warning| {
        warning.about.len() < 2 && warning.kind != WarningKind::LogprobsUnsupported
    });
    warnings
}
