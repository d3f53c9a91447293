//! The lines of a run's logs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::cell::Cell;
use super::pass::Pass;
use super::response::{Drafts, Response};
use super::stored::is_default;
use crate::seed::Fingerprint;

/// A line of `records.jsonl`. A later line for the same cell, round, pass and index replaces an
/// earlier one.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Record {
    pub cell: Cell,
    pub round: u32,
    pub pass: Pass,
    /// The request's place in its pass.
    pub index: u64,
    pub sample: String,
    pub prompt_hash: Option<Fingerprint>,
    /// The request's cache salt, so that it can be sent again exactly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub salt: Option<String>,
    #[serde(flatten)]
    pub response: Response,
}

impl Record {
    pub fn answer_hash(&self) -> Fingerprint {
        let prompt = self
            .prompt_hash
            .map(|hash| hash.to_string())
            .unwrap_or_default();
        Fingerprint::of(
            [
                self.cell.task.as_str(),
                &self.sample,
                &prompt,
                &self.response.answer(),
            ]
            .join("\0"),
        )
    }
}

/// A line of `scores.jsonl`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Score {
    /// The line of `records.jsonl`, from 0.
    pub record: usize,
    /// This identifies that record, in case lines have been taken out of the file since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer_hash: Option<Fingerprint>,
    /// The revision of the headline scorer.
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
    /// The reply reached the output limit without a right answer.
    CutOff,
    Empty,
    /// The edit returns its input.
    Unchanged,
    Malformed,
    /// A next-edit answer without the region's start marker.
    Unmarked,
    /// The row's right answer is no change.
    NoOp,
    /// A call's arguments, or a reply that was to be JSON, cannot be parsed.
    BadJson,
    /// A call names no tool that it may call.
    UnknownTool,
    SchemaMismatch,
    /// `tool_choice` demanded a call, or the text holds one that no parser took out.
    MissingCall,
    #[serde(other)]
    Unknown,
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
