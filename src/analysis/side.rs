//! The timed records of one cell, seen whole or round by round.

use std::collections::BTreeMap;

use crate::model::{
    BackendInfo, Cache, Cell, Origin, Pass, PassLog, PlannedCell, Record, Response, Run, SampleEntry, Score, Workload,
};

/// A share of cached prompt tokens below this is a chat template's opening, not a warm cache.
pub const WARM_SHARE: f64 = 0.1;

#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub run: &'a Run,
    pub index: usize,
    /// For comparing a cell's rounds with each other.
    pub only_round: Option<u32>,
}

/// A sample's answers in one cell, a round each.
pub struct Answers<'a> {
    pub entry: &'a SampleEntry,
    pub rounds: Vec<(&'a Record, Option<&'a Score>)>,
}

impl Answers<'_> {
    /// Over the rounds that were answered.
    pub fn mean(&self, metric: &str) -> Option<f64> {
        crate::stats::mean(&Vec::from_iter(
            self.rounds.iter().filter_map(|(_, score)| (*score)?.values.get(metric).copied()),
        ))
    }
}

pub struct Round<'a> {
    pub number: u32,
    pub ok: Vec<&'a Record>,
    pub seconds: Option<f64>,
    pub prompt_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    /// It hit the cache clearly more than the coldest round of a cell that should be cold.
    pub warm: bool,
    /// It was sent in several parts.
    pub resumed: bool,
}

impl Round<'_> {
    pub fn cached_share(&self) -> Option<f64> {
        Some(self.cached_tokens? as f64 / self.prompt_tokens?.max(1) as f64)
    }

    pub fn values(&self, measure: fn(&Response) -> Option<f64>) -> impl Iterator<Item = f64> {
        self.ok.iter().filter_map(move |record| measure(&record.response))
    }
}

impl<'a> Side<'a> {
    pub fn all(run: &'a Run) -> impl Iterator<Item = Side<'a>> + Clone {
        (0..run.manifest.cells.len()).map(move |index| Side { run, index, only_round: None })
    }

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

    pub fn entries(&self) -> &'a [SampleEntry] {
        &self.run.samples[self.planned().workload][..self.planned().samples as usize]
    }

    fn lines(self) -> impl Iterator<Item = (usize, &'a Record)> {
        self.run
            .lines(self.index, Pass::Timed)
            .filter(move |(_, record)| self.only_round.is_none_or(|round| round == record.round))
    }

