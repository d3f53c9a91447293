//! A run in memory: its manifest and the lines of its logs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Cell, Drafts, Manifest, PlannedCell, Response, SampleEntry, Shard, is_default};
use crate::seed;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pass {
    Warmup,
    /// Fills the prefix cache for `--cache warm`.
    Prime,
    #[default]
    Timed,
    Logprobs,
    Profile,
}

/// A line of `records.jsonl`. A later line for the same cell, round, pass and index replaces an earlier one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub cell: Cell,
    pub round: u32,
    pub pass: Pass,
    /// The request's place in its pass.
    pub index: u64,
    pub sample: String,
    pub prompt_hash: Option<String>,
    #[serde(flatten)]
    pub response: Response,
}

impl Record {
    pub fn answer_hash(&self) -> String {
        let prompt = self.prompt_hash.as_deref().unwrap_or_default();
        seed::hash([&self.cell.task, &self.sample, prompt, &self.response.output].join("\0"))
    }
}

/// A line of `scores.jsonl`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Score {
    /// The line of `records.jsonl`, from 0.
    pub record: usize,
    /// Of that record, in case lines have been taken out of the file since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer_hash: Option<String>,
    /// The headline scorer's.
    pub revision: String,
    pub values: BTreeMap<String, f64>,
    /// What the unedited input would get, for measures that reward it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unchanged_input: BTreeMap<String, f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub marks: Vec<Mark>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    /// Reached the output limit without a right answer.
    CutOff,
    Empty,
    /// The edit returns its input.
    Unchanged,
    Malformed,
    /// A next-edit answer without the region's start marker.
    Unmarked,
    /// The row's right answer is no change.
    NoOp,
}

/// A line of `passes.jsonl`: what is known of a timed pass as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PassLog {
    pub cell: Cell,
    pub round: u32,
    pub complete: bool,
    pub client: ClientHealth,
    pub counters: Counters,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientHealth {
    /// From when a request was due and had a slot to when we began to send it.
    pub dispatch_lag_p99_ms: Option<f64>,
    /// How late the event loop's timers fired.
    pub loop_lag_p99_ms: Option<f64>,
    /// Our CPU time as a share of the cores that we may use.
    pub cpu_share: Option<f64>,
}

/// The server's own counters, or their growth over a pass.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    pub drafts: Option<Drafts>,
    pub preemptions: Option<u64>,
    pub cached_tokens: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Run {
    /// The folder as the user named it.
    pub name: String,
    pub manifest: Manifest,
    /// By workload.
    pub samples: Vec<Vec<SampleEntry>>,
    pub passes: Vec<PassLog>,
    records: Vec<Record>,
    scores: Vec<Option<Score>>,
    /// The line now in force for each cell, pass, round and index.
    current: BTreeMap<(usize, Pass, u32, u64), usize>,
}

impl Run {
    pub fn new(name: String, manifest: Manifest, samples: Vec<Vec<SampleEntry>>) -> Run {
        Run { name, manifest, samples, ..Run::default() }
    }

    /// Returns false, and keeps nothing, for a record of a cell that the manifest lacks.
    #[must_use]
    pub fn add_record(&mut self, record: Record) -> bool {
        let Some(cell) = self.manifest.cells.iter().position(|planned| planned.cell == record.cell) else {
            return false;
        };
        self.current.insert((cell, record.pass, record.round, record.index), self.records.len());
        self.records.push(record);
        self.scores.push(None);
        true
    }

    /// A score whose record was lost, or has moved, is dropped.
    pub fn add_score(&mut self, score: Score) {
        let is_its_own = |record: &Record| score.answer_hash.as_ref().is_none_or(|hash| *hash == record.answer_hash());
        if self.records.get(score.record).is_some_and(is_its_own) {
            let line = score.record;
            self.scores[line] = Some(score);
        }
    }

    pub fn clear_scores(&mut self) {
        self.scores.fill(None);
    }

    pub fn records(&self) -> &[Record] {
        &self.records
    }

    pub fn score(&self, line: usize) -> Option<&Score> {
        self.scores.get(line)?.as_ref()
    }

    pub fn scores(&self) -> impl Iterator<Item = &Score> {
        self.scores.iter().flatten()
    }

    /// The records in force for a pass of a cell, with their lines, by round and index.
    pub fn lines(&self, cell: usize, pass: Pass) -> impl Iterator<Item = (usize, &Record)> {
        let range = (cell, pass, 0, 0)..=(cell, pass, u32::MAX, u64::MAX);
        self.current.range(range).map(|(_, line)| (*line, &self.records[*line]))
    }

    /// Every cell's timed records, each with its headline score.
    pub fn timed_records(&self) -> impl Iterator<Item = (&PlannedCell, &Record, Option<f64>)> {
        self.manifest.cells.iter().enumerate().flat_map(move |(cell, planned)| {
            let headline = self.manifest.workloads[planned.workload].metrics.first();
            let score = move |line| self.score(line)?.values.get(&headline?.name).copied();
            self.lines(cell, Pass::Timed).map(move |(line, record)| (planned, record, score(line)))
        })
    }

    pub fn record(&self, cell: usize, pass: Pass, round: u32, index: u64) -> Option<&Record> {
        self.current.get(&(cell, pass, round, index)).map(|line| &self.records[*line])
    }

    pub fn sample(&self, planned: &PlannedCell, index: u64) -> Option<&SampleEntry> {
        self.samples.get(planned.workload)?.get(index.checked_rem(planned.samples)? as usize)
    }

    pub fn shard(&self) -> Shard {
        self.manifest.shard.unwrap_or(Shard::WHOLE)
    }

    pub fn round_is_complete(&self, cell: &Cell, round: u32) -> bool {
        self.passes.iter().any(|log| log.complete && log.round == round && log.cell == *cell)
    }
}
