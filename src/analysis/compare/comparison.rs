//! Two cells side by side, in every measure.

use anyhow::Result;
use serde::Serialize;

use super::differences::settings_that_differ;
use super::evidence::{Sequence, Terms};
use super::kl::{Kl, KlComparison};
use super::pairing::{Across, SamplePairs, planned_apart};
use super::parity::ParityComparison;
use super::parity::Replies;
use super::score::ScoreComparison;
use super::score::doublings;
use super::speed::{Comparability, Speed, speed};
use crate::analysis::cell::{Answers, CellView};
use crate::analysis::reasons::{Concern, Verdict};
use crate::model::Load;
use crate::model::{Cell, Extent, Limits};
use crate::servers::SettingDifference;
use crate::stats::CHANGE_LEVEL;

/// Pairs of numbers are baseline, then candidate.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Comparison {
    /// The candidate's.
    #[serde(flatten)]
    pub cell: Cell,
    pub baseline: String,
    pub candidate: String,
    /// Names that tell the two sides apart even when they are one backend.
    pub labels: [String; 2],
    /// Samples that both sides answered.
    pub pairs: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    pub level: f64,
    #[serde(flatten)]
    pub texts: ParityComparison,
    #[serde(flatten)]
    pub distributions: KlComparison,
    #[serde(flatten)]
    pub scores: ScoreComparison,
    pub speed: Option<Speed>,
    pub settings_that_differ: Vec<SettingDifference>,
    pub unpaired: Vec<String>,
    pub failed: [u64; 2],
    /// Requests that were not sent, or not scored.
    pub missing: [u64; 2],
    /// The places of the two cells in their runs.
    #[serde(skip)]
    pub cells: [usize; 2],
    #[serde(skip)]
    pub terms: Terms,
    /// The candidate was sent too few requests to have this many in flight.
    #[serde(skip)]
    pub unreached_load: Option<u64>,
}

impl Comparison {
    pub fn of(
        sides: [CellView; 2],
        across: Across,
        limits: Limits,
    ) -> Result<(Comparison, Vec<Concern>)> {
        let [before, after] = sides;
        let sequence = Sequence {
            planned: after.planned().samples,
            sent: after.planned().samples_due(),
            is_one_look: after.workload().ladder,
        };
        let terms = Terms {
            across,
            limits,
            sequence: after.run.manifest.stop_early.then_some(sequence),
            tests: 1,
            doublings: doublings(after),
        };
        let mut concerns = Vec::new();
        let pairs = paired_samples(sides, across, &mut concerns);
        let is_greedy = sides.iter().all(|side| side.run.manifest.greedy);
        let scores = ScoreComparison::of(sides, &pairs, is_greedy, &mut concerns);
        let distributions = KlComparison::of(sides, terms, &mut concerns)?;
        let mut texts = ParityComparison::of(
            sides,
            &pairs,
            is_greedy,
            limits.tie_tolerance(),
            &mut concerns,
        )?;
        if texts.parity.is_some() && (limits.expects_same_model() || limits.max_diverged.is_some())
        {
            let replies = Replies::of(
                sides,
                &pairs,
                |place| texts.basis.differing_at(place),
                distributions.tie_width(limits),
                limits,
            )?;
            texts.add_replies(replies);
        }
        let comparable = Comparability::judge(sides, &pairs, across);
        let paced = across != Across::Load && after.cell().load.is_scheduled();
        let speed = speed(&comparable, paced, limits.drift);
        concerns.extend(comparable.unequal_work);
        let is_answered =
            |answers: &Answers| answers.rounds.iter().any(|request| !request.handle.failed);
        let comparison = Comparison {
            cell: after.cell().clone(),
            baseline: before.cell().backend.clone(),
            candidate: after.cell().backend.clone(),
            labels: labels(sides, across),
            pairs: pairs
                .iter()
                .filter(|both| both.iter().all(is_answered))
                .count() as u64,
            verdict: None,
            level: CHANGE_LEVEL,
            texts,
            distributions,
            scores,
            speed,
            settings_that_differ: settings_that_differ(sides),
            unpaired: pairs.unpaired,
            failed: sides.map(|side| side.facts.lost().0),
            missing: sides.map(|side| side.facts.lost().1),
            cells: sides.map(|side| side.index),
            terms,
            unreached_load: unreached_load(after),
        };
        Ok((comparison, concerns))
    }

    pub fn kl(&self) -> Option<&Kl> {
        self.distributions.kl.as_ref()
    }

    /// Each side's requests that failed or are missing.
    pub fn lost(&self) -> [u64; 2] {
        [0, 1].map(|side| self.failed[side] + self.missing[side])
    }

    /// Its name.
    pub fn subject(&self) -> String {
        let [baseline, candidate] = &self.labels;
        format!(
            "{}, {candidate} against {baseline}",
            self.cell.conditions_label()
        )
    }
}

fn unreached_load(side: CellView) -> Option<u64> {
    let Load::Concurrent(slots) = side.cell().load else {
        return None;
    };
    (side.planned().requests? < slots.into()).then_some(slots.into())
}

fn paired_samples<'a>(
    sides: [CellView<'a>; 2],
    across: Across,
    concerns: &mut Vec<Concern>,
) -> SamplePairs<'a> {
    let mut pairs = SamplePairs::of(sides);
    // Loads of a speed workload, passes with a duration and cells that stopped early reach
    // different numbers of samples by design.
    let has_duration = |side: &CellView| matches!(side.planned().extent(), Extent::Seconds(_));
    if sides[0].workload().forced && across == Across::Load && !pairs.is_empty() {
        pairs.unpaired.clear();
    } else if sides[1].planned().stopped_at.is_some()
        || sides[0].planned().cache_missed
        || sides.iter().any(has_duration)
    {
        pairs.unpaired = planned_apart(sides[0].of, sides[1].of);
    }
    if !pairs.unpaired.is_empty() {
        concerns.push(Concern::Unpaired {
            samples: pairs.unpaired.clone(),
        });
    }
    if pairs
        .iter()
        .flatten()
        .any(|answers| answers.sample.prompt_hash.is_none())
    {
        concerns.push(Concern::PairedById);
    }
    pairs
}

fn labels(sides: [CellView; 2], across: Across) -> [String; 2] {
    let names = sides.map(|side| side.cell().backend.clone());
    match across {
        Across::Backend if names[0] == names[1] => {
            [format!("{} (baseline)", names[0]), names[1].clone()]
        }
        Across::Backend => names,
        Across::Load => {
            sides.map(|side| format!("{} at {}", side.cell().backend, side.cell().load))
        }
        Across::Cache => sides.map(|side| format!("{} {}", side.cell().backend, side.cell().cache)),
        Across::Round => sides.map(|side| {
            format!(
                "{} round {}",
                side.cell().backend,
                side.only_round.unwrap_or(0) + 1
            )
        }),
    }
}