    pub fn records(self) -> impl Iterator<Item = &'a Record> {
        self.lines().map(|(_, record)| record)
    }

    pub fn logs(self) -> impl Iterator<Item = &'a PassLog> {
        self.run
            .passes
            .iter()
            .filter(move |log| log.cell == *self.cell() && self.only_round.is_none_or(|round| round == log.round))
    }

    pub fn failed(self) -> u64 {
        self.records().filter(|record| !record.response.is_ok()).count() as u64
    }

    /// Requests that were planned and have no record. A timed round that did not run to its end counts as one.
    pub fn missing(self) -> u64 {
        let (planned, manifest) = (self.planned(), &self.run.manifest);
        let rounds = self.only_round.map_or(0..manifest.rounds, |round| round..round + 1);
        match planned.requests {
            Some(requests) => {
                let owned = manifest.shard.map_or(requests, |shard| {
                    (0..requests.min(1 << 24)).filter(|index| shard.owns(*index, &planned.cell.load)).count() as u64
                });
                owned.saturating_mul(rounds.len() as u64).saturating_sub(self.records().count() as u64)
            }
            None if manifest.origin == Origin::Imported
                || planned.duration_s.is_none()
                || self.run.shard().slots(&planned.cell.load) == Some(0) =>
            {
                0
            }
            None => rounds.filter(|round| !self.run.round_is_complete(&planned.cell, *round)).count() as u64,
        }
    }

    /// By the sample's place. Repeats that only fill a load are left out.
    pub fn answers(self) -> BTreeMap<u64, Answers<'a>> {
        let mut answers = BTreeMap::new();
        for (line, record) in self.lines() {
            if let Some(entry) = self.entries().get(record.index as usize) {
                answers
                    .entry(record.index)
                    .or_insert(Answers { entry, rounds: Vec::new() })
                    .rounds
                    .push((record, self.run.score(line)));
            }
        }
        answers
    }

    /// The server's count, or else ours.
    fn prompt_tokens(&self, record: &Record) -> Option<u64> {
        record.response.usage.prompt_tokens.or_else(|| self.run.sample(self.planned(), record.index)?.prompt_tokens)
    }

    pub fn rounds(self) -> Vec<Round<'a>> {
        let records = Vec::from_iter(self.records());
        let mut rounds = Vec::from_iter(records.chunk_by(|a, b| a.round == b.round).map(|records| self.round(records)));
        if self.should_be_cold() {
            let coldest = rounds
                .iter()
                .filter(|round| !round.ok.is_empty())
                .map(|round| round.cached_share().unwrap_or(0.0))
                .fold(1.0, f64::min);
            rounds
                .iter_mut()
                .for_each(|round| round.warm = round.cached_share().is_some_and(|share| share > coldest + WARM_SHARE));
        }
        rounds
    }

    pub fn should_be_cold(&self) -> bool {
        self.cell().cache != Cache::Warm
    }

    /// Prompts were repeated to a server that neither takes a cache salt nor tells its hits.
    pub fn may_have_hit_the_cache_unseen(self) -> bool {
        let takes_no_salt = self
            .backend()
            .is_some_and(|info| crate::backend::capabilities(info).cold_cache == crate::model::ColdCache::Unsupported);
        takes_no_salt
            && self.cell().cache == Cache::Cold
            && self.records().any(|record| record.round > 0 || record.index >= self.planned().samples)
            && self.rounds().iter().all(|round| round.cached_tokens.is_none())
    }

    fn round(self, records: &[&'a Record]) -> Round<'a> {
        let number = records[0].round;
        let ok = Vec::from_iter(records.iter().copied().filter(|record| record.response.is_ok()));
        let by_counter = || total(self.logs().filter(|log| log.round == number).map(|log| log.counters.cached_tokens));
        let mut starts = records.iter().filter_map(|record| Some(record.response.timing.as_ref()?.epoch_us));
        // Each shard has a start of its own; `shards_apart` tells of a resumed one.
        let is_whole = !self.run.manifest.was_sharded();
        Round {
            number,
            resumed: is_whole && starts.next().is_some_and(|first| starts.any(|start| start != first)),
            seconds: busy_seconds(records.iter().copied()),
            prompt_tokens: ok.iter().map(|record| self.prompt_tokens(record)).sum(),
            output_tokens: ok.iter().map(|record| record.response.usage.output_tokens).sum(),
            cached_tokens: total(ok.iter().map(|record| record.response.usage.cached_tokens)).or_else(by_counter),
            warm: false,
            ok,
        }
    }
}

/// Of those that are known, if any is.
pub fn total(counts: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    counts.flatten().reduce(u64::saturating_add)
}

/// The time during which a pass was under way. The pause before a `resume` is not part of it, and shards that sent
/// side by side are not counted twice.
pub fn busy_seconds<'a>(records: impl Iterator<Item = &'a Record>) -> Option<f64> {
    let mut ends: BTreeMap<u64, u64> = BTreeMap::new();
    for timing in records.filter_map(|record| record.response.timing.as_ref()) {
        let end = ends.entry(timing.epoch_us).or_default();
        *end = (*end).max(timing.epoch_us.saturating_add(timing.end_us));
    }
    let (mut busy_us, mut reached) = (0, 0);
    for (start, end) in ends {
        busy_us += end.saturating_sub(start.max(reached));
        reached = reached.max(end);
    }
    (busy_us > 0).then(|| busy_us as f64 / 1e6)
}
