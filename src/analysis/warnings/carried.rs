//! A run's own warnings, carried to the comparisons whose numbers they qualify.

use std::collections::HashSet;

use crate::analysis::compare::Comparisons;
use crate::analysis::reasons::{About, Concern, Side, Warning, by_cell};

/// `runs` have the warnings of each side's run, and its number of cells.
pub fn carry_warnings(compared: &mut Comparisons, runs: [(&[Warning], usize); 2], are_two: bool) {
    // Comparisons find for themselves that logprobs are missing, and all that concerns two cells.
    let is_carried = |warning: &&Warning| {
        warning.about.cells().len() < 2 && !matches!(warning.concern, Concern::Unexplainable { .. })
    };
    let of_cells = runs.map(|(warnings, cells)| by_cell(warnings, cells));
    // These are the cells of the run under test that a comparison has.
    let mut compared_cells = HashSet::new();
    for (place, comparison) in compared.comparisons.iter().enumerate() {
        compared_cells.insert(comparison.cells[1]);
        if !are_two {
            compared_cells.insert(comparison.cells[0]);
        }
        let on = [0, 1].map(|side| &of_cells[side][comparison.cells[side]]);
        for side in [0, 1] {
            for Warning { concern, .. } in on[side].iter().copied().filter(is_carried) {
                let is_shared = on[1 - side].iter().any(|other| other.concern == *concern);
                let side = match (is_shared, side) {
                    (false, 0) => Side::Baseline,
                    (false, _) => Side::Candidate,
                    (true, 0) => Side::Both,
                    (true, _) => continue,
                };
                compared.warnings.push(Warning {
                    concern: concern.clone(),
                    about: About::Comparison(place),
                    side: Some(side),
                });
            }
        }
    }
    for warning in runs[1].0.iter().filter(is_carried) {
        if !warning
            .about
            .cells()
            .iter()
            .any(|cell| compared_cells.contains(cell))
        {
            compared.warnings.push(Warning {
                side: Some(Side::Candidate),
                ..warning.clone()
            });
        }
    }
    for warning in runs[0].0 {
        if are_two && warning.about == About::Run {
            compared.warnings.push(Warning {
                side: Some(Side::Baseline),
                ..warning.clone()
            });
        }
    }
}
