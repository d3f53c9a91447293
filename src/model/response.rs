//! What came back for one request, and the measures that follow from its instants.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::message::{ToolCall, with_calls};
use super::reasoning::without_markers;
use super::stored::is_default;
use super::token::TokenLogprobs;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Response {
    /// The answer, without any reasoning.
    pub output: String,
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning: String,
    #[serde(skip_serializing_if = "is_default")]
    pub tool_calls: Vec<ToolCall>,
    pub failure: Option<Failure>,
    pub finish: Option<Finish>,
    pub usage: Usage,
    /// Imported predictions have none.
    pub timing: Option<Timing>,
    /// The statuses of earlier attempts that `--retries` repeated.
    #[serde(skip_serializing_if = "is_default")]
    pub retried: Vec<u16>,
    /// How often the request was sent again because an idle connection had been closed.
    #[serde(skip_serializing_if = "is_default")]
    pub resends: u32,
    /// These are large, so a stored record is read without them unless they are asked for.
    #[serde(skip_serializing_if = "is_default", skip_deserializing)]
    pub logprobs: Vec<TokenLogprobs>,
}

impl Response {
    pub fn is_ok(&self) -> bool {
        self.failure.is_none()
    }

    /// Whether it is empty, or holds nothing but reasoning.
    pub fn lacks_an_answer(&self) -> bool {
        self.output.trim().is_empty() && self.tool_calls.is_empty()
    }

    /// The reasoning and the answer, alike whether the server's parser or we took them apart.
    pub fn full_text(&self) -> String {
        if self.reasoning.is_empty() {
            return self.output.clone();
        }
        format!(
            "{}{}",
            self.plain_reasoning(),
            self.output.trim_start_matches('\n')
        )
    }

    /// The answer's text and its calls, which is all that a scorer reads.
    pub fn answer(&self) -> String {
        with_calls(self.output.clone(), &self.tool_calls)
    }

    /// What parity compares, as people are shown it. A `whole` message also shows where a server's
    /// parser put the reasoning, and any finish reason that its content does not imply.
    pub fn message(&self, whole: bool) -> String {
        if !whole {
            return with_calls(self.full_text(), &self.tool_calls);
        }
        let came_as_content = self.plain_reasoning() != self.reasoning.trim();
        let text = if self.reasoning.is_empty() || came_as_content {
            format!("{}{}", self.reasoning, self.output)
        } else {
            format!("⟦reasoning⟧{}⟦answer⟧{}", self.reasoning, self.output)
        };
        let text = with_calls(text, &self.tool_calls);
        match (self.finish, self.tool_calls.is_empty()) {
            (None, _) | (Some(Finish::Stop), true) | (Some(Finish::ToolCalls), false) => text,
            (Some(finish), _) => format!("{text}⟦finish: {finish}⟧"),
        }
    }

    pub fn plain_reasoning(&self) -> &str {
        without_markers(&self.reasoning)
    }

    /// The instants of a request that counts towards latencies.
    pub fn clean_timing(&self) -> Option<&Timing> {
        if self.is_ok() && self.retried.is_empty() {
            self.timing.as_ref()
        } else {
            None
        }
    }

    pub fn ttft_ms(&self) -> Option<f64> {
        let timing = self.clean_timing()?;
        Some(millis(timing.sent_us, timing.first_token_us?))
    }

    pub fn first_answer_ms(&self) -> Option<f64> {
        let timing = self.clean_timing()?;
        Some(millis(timing.sent_us, timing.first_answer_us?))
    }

    pub fn first_call_ms(&self) -> Option<f64> {
        let timing = self.clean_timing()?;
        Some(millis(timing.sent_us, timing.first_call_us?))
    }

    pub fn e2e_ms(&self) -> Option<f64> {
        let timing = self.clean_timing()?;
        Some(millis(
            timing.sent_us,
            timing.last_token_us.unwrap_or(timing.end_us),
        ))
    }

    pub fn tpot_ms(&self) -> Option<f64> {
        let timing = self.clean_timing().filter(|timing| timing.chunks >= 2)?;
        let tokens = self.usage.output_tokens.filter(|tokens| *tokens >= 2)?;
        Some(millis(timing.first_token_us?, timing.last_token_us?) / (tokens - 1) as f64)
    }

    pub fn queue_ms(&self) -> Option<f64> {
        self.clean_timing()
            .map(|timing| millis(timing.due_us, timing.sent_us))
    }

