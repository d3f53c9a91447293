//! What a kind of pass must say of itself. The kinds are in `passes/`.

use std::sync::Arc;

use anyhow::Result;

use super::barrier::Barrier;
use super::cost::Costs;
use crate::backend::Backend;
use crate::config::Settings;
use crate::executor::Ending;
use crate::model::{Extent, Manifest, Pass, PlannedCell, Workload};
use crate::progress::Progress;
use crate::store::{Run, Writer};
use crate::task::Tokenizer;

/// How many candidates are asked for at each token. vLLM allows 20.
pub const TOP_LOGPROBS: u32 = 10;
/// How many requests stand for a load that has no concurrency of its own.
pub const SMALL_WAVE: u32 = 8;

pub struct PassKind {
    pub pass: Pass,
    /// Its name in progress lines, in dry runs, and in the files through which shards meet.
    pub name: &'static str,
    pub is_planned: fn(&Settings, &Workload, &PlannedCell) -> bool,
    /// It is of no use against a baseline that lacks it.
    pub is_only_compared: bool,
    pub when: When,
    /// Reorders the cells that are next to be sent it.
    pub arrange: fn(&Manifest, &mut [usize]),
    /// What ends it, over all shards.
    pub extent: fn(&PlannedCell, &Settings) -> Extent,
    /// How many of its requests are still to be sent, unless a duration ends it.
    pub unsent: fn(&Run, Due) -> Result<Option<u64>>,
    pub costs: fn(&Run, Due) -> Costs,
    pub send: fn(&Batch, &mut Writer) -> Result<Ending>,
    /// Its prompts share no text with the samples.
    pub filler: bool,
    /// This stands in for the samples' output limit.
    pub max_tokens: Option<u64>,
    /// How many candidates to ask for at each token.
    pub logprobs: Option<u32>,
    /// Its records are stored in place of that pass's, without their instants.
    pub stands_in_for: Option<Pass>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum When {
    /// Before a cell's first pass, and again if its server is restarted.
    ServerStarted,
    BeforeEachPass,
    FirstRound,
    EachRound,
    LastRound,
}

/// One pass of one cell.
#[derive(Clone, Copy)]
pub struct Step {
    pub cell: usize,
    pub kind: &'static PassKind,
    /// A pass that is sent once is recorded as round 0.
    pub round: u32,
}

impl Step {
    /// The pass under which its records are stored.
    pub fn pass(&self) -> Pass {
        self.kind.stands_in_for.unwrap_or(self.kind.pass)
    }

    /// It only readies the server for another pass. So it is always sent whole, follows no schedule,
    /// and neither waits for other shards nor flushes the cache.
    pub fn is_preparatory(&self) -> bool {
        matches!(self.kind.when, When::ServerStarted | When::BeforeEachPass)
    }

    /// This is the same in every shard.
    pub fn key(&self) -> String {
        format!("{}-{}-{}", self.cell, self.kind.name, self.round)
    }
}

/// What to do about a request whose record is a failure.
#[derive(Clone, Copy, PartialEq)]
pub enum Failed {
    Keep,
    Retry,
}

/// The part of a step that is asked for.
#[derive(Clone, Copy)]
pub struct Due<'a> {
    pub step: Step,
    /// Only this many of its first requests are.
    pub up_to: u64,
    pub failed: Failed,
    /// The stored run whose texts the KL pass follows, and whose lengths `--equal-work` forces.
    pub baseline: Option<&'a Run>,
    pub settings: &'a Settings,
}

impl<'a> Due<'a> {
    pub fn whole(
        step: Step,
        baseline: Option<&'a Run>,
        settings: &'a Settings,
        failed: Failed,
    ) -> Due<'a> {
        Due {
            step,
            up_to: u64::MAX,
            failed,
            baseline,
            settings,
        }
    }

    pub fn extent(&self, run: &Run) -> Extent {
        (self.step.kind.extent)(run.cell(self.step.cell).planned(), self.settings)
    }

    pub fn has_unsent(self, run: &Run) -> Result<bool> {
        Ok((self.step.kind.unsent)(run, self)? != Some(0))
    }
}

/// What is due, and a server that is up.
pub struct Batch<'a> {
    pub due: Due<'a>,
    pub backend: &'a Arc<Backend>,
    pub tokenizer: Option<&'a Tokenizer>,
    pub barrier: Option<&'a Barrier>,
    pub progress: &'a Progress,
}
