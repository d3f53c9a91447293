//! Every score of two sides, on the samples that both answered.

use serde::Serialize;
use serde_json::Value;

use super::change::ScoreChange;
use super::repeats;
use super::repeats::Repeats;
use crate::analysis::cell::CellView;
use crate::analysis::compare::pairing::SamplePairs;
use crate::analysis::reasons::{Concern, ScorerMismatch};
use crate::model::Mark;

#[derive(Clone, Debug, Default, Serialize)]
pub struct ScoreComparison {
    pub score: Option<ScoreChange>,
    /// The further metrics, each on the samples that it fits.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_scores: Vec<ScoreChange>,
    #[serde(skip)]
    pub basis: ScoreBasis,
}

#[derive(Clone, Debug, Default)]
pub struct ScoreBasis {
    pub is_scored: bool,
    pub label_free: bool,
    pub mismatch: Option<ScorerMismatch>,
    pub repeats: Repeats,
    pub baseline_cut_off: f64,
    pub is_greedy: bool,
}

impl ScoreComparison {
    pub fn of(
        sides: [CellView; 2],
        pairs: &SamplePairs,
        is_greedy: bool,
        concerns: &mut Vec<Concern>,
    ) -> ScoreComparison {
        let (workload, shares) = (sides[0].workload(), &sides[0].facts.scores.shares);
        let mut found = ScoreComparison::default();
        found.basis.is_scored = !workload.metrics.is_empty();
        found.basis.label_free = workload.label_free;
        found.basis.is_greedy = is_greedy;
        found.basis.baseline_cut_off = shares.get(&Mark::CutOff).copied().unwrap_or(0.0);
        if let Some(mismatch) = mismatch(sides) {
            found.basis.mismatch = Some(mismatch.clone());
            concerns.push(Concern::ScorersDiffer { mismatch });
            return found;
        }
        if workload.rescored {
            concerns.push(Concern::Rescored);
        }
        if let Some(headline) = workload.metrics.first() {
            found.score = ScoreChange::of(&headline.name, pairs.scores());
            found.basis.repeats = repeats::compare(sides, pairs, &headline.name);
        }
        for metric in workload.metrics.iter().skip(1) {
            if sides[1].workload().metrics.contains(metric) {
                found.other_scores.extend(ScoreChange::of(
                    &metric.name,
                    pairs.other_scores(&metric.name),
                ));
            }
        }
        if workload.label_free && !is_greedy {
            found.other_scores.extend(share_made(pairs));
        }
        found
    }

    /// Whether one score stands for every sample.
    pub fn has_headline(&self) -> bool {
        self.basis.is_scored && !self.basis.label_free
    }

    /// The changes in the first answers, the headline's first.
    pub fn of_answers(&self) -> impl DoubleEndedIterator<Item = &ScoreChange> {
        self.score.iter().chain(&self.other_scores)
    }

    pub fn all(&self) -> impl Iterator<Item = &ScoreChange> {
        self.of_answers().chain(&self.basis.repeats.score)
    }
}

fn mismatch(sides: [CellView; 2]) -> Option<ScorerMismatch> {
    let [a, b] = sides.map(|side| side.of.workload());
    let (ours, theirs) = (a.metrics.first()?, b.metrics.first()?);
    if ours.name != theirs.name || ours.revision != theirs.revision {
        return Some(ScorerMismatch::Headlines([ours.clone(), theirs.clone()]));
    }
    let agree = settings_agree(&a.scoring["scorers"][0], &b.scoring["scorers"][0])
        && settings_agree(&a.scoring["extract"], &b.scoring["extract"]);
    (!agree).then_some(ScorerMismatch::Settings)
}

/// A setting that only a later release stores cannot differ.
fn settings_agree(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => a
            .iter()
            .all(|(key, value)| b.get(key).is_none_or(|other| other == value)),
        _ => a == b,
    }
}

/// The share of replies that make any call. Sampled calls cannot be compared, but a side that stops
/// making them would otherwise only leave fewer to score.
fn share_made(pairs: &SamplePairs) -> Option<ScoreChange> {
    let mut shares = Vec::new();
    for both in pairs.iter() {
        let [before, after] = both.map(|answers| {
            let answered = answers
                .rounds
                .iter()
                .filter(|request| !request.handle.failed);
            crate::stats::mean(&Vec::from_iter(
                answered.map(|request| f64::from(request.calls_hash.is_some())),
            ))
        });
        if let (Some(before), Some(after)) = (before, after) {
            shares.push((&*both[0].sample.id, before, after));
        }
    }
    ScoreChange::of("calls_made", shares).filter(|change| change.baseline > 0.0)
}