    pub fn e2e_from_due_ms(&self) -> Option<f64> {
        Some(self.queue_ms()? + self.e2e_ms()?)
    }
}

fn millis(from_us: u64, to_us: u64) -> f64 {
    to_us.saturating_sub(from_us) as f64 / 1000.0
}

/// Instants in microseconds after `epoch_us`, on a monotonic clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timing {
    /// The Unix time at which the pass began, or began again after `resume`.
    pub epoch_us: u64,
    pub due_us: u64,
    pub sent_us: u64,
    pub first_token_us: Option<u64>,
    /// Only for replies with reasoning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_answer_us: Option<u64>,
    /// Only for replies with tool calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_call_us: Option<u64>,
    pub last_token_us: Option<u64>,
    pub end_us: u64,
    /// Token-bearing chunks, and the gaps between them.
    pub chunks: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub gaps_us: Vec<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub arrival_clock: ArrivalClock,
}

/// Where the instants of a reply's chunks come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ArrivalClock {
    /// The kernel stamped each as it came.
    Kernel,
    /// We looked at the clock when we read them, or some of them.
    #[default]
    #[serde(other)]
    Read,
}

/// The time during which a pass was under way. The pause before a `resume` is not part of it, and
/// shards that sent side by side are not counted twice.
#[derive(Clone, Debug, Default)]
pub struct BusyTime {
    /// When each part of the pass began and ended, in Unix microseconds.
    pub parts: BTreeMap<u64, u64>,
}

impl BusyTime {
    pub fn add(&mut self, timing: &Timing) {
        let end = self.parts.entry(timing.epoch_us).or_default();
        *end = (*end).max(timing.epoch_us.saturating_add(timing.end_us));
    }

    pub fn seconds(&self) -> Option<f64> {
        let (mut busy_us, mut reached) = (0, 0);
        for (&start, &end) in &self.parts {
            busy_us += end.saturating_sub(start.max(reached));
            reached = reached.max(end);
        }
        (busy_us > 0).then(|| busy_us as f64 / 1e6)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The server's count, never ours.
    pub prompt_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub output_source: CountSource,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drafts: Option<Drafts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preemptions: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CountSource {
    #[default]
    Server,
    Tokenizer,
    /// Nothing counted them. A chunk may hold any number of tokens.
    #[serde(other)]
    Chunks,
}

/// Counts from speculative decoding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Drafts {
    /// Verification steps; not every engine tells them.
    pub steps: Option<u64>,
    pub proposed: u64,
    pub accepted: u64,
    /// Steps in which the draft token at each position was accepted.
    #[serde(skip_serializing_if = "is_default")]
    pub accepted_by_position: Vec<u64>,
}

impl Drafts {
    /// Adds `more` to `sum`, or begins the sum with it.
    pub fn add_to(sum: &mut Option<Drafts>, more: &Drafts) {
        let Some(sum) = sum else {
            *sum = Some(more.clone());
            return;
        };
        sum.steps = sum.steps.zip(more.steps).map(|(a, b)| a.saturating_add(b));
        sum.proposed = sum.proposed.saturating_add(more.proposed);
        sum.accepted = sum.accepted.saturating_add(more.accepted);
        let positions = sum
            .accepted_by_position
            .len()
            .max(more.accepted_by_position.len());
        sum.accepted_by_position.resize(positions, 0);
        for (total, count) in sum
            .accepted_by_position
            .iter_mut()
            .zip(&more.accepted_by_position)
        {
            *total = total.saturating_add(*count);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    Stop,
    Length,
    ToolCalls,
    #[serde(other)]
    Other,
}

impl std::fmt::Display for Finish {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
}

impl Failure {
    /// Whether the server turned the request down for what it asked, and would again.
    pub fn is_refusal(&self) -> bool {
        self.kind == FailureKind::Http
            && matches!(self.status, Some(400 | 404 | 405 | 415 | 422 | 501))
    }
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Failure {
        Failure {
            kind,
            message: message.into(),
            status: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Connect,
    Timeout,
    Http,
    Overloaded,
    OverWindow,
    ServerError,
    Aborted,
    ContentFilter,
    StreamCut,
    Malformed,
    TooLarge,
    /// This machine ran out of something; the server is not at fault.
    Client,
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for FailureKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
