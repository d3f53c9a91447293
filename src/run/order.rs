//! The order of a run's passes. Backends are interleaved, first to last and then last to first, so
//! that drift in the machine falls on all alike.

use super::pass::{Step, When};
use super::passes::KINDS;
use crate::model::Manifest;

/// `by_backend` keeps each backend's cells of a round together, for servers that must be started
/// for them.
pub fn steps(manifest: &Manifest, by_backend: bool) -> Vec<Step> {
    let mut names = Vec::from_iter(manifest.backends.iter().map(|info| info.name.as_str()));
    // A dry run has cells of backends that it has not met.
    for planned in &manifest.cells {
        if !names.contains(&planned.cell.backend.as_str()) {
            names.push(&planned.cell.backend);
        }
    }
    let mut steps = Vec::new();
    if !manifest.interleaved {
        for name in names {
            for round in 0..manifest.rounds {
                add_round(&mut steps, manifest, round, &[name]);
            }
        }
        return steps;
    }

    let mut turns = names;
    for round in 0..manifest.rounds {
        if by_backend {
            for name in &turns {
                add_round(&mut steps, manifest, round, &[name]);
            }
        } else {
            add_round(&mut steps, manifest, round, &turns);
        }
        turns.reverse();
    }
    steps
}

/// Adds the passes of one round of the backends in `turns`.
fn add_round(steps: &mut Vec<Step>, manifest: &Manifest, round: u32, turns: &[&str]) {
    let all = in_turns(manifest, turns);
    for &kind in KINDS {
        let round = match kind.when {
            When::EachRound => round,
            When::FirstRound if round == 0 => 0,
            When::LastRound if round + 1 == manifest.rounds => 0,
            _ => continue,
        };
        let mut cells = all.clone();
        cells.retain(|cell| manifest.cells[*cell].passes.contains(&kind.pass));
        (kind.arrange)(manifest, &mut cells);
        for cell in cells {
            steps.push(Step { cell, kind, round });
        }
    }
}

/// The passes that ready a server for `step`, and then the step itself. `is_first` says that the
/// server has had no pass of this cell since it started.
pub fn with_preparations(manifest: &Manifest, step: Step, is_first: bool) -> Vec<Step> {
    let mut steps = Vec::new();
    for &kind in KINDS {
        let is_due =
            kind.when == When::BeforeEachPass || (kind.when == When::ServerStarted && is_first);
        if is_due && manifest.cells[step.cell].passes.contains(&kind.pass) {
            steps.push(Step { kind, ..step });
        }
    }
    steps.push(step);
    steps
}

/// The cells of these backends. Those that differ only in their backend are neighbours, and go in
/// the order of `turns`.
fn in_turns(manifest: &Manifest, turns: &[&str]) -> Vec<usize> {
    let cell = |place: usize| &manifest.cells[place].cell;
    let places: Vec<usize> = (0..manifest.cells.len()).collect();
    let mut ordered = Vec::new();
    for neighbours in places.chunk_by(|a, b| cell(*a).conditions() == cell(*b).conditions()) {
        for name in turns {
            ordered.extend(
                neighbours
                    .iter()
                    .find(|place| cell(**place).backend == *name),
            );
        }
    }
    ordered
}
