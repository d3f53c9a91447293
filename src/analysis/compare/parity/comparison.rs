//! The class of every pair of two sides' answers.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::calls::CallDoubts;
use super::classes::{Class, DifferingPair, Parity};
use super::replies::Replies;
use super::tokenization::{ids_may_help, other_ids};
use super::{calls, classes};
use crate::analysis::cell::CellView;
use crate::analysis::compare::pairing::SamplePairs;
use crate::analysis::reasons::{Cause, Concern, OtherIds};
use crate::model::{Pass, SampleEntry};

#[derive(Clone, Debug, Default, Serialize)]
pub struct ParityComparison {
    /// There is none for sampled or forced replies.
    pub parity: Option<Parity>,
    /// Samples whose text changed between one side's own rounds.
    #[serde(rename = "noise_floor")]
    pub unstable: [Option<u64>; 2],
    #[serde(skip)]
    pub basis: ParityBasis,
    /// There are none where the two sides are not meant to compute the same.
    #[serde(skip)]
    pub replies: Option<Replies>,
}

#[derive(Clone, Debug, Default)]
pub struct ParityBasis {
    /// The samples of the baseline's run, and which workload of them is this one's.
    samples: Arc<Vec<Vec<SampleEntry>>>,
    workload: usize,
    /// The pairs of answers that are not identical, in the order of the baseline's samples.
    pub differing: Vec<DifferingPair>,
    /// The place of each of those, by the place of the candidate's sample.
    pub differing_by_candidate: HashMap<u32, u32>,
    pub is_forced: bool,
    /// Why a difference in text cannot be judged.
    pub obstacle: Option<Cause>,
    pub calls: CallDoubts,
    /// The candidate tokenizes unlike the baseline, and is not known to be the one that is right.
    pub other_ids: Option<Box<OtherIds>>,
    /// What is left to try on differences that are not explained.
    pub has_logprobs: [bool; 2],
    pub ids_may_help: bool,
}

impl ParityComparison {
    pub fn add_replies(&mut self, replies: Replies) {
        for (place, class) in &replies.classes {
            if let (Some(found), Some(counts)) = (
                self.basis.differing_by_candidate.get(place),
                &mut self.parity,
            ) {
                let pair = &mut self.basis.differing[*found as usize];
                (pair.class, pair.may_diverge) = (*class, false);
                counts.unexplained -= 1;
                counts.add(*class);
            }
        }
        self.replies = Some(replies);
    }

    pub fn of(
        sides: [CellView; 2],
        pairs: &SamplePairs,
        is_greedy: bool,
        tolerance: f64,
        concerns: &mut Vec<Concern>,
    ) -> Result<ParityComparison> {
        let (mut parity, mut unstable) = (None, [None, None]);
        let mut basis = ParityBasis {
            samples: Arc::clone(&sides[0].run.samples),
            workload: sides[0].planned().workload,
            is_forced: sides[0].workload().forced,
            obstacle: (!is_greedy).then_some(Cause::Sampled),
            calls: calls::doubts(sides, pairs),
            has_logprobs: sides.map(|side| side.has(Pass::LOGPROBS)),
            ids_may_help: ids_may_help(sides),
            ..ParityBasis::default()
        };
        for side in sides {
            if let Some(why) = side.facts.untimed.logprobs_trouble.clone() {
                let backend = side.cell().backend.clone();
                basis.obstacle = Some(Cause::Unexplainable(backend.clone(), why.clone()));
                concerns.push(Concern::Unexplainable { backend, why });
                break;
            }
        }
        // Past a forced end-of-sequence, engines write different things by design.
        if is_greedy && !basis.is_forced {
            let counts = parity.insert(Parity::default());
            for answers in pairs.iter() {
                let Some(pair) = classes::of_sample(sides, answers, tolerance)? else {
                    continue;
                };
                counts.add(pair.class);
                if pair.class > Class::Empty {
                    let place = basis.differing.len() as u32;
                    basis
                        .differing_by_candidate
                        .insert(pair.handles[1].index, place);
                    basis.differing.push(pair);
                }
            }
            unstable = sides.map(classes::unstable);
        }
        let (ids, samples) = (other_ids(sides, pairs), parity.map_or(0, |own| own.setup));
        basis.other_ids = ids.clone().filter(|ids| !ids.candidate_is_right);
        if samples > 0 || ids.is_some() {
            concerns.push(Concern::OtherPrompts {
                samples,
                ids,
                ids_may_help: basis.ids_may_help,
            });
        }
        Ok(ParityComparison {
            parity,
            unstable,
            basis,
            replies: None,
        })
    }
}

impl ParityBasis {
    /// The pair at one of the candidate's samples, if it differs.
    pub fn differing_at(&self, place: u32) -> Option<DifferingPair> {
        let found = self.differing_by_candidate.get(&place)?;
        Some(self.differing[*found as usize])
    }

    pub fn samples_where(&self, holds: impl Fn(&DifferingPair) -> bool) -> Vec<&str> {
        let mut ids = Vec::new();
        for pair in self.differing.iter().filter(|pair| holds(pair)) {
            ids.push(&*self.samples[self.workload][pair.handles[0].index as usize].id);
        }
        ids
    }

    pub fn faulty(&self) -> Vec<&str> {
        self.samples_where(|pair| pair.class.is_fault())
    }

    /// The samples that are not known to be faulty, and may be.
    pub fn unexplained(&self) -> Vec<&str> {
        self.samples_where(|pair| pair.may_diverge && !pair.class.is_fault())
    }
}
