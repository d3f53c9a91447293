//! The scores of the repeats that fill a load. An engine may be right the first time and wrong from
//! its cache.

use std::collections::BTreeMap;

use super::change::ScoreChange;
use crate::analysis::cell::{CellView, RequestFacts, mean_score};
use crate::analysis::compare::pairing::SamplePairs;

#[derive(Clone, Debug, Default)]
pub struct Repeats {
    /// The change between the two sides' repeats, where the candidate's do not all score as its
    /// first answers do.
    pub score: Option<ScoreChange>,
    /// Repeats with another text and no score of their own.
    pub unscored: u64,
}

#[derive(Default)]
struct SideRepeats {
    /// By the sample's place.
    scored: BTreeMap<u32, Vec<RequestFacts>>,
    any_scores_otherwise: bool,
    unscored: u64,
}

impl SideRepeats {
    fn of(side: CellView) -> SideRepeats {
        let (samples, mut repeats) = (side.planned().samples as u32, SideRepeats::default());
        for request in &side.facts.requests {
            if request.handle.index < samples || request.handle.failed {
                continue;
            }
            let place = request.handle.index % samples;
            let first = side
                .facts
                .requests_at(place as usize)
                .iter()
                .find(|first| first.handle.round == request.handle.round);
            // A repeat has a score of its own only if its answer is another.
            let scored = match (request.score, first) {
                (None, Some(first)) if first.text_hash == request.text_hash => first,

                (None, _) => {
                    repeats.unscored += 1;
                    continue;
                }
                (Some(_), _) => request,
            };
            repeats.any_scores_otherwise |= first.is_none_or(|first| first.score != scored.score);
            repeats.scored.entry(place).or_default().push(*scored);
        }
        repeats
    }
}

pub fn compare(sides: [CellView; 2], pairs: &SamplePairs, metric: &str) -> Repeats {
    let own = sides.map(SideRepeats::of);
    let mut scores = Vec::new();
    if own[1].any_scores_otherwise {
        for (answers, places) in pairs.iter().zip(pairs.places()) {
            let [before, after] = [0, 1].map(|side| {
                let repeats = own[side].scored.get(&places[side]);
                mean_score(repeats.map_or(answers[side].rounds, Vec::as_slice))
            });
            if let (Some(before), Some(after)) = (before, after) {
                scores.push((&*answers[0].sample.id, before, after));
            }
        }
    }
    Repeats {
        score: ScoreChange::of(&format!("{metric} of repeats"), scores),
        unscored: own[1].unscored,
    }
}
