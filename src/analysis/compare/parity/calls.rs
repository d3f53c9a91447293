//! What the tool calls of two sides show that parity and the headline score do not.

use std::collections::BTreeSet;

use crate::analysis::cell::{CellView, RequestFacts};
use crate::analysis::compare::pairing::SamplePairs;

#[derive(Clone, Debug, Default)]
pub struct CallDoubts {
    /// No label says which call is right.
    pub label_free: bool,
    /// The headline holds each reply's calls against the right ones.
    pub are_scored: bool,
    /// The samples for which a repeat of the candidate's made calls that neither its first answer
    /// nor the baseline made. Parity sees only first answers.
    pub other_in_repeats: Vec<String>,
    /// The samples that the headline takes for right, though only the candidate's call is invalid.
    pub invalid_but_right: Vec<String>,
}

pub fn doubts(sides: [CellView; 2], pairs: &SamplePairs) -> CallDoubts {
    let mut doubts = CallDoubts {
        label_free: sides[0].workload().label_free,
        are_scored: sides[0].workload().scores_calls,
        ..CallDoubts::default()
    };
    if !sides
        .iter()
        .flat_map(|side| &side.facts.requests)
        .any(|request| request.calls_hash.is_some())
        && sides[1].facts.other_scores.is_empty()
    {
        return doubts;
    }
    let [before, after] = sides.map(|side| {
        let mut made = vec![BTreeSet::new(); side.samples().len()];
        for request in side
            .facts
            .requests
            .iter()
            .filter(|request| !request.handle.failed)
        {
            made[request.handle.index as usize % side.samples().len()].insert(request.calls_hash);
        }
        made
    });
    let is_invalid = |side: usize, request: &RequestFacts| {
        let of_form = sides[side]
            .workload()
            .metrics
            .iter()
            .filter(|metric| metric.partial);
        let mut values =
            of_form.filter_map(|metric| sides[side].facts.other_scores.get(&metric.name));
        values.any(|by_line| by_line.get(&request.handle.line) == Some(&0.0))
    };
    for ([ours, theirs], [our_place, their_place]) in pairs.iter().zip(pairs.places()) {
        let is_known = |calls| {
            before[*our_place as usize].contains(calls)
                || theirs.rounds.iter().any(|first| first.calls_hash == *calls)
        };
        if !after[*their_place as usize].iter().all(is_known) {
            doubts.other_in_repeats.push(theirs.sample.id.to_string());
        }
        let is_new_fault = theirs
            .rounds
            .iter()
            .any(|request| request.score == Some(1.0) && is_invalid(1, request));
        if is_new_fault && !ours.rounds.iter().any(|request| is_invalid(0, request)) {
            doubts.invalid_but_right.push(theirs.sample.id.to_string());
        }
    }
    doubts
}
