//! Where servers made different ids of one prompt, and which of them left the model's tokenizer.

use crate::analysis::cell::CellView;
use crate::analysis::compare::pairing::SamplePairs;
use crate::analysis::reasons::OtherIds;
use crate::store::RunCell;

/// Whether both servers told their ids for these two samples, and those differ.
pub fn differs(sides: [RunCell; 2], places: [u32; 2]) -> bool {
    match [0, 1].map(|side| sides[side].tokenized(places[side])) {
        [Some(a), Some(b)] => a.ids_hash.zip(b.ids_hash).is_some_and(|(a, b)| a != b),
        _ => false,
    }
}

pub fn other_ids(sides: [CellView; 2], pairs: &SamplePairs) -> Option<Box<OtherIds>> {
    let between = |place: u32| {
        let (first, split) = sides[1].tokenized(place)?.from_first.as_ref()?;
        let is_this_pair =
            std::ptr::eq(sides[0].run, sides[1].run) && *first == sides[0].cell().backend;
        is_this_pair.then(|| split.clone())
    };
    let mut differing = pairs.places().to_vec();
    differing.retain(|places| {
        differs(sides.map(|side| side.of), *places) || between(places[1]).is_some()
    });
    let first = *differing.first()?;
    let is_right = |places: &[u32; 2]| {
        sides[1]
            .tokenized(places[1])
            .is_some_and(|told| told.checked && told.departure.is_none())
    };
    Some(Box::new(OtherIds {
        backends: sides.map(|side| side.cell().backend.clone()),
        prompts: differing.len() as u64,
        sample: sides[1].sample_of(first[1].into()).id.to_string(),
        departures: [0, 1].map(|side| sides[side].tokenized(first[side])?.departure.clone()),
        between: between(first[1]),
        candidate_is_right: differing.iter().all(is_right),
    }))
}

/// Whether sending our own ids is left to try.
pub fn ids_may_help(sides: [CellView; 2]) -> bool {
    !sides.iter().all(|side| side.run.manifest.token_ids) && !sides[0].workload().whole_messages
}
