//! The order of a run's passes. Backends take turns, first to last and then last to first, so that drift in the
//! machine falls on all alike.

use crate::model::{Manifest, Pass};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub cell: usize,
    pub pass: Pass,
    /// Untimed passes are recorded as round 0, though they come after the last.
    pub round: u32,
}

/// `by_backend` keeps each backend's cells of a round together, for servers that must be started for them.
pub fn steps(manifest: &Manifest, profile: bool, by_backend: bool) -> Vec<Step> {
    let cells = &manifest.cells;
    let backend_of = |cell: usize| {
        manifest.backends.iter().position(|info| info.name == cells[cell].cell.backend).unwrap_or(0) as i64
    };
    // Cells that differ only in their backend are neighbours.
    let mut conditions = vec![0; cells.len()];
    (1..cells.len()).for_each(|cell| {
        conditions[cell] = conditions[cell - 1] + i64::from(!cells[cell].cell.same_conditions(&cells[cell - 1].cell))
    });

    let mut keyed = Vec::new();
    for (cell, planned) in cells.iter().enumerate() {
        let explained = manifest.logprobs && !manifest.workloads[planned.workload].forced;
        let timed = (0..manifest.rounds).map(|round| (Pass::Timed, round, round));
        let untimed = [explained.then_some(Pass::Logprobs), profile.then_some(Pass::Profile)].into_iter().flatten();
        for (pass, round, when) in timed.chain(untimed.map(|pass| (pass, 0, manifest.rounds - 1))) {
            let turn = if when % 2 == 0 { backend_of(cell) } else { -backend_of(cell) };
            let (when, phase) = (i64::from(when), pass as i64);
            let key = match (manifest.interleaved, by_backend) {
                (false, _) => [backend_of(cell), when, phase, conditions[cell]],
                (true, true) => [when, turn, phase, conditions[cell]],
                (true, false) => [when, phase, conditions[cell], turn],
            };
            keyed.push((key, Step { cell, pass, round }));
        }
    }
    keyed.sort_by_key(|(key, _)| *key);
    keyed.into_iter().map(|(_, step)| step).collect()
}
