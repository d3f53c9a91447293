//! Where servers made different ids of one prompt, and which of them left the model's tokenizer.

use crate::analysis::cell::CellView;
use crate::analysis::compare::pairing::SamplePairs;
use crate::analysis::reasons::{Caveats, Measure, WarningKind};
use crate::model::Split;
use crate::store::RunCell;
use crate::wording::counted;

pub struct TokenizationDifference {
    pub text: String,
    /// The candidate agrees with the model's tokenizer on all of these prompts.
    pub candidate_is_right: bool,
}

/// Whether both servers told their ids for these two samples, and those differ.
pub fn differs(sides: [RunCell; 2], places: [u32; 2]) -> bool {
    match [0, 1].map(|side| sides[side].tokenized(places[side])) {
        [Some(a), Some(b)] => a.ids_hash.zip(b.ids_hash).is_some_and(|(a, b)| a != b),
        _ => false,
    }
}

/// A server may leave the model's tokenizer with no other to compare it with, or along with the
/// other.
pub fn of_cell(view: CellView, found: &mut Caveats) {
    let (mut count, mut first) = (0, None);
    for (sample, index) in view.samples().iter().zip(0..) {
        if let Some(split) = view
            .tokenized(index)
            .and_then(|told| told.departure.as_ref())
        {
            count += 1;
            first.get_or_insert((&sample.id, split));
        }
    }
    // A difference in the count has a warning of its own.
    if let Some((sample, split)) = first
        && view.facts.miscounted.count == 0
    {
        let place = describe(sample, split, ["the tokenizer", "the server"]);
        found.add(
            WarningKind::PromptTokensDiffer,
            &[Measure::Score],
            format!(
                "the server departs from the model's tokenizer on {}; {place}",
                counted(count, "prompt")
            ),
        );
    }
}

pub fn between(sides: [CellView; 2], pairs: &SamplePairs) -> Option<TokenizationDifference> {
    let mut differing = pairs.places().to_vec();
    differing.retain(|places| differs(sides.map(|side| side.of), *places));
    let first = *differing.first()?;
    let mut names = sides.map(|side| side.cell().backend.clone());
    if names[0] == names[1] {
        names[0] = "the baseline".into();
    }
    let mut text = format!(
        "{} and {} make different token ids of {}",
        names[0],
        names[1],
        counted(differing.len() as u64, "prompt")
    );
    let sample = &sides[1].sample_of(first[1].into()).id;
    let departures = [0, 1].map(|side| {
        sides[side]
            .tokenized(first[side])
            .and_then(|told| told.departure.as_ref())
    });
    match departures {
        [Some(_), Some(_)] => text += ", and both depart from the model's tokenizer",
        [Some(_), None] => {
            text += &format!(", and {} departs from the model's tokenizer", names[0])
        }
        [None, Some(_)] => {
            text += &format!(", and {} departs from the model's tokenizer", names[1])
        }
        [None, None] => text += " (--tokenizer would tell which is right)",
    }
    if let Some(split) = stored_split(sides, first[1]) {
        text += &format!("; {}", describe(sample, split, [&names[0], &names[1]]));
    } else if let Some(side) = departures.iter().rposition(Option::is_some)
        && let Some(split) = departures[side]
    {
        text += &format!(
            "; {}",
            describe(sample, split, ["the tokenizer", &names[side]])
        );
    }
    let is_right = |places: &[u32; 2]| {
        sides[1]
            .tokenized(places[1])
            .is_some_and(|told| told.checked && told.departure.is_none())
    };
    Some(TokenizationDifference {
        text,
        candidate_is_right: differing.iter().all(is_right),
    })
}

fn stored_split<'a>(sides: [CellView<'a>; 2], place: u32) -> Option<&'a Split> {
    let (first, split) = sides[1].of.tokenized(place)?.from_first.as_ref()?;
    (std::ptr::eq(sides[0].run, sides[1].run) && *first == sides[0].cell().backend).then_some(split)
}

pub fn in_manifest(sides: [CellView; 2]) -> Option<String> {
    let place =
        (0..sides[1].samples().len() as u32).find(|place| stored_split(sides, *place).is_some())?;
    let names = sides.map(|side| side.of.cell().backend.as_str());
    Some(describe(
        &sides[1].sample_of(place.into()).id,
        stored_split(sides, place)?,
        names,
    ))
}

fn describe(sample: &str, split: &Split, names: [&str; 2]) -> String {
    let [first, second] = [0, 1].map(|side| {
        let mut text = format!("{} has {:?}", names[side], split.ids[side]);
        // Tables wrap at spaces, and a run of them cannot be counted by eye.
        for piece in &split.pieces[side] {
            text += &format!(" {:?}", piece.replace(' ', "␣"));
        }
        text
    });
    format!(
        "the prompts of sample {sample} part at token {}: {first}, {second}",
        split.position
    )
}
