//! Where speculative decoding stops paying.

use std::collections::{BTreeMap, HashSet};

use super::speed::SpeedGain;
use crate::analysis::cell::{CellView, RunFacts};

pub struct SpeedUp<'a> {
    pub sides: [CellView<'a>; 2],
    pub gain: Option<SpeedGain>,
}

/// For each backend that speculates against one that does not: the lightest load at which it is no
/// faster.
pub fn limits(speed_ups: &[SpeedUp], runs: [&RunFacts; 2]) -> Vec<String> {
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

    let mut lines = Vec::new();
    for (names, speed_ups) in by_backends {
        for loads in speed_ups.chunk_by(|a, b| a.sides[1].cell().same_work(b.sides[1].cell())) {
            lines.extend(limit(names, loads));
        }
    }
    lines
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

fn limit([plain, drafting]: [&str; 2], loads: &[&SpeedUp]) -> Option<String> {
    let mut gains: Vec<_> = loads
        .iter()
        .filter_map(|own| Some((own.sides[1].cell().load, own.gain?)))
        .collect();
    gains.sort_by_key(|(load, _)| load.rank());
    let (finding, (load, gain)) = match gains.iter().position(|(_, gain)| !gain.is_faster()) {
        Some(0) => ("does not pay even at", gains[0]),
        Some(stop) => ("stops paying at", gains[stop]),
        None => ("still pays at the heaviest load tried,", *gains.last()?),
    };
    let doubt = if gain.is_beyond_noise {
        ""
    } else {
        ", not shown to be beyond noise"
    };
    let work = loads[0].sides[1].cell().work_label();
    let (measure, percent) = (gain.measure.name(), (gain.ratio - 1.0) * 100.0);
    Some(format!(
        "{work}: speculation on {drafting} {finding} {load} ({measure} {percent:+.1}% against \
         {plain}{doubt})"
    ))
}
