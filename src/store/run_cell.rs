//! One cell of a run: what was planned for it, and where its records are.

use anyhow::Result;

use super::index::Handle;
use super::run::Run;
use super::tokens::WalkHandle;
use crate::model::Api;
use crate::model::Cache;
use crate::model::Route;
use crate::model::{
    BackendInfo, Cell, Chats, Pass, PassLog, PlannedCell, Record, SampleEntry, Tokenized, Walk,
    WalkKind, Workload,
};

#[derive(Clone, Copy)]
pub struct RunCell<'a> {
    pub run: &'a Run,
    /// Its place among the manifest's cells.
    pub index: usize,
}

impl Run {
    pub fn cell(&self, index: usize) -> RunCell<'_> {
        RunCell { run: self, index }
    }

    pub fn cells(&self) -> impl Iterator<Item = RunCell<'_>> {
        (0..self.manifest.cells.len()).map(|index| self.cell(index))
    }
}

impl<'a> RunCell<'a> {
    pub fn planned(&self) -> &'a PlannedCell {
        &self.run.manifest.cells[self.index]
    }

    pub fn cell(&self) -> &'a Cell {
        &self.planned().cell
    }

    pub fn workload(&self) -> &'a Workload {
        &self.run.manifest.workloads[self.planned().workload]
    }

    pub fn backend(&self) -> Option<&'a BackendInfo> {
        self.run.manifest.backend(&self.cell().backend)
    }

    pub fn samples(&self) -> &'a [SampleEntry] {
        &self.run.samples[self.planned().workload][..self.planned().samples as usize]
    }

    /// The sample that the request at this place in a pass carries.
    pub fn sample_of(&self, request: u64) -> &'a SampleEntry {
        &self.samples()[(request % self.planned().samples) as usize]
    }

    pub fn chats(&self) -> Chats<'a> {
        Chats(self.samples())
    }

    /// Whether this shard sends a request. A chat is never split.
    pub fn owns(&self, request: u64) -> bool {
        self.run
            .shard()
            .owns(self.chats().of(request), &self.cell().load)
    }

    /// The requests of a pass that have a record, in the order of round and index.
    pub fn handles(&self, pass: Pass) -> &'a [Handle] {
        self.run.index.handles(self.index, pass)
    }

    pub fn handles_in_round(&self, pass: Pass, round: u32) -> &'a [Handle] {
        let handles = self.handles(pass);
        let start = handles.partition_point(|handle| handle.round < round);
        let end = handles.partition_point(|handle| handle.round <= round);
        &handles[start..end]
    }

    pub fn handle(&self, pass: Pass, round: u32, index: u64) -> Option<Handle> {
        let handles = self.handles(pass);
        let place = handles.binary_search_by_key(&(round, index), |handle| {
            (handle.round, handle.index.into())
        });
        Some(handles[place.ok()?])
    }

    /// The samples that have a walk of this kind, in order.
    pub fn walk_handles(&self, kind: WalkKind) -> impl Iterator<Item = WalkHandle> + use<'a> {
        self.run.walks.handles(self.index, kind)
    }

    pub fn walk_handle(&self, kind: WalkKind, index: u32) -> Option<WalkHandle> {
        self.run.walks.handle(self.index, kind, index)
    }

    pub fn walk(&self, kind: WalkKind, index: u32) -> Result<Option<Walk>> {
        self.walk_handle(kind, index)
            .map(|handle| self.run.walks.walk(handle))
            .transpose()
    }

    /// How its server tokenizes a sample's prompt, if it could tell.
    pub fn tokenized(&self, index: u32) -> Option<&'a Tokenized> {
        self.run
            .prompt_ids
            .get(&self.cell().backend, self.planned().workload, index)
    }

    pub fn has(&self, pass: Pass) -> bool {
        self.planned().passes.contains(&pass)
    }

    /// The pass whose replies are scored and compared.
    pub fn answer_pass(&self) -> Pass {
        if self.has(Pass::NATURAL) {
            Pass::NATURAL
        } else {
            Pass::TIMED
        }
    }

    /// Whether some of its answers are those of the KL pass, and so to our own token ids.
    pub fn was_answered_by_ids(&self) -> bool {
        self.has(Pass::LEFTOVERS) && !self.workload().whole_messages
    }

    /// The samples that are to be walked, in their order.
    pub fn walk_order(&self) -> Vec<u32> {
        let due = self.planned().walks_due() as u32;
        match &self.workload().drawn_for_kl[..] {
            [] => (0..due).collect(),
            drawn => drawn.iter().copied().take(due as usize).collect(),
        }
    }

    /// Whether a walk failed since its server gives no logprobs, and so has lost nothing. Where KL was
    /// not asked for, failing at every sample is taken for that too.
    pub fn lacks_logprobs(&self, walk: &Walk) -> bool {
        let fails_all = || {
            self.walk_handles(WalkKind::Main)
                .all(|handle| handle.failed)
        };
        let is_unasked = !self.workload().drawn_for_kl.is_empty();
        walk.failure
            .as_ref()
            .is_some_and(|failure| failure.is_refusal() || (is_unasked && fails_all()))
    }

    pub fn is_to_walk(&self, index: u32) -> bool {
        if self.workload().drawn_for_kl.is_empty() {
            return u64::from(index) < self.planned().walks_due();
        }
        self.walk_order().contains(&index)
    }

    /// Whether a request can keep its server from using the prefix cache.
    pub fn can_be_kept_cold(&self) -> bool {
        let route = match self.workload().api {
            Api::Chat if !self.run.manifest.token_ids => self.workload().route.unwrap_or_default(),
            _ => Route::Completions,
        };
        self.backend()
            .is_none_or(|info| info.can().can_be_cold_on(route))
    }

    /// Whether its timed prompts were changed, to be new to a cache.
    pub fn has_nonces(&self) -> bool {
        match self.cell().cache {
            Cache::Cold => self.workload().freshness.changes_prompts(),
            cache => cache == Cache::Nonce,
        }
    }

    /// The limit that a sample's whole reply was held to, unless reasoning had room besides.
    pub fn hard_limit(&self, request: u64) -> Option<u64> {
        (!self.planned().thinks).then(|| self.sample_of(request).max_tokens)
    }

    pub fn logs(&self) -> &'a [PassLog] {
        &self.run.logs[self.index]
    }

    pub fn round_is_complete(&self, round: u32) -> bool {
        self.logs()
            .iter()
            .any(|log| log.complete && log.round == round)
    }

    /// Reads a timed record, and its score by the headline scorer.
    pub fn scored_record(&self, handle: Handle) -> Result<(Record, Option<f64>)> {
        let record = self.run.record(handle)?;
        let value = match (
            self.run.score(handle, &record)?,
            self.workload().metrics.first(),
        ) {
            (Some(score), Some(headline)) => score.values.get(&headline.name).copied(),
            _ => None,
        };
        Ok((record, value))
    }
}
