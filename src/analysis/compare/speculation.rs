//! Where speculative decoding stops paying.

use std::collections::{BTreeMap, HashSet};

use super::speed::SpeedGain;
use crate::analysis::cell::{CellView, RunFacts};
use crate::model::Cell;

pub struct SpeedUp<'a> {
    pub sides: [CellView<'a>; 2],
    pub gain: Option<SpeedGain>,
}

#[derive(Clone, Debug)]
pub struct SpeculationLimit {
    /// The speculating backend's cell at the first load that does not pay, or else at its heaviest.
    pub cell: Cell,
    pub plain_backend: String,
    pub is_lightest: bool,
    pub gain: SpeedGain,
}

/// For each backend that speculates against one that does not: the lightest load at which it is no
/// faster.
pub fn limits(speed_ups: &[SpeedUp], runs: [&RunFacts; 2]) -> Vec<SpeculationLimit> {
    let speculating = runs.map(speculating_backends);
    let mut by_backends: BTreeMap<[&str; 2], Vec<&SpeedUp>> = BTreeMap::new();
    for speed_up in speed_ups {
        let [plain, drafting] = speed_up.sides.map(|side| side.of.cell().backend.as_str());
        if !speculating[0].contains(plain) && speculating[1].contains(drafting) {
            by_backends
                .entry([plain, drafting])
                .or_default()
                .push(speed_up);
        }
    }

    let mut found = Vec::new();
    for speed_ups in by_backends.into_values() {
        for loads in speed_ups.chunk_by(|a, b| a.sides[1].cell().same_work(b.sides[1].cell())) {
            found.extend(limit(loads));
        }
    }
    found
}

fn speculating_backends(run: &RunFacts) -> HashSet<&str> {
    let mut names = HashSet::new();
    for view in run.views() {
        let drafted = view
            .facts
            .drafts
            .as_ref()
            .is_some_and(|drafts| drafts.proposed > 0);
        if drafted || view.backend().is_some_and(|info| info.can().speculation) {
            names.insert(view.of.cell().backend.as_str());
        }
    }
    names
}

fn limit(loads: &[&SpeedUp]) -> Option<SpeculationLimit> {
    let mut gains = Vec::from_iter(loads.iter().filter_map(|own| Some((own.sides, own.gain?))));
    gains.sort_by_key(|(sides, _)| sides[1].cell().load.rank());
    let stop = gains.iter().position(|(_, gain)| !gain.is_faster());
    let (sides, gain) = *stop.map_or(gains.last(), |stop| gains.get(stop))?;
    Some(SpeculationLimit {
        cell: sides[1].cell().clone(),
        plain_backend: sides[0].cell().backend.clone(),
        is_lightest: stop == Some(0),
        gain,
    })
}
