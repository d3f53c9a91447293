//! The order of a run's passes. Backends are interleaved, first to last and then last to first, so
//! that drift in the machine falls on all alike.

use super::pass::Step;
use super::references::leaders;
use crate::model::{Manifest, Pass};

/// `by_backend` keeps each backend's cells of a round together, for servers that must be started
/// for them.
pub fn steps(manifest: &Manifest, profile: bool, by_backend: bool) -> Vec<Step> {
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
                add_round(&mut steps, manifest, profile, round, &[name]);
            }
        }
        return steps;
    }

    let mut turns = names;
    for round in 0..manifest.rounds {
        if by_backend {
            for name in &turns {
                add_round(&mut steps, manifest, profile, round, &[name]);
            }
        } else {
            add_round(&mut steps, manifest, profile, round, &turns);
        }
        turns.reverse();
    }
    steps
}

/// Adds one round of the backends in `turns`, and after the last round their untimed passes.
fn add_round(
    steps: &mut Vec<Step>,
    manifest: &Manifest,
    profile: bool,
    round: u32,
    turns: &[&str],
) {
    let cells = in_turns(manifest, turns);
    for &cell in &cells {
        let is_forced = manifest.workloads[manifest.cells[cell].workload].forced;
        if manifest.equal_work && round == 0 && !is_forced {
            steps.push(Step {
                cell,
                pass: Pass::Natural,
                round,
            });
        }
    }
    // Only in the first round is the first backend sure to come before those that follow its text.
    let traces = if manifest.kl && round == 0 {
        kl_steps(manifest, &cells)
    } else {
        Vec::new()
    };
    let timed: Vec<Step> = cells
        .iter()
        .map(|&cell| Step {
            cell,
            pass: Pass::Timed,
            round,
        })
        .collect();
    if manifest.one_pass {
        steps.extend([traces, timed].concat());
    } else {
        steps.extend([timed, traces].concat());
    }
    if round + 1 < manifest.rounds {
        return;
    }
    for &cell in &cells {
        let is_forced = manifest.workloads[manifest.cells[cell].workload].forced;
        if manifest.logprobs && !is_forced {
            steps.push(Step {
                cell,
                pass: Pass::Logprobs,
                round: 0,
            });
        }
    }
    if profile {
        for &cell in &cells {
            steps.push(Step {
                cell,
                pass: Pass::Profile,
                round: 0,
            });
        }
    }
}

/// Within each workload, the cell that writes the text goes first.
fn kl_steps(manifest: &Manifest, cells: &[usize]) -> Vec<Step> {
    let leaders = leaders(manifest);
    let mut cells = cells.to_vec();
    cells.sort_by_key(|cell| {
        let workload = manifest.cells[*cell].workload;
        (workload, leaders[&workload] != *cell)
    });
    cells
        .into_iter()
        .map(|cell| Step {
            cell,
            pass: Pass::Kl,
            round: 0,
        })
        .collect()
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
