//! What a whole run will send.

use std::collections::HashSet;

use super::cost::{Cost, Costs};
use super::order::{steps, with_preparations};
use super::pass::{Due, Failed, Step};
use crate::config::Settings;
use crate::store::Run;

/// The cost of each kind of pass.
pub fn costs(run: &Run, baseline: Option<&Run>, settings: &Settings) -> Costs {
    let (mut totals, mut warmed) = (Costs::new(), HashSet::new());
    let of =
        |step: Step| (step.kind.costs)(run, Due::whole(step, baseline, settings, Failed::Keep));
    for step in steps(&run.manifest, false) {
        if of(step).iter().all(|(_, cost)| cost.requests == Some(0)) {
            continue;
        }
        let is_first = warmed.insert(step.cell);
        for (name, cost) in with_preparations(&run.manifest, step, is_first)
            .into_iter()
            .flat_map(of)
        {
            match totals.iter_mut().find(|(known, _)| *known == name) {
                _ if cost.requests == Some(0) => {}
                Some((_, total)) => *total = Cost::sum(&[*total, cost]),
                None => totals.push((name, cost)),
            }
        }
    }
    totals
}

/// Roughly how many tokens the rest of the run will take, for estimating the time that it has left.
pub fn tokens_ahead(run: &Run, baseline: Option<&Run>, settings: &Settings) -> u64 {
    let mut ahead = 0;
    for step in steps(&run.manifest, false) {
        let due = Due::whole(step, baseline, settings, Failed::Keep);
        let costs = (step.kind.costs)(run, due);
        let cost = Cost::sum(&Vec::from_iter(costs.into_iter().map(|(_, cost)| cost)));
        if let (Some(all @ 1..), Ok(Some(unsent))) = (cost.requests, (step.kind.unsent)(run, due)) {
            let tokens = cost.input_tokens.unwrap_or(0) + cost.max_output_tokens.unwrap_or(0);
            ahead += tokens / all * unsent.min(all);
        }
    }
    ahead
}
