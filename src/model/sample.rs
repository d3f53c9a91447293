//! A sample: a prompt and what a right answer to it is.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::message::{ToolCall, with_calls};
use super::prompt::Prompt;
use super::stored::is_default;
use crate::seed::Fingerprint;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub answer: Value,
    /// For edits: the text before the edit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<String>,
    /// For execution: code that defines `check()`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    /// For execution: the program that the answer is put into.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// For a reference that is a whole turn, whose text is `answer`: its calls, if only none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<Vec<ToolCall>>,
    /// What a reply must fit: the request's `tools`, `tool_choice` and `response_format`, and for
    /// BFCL its own descriptions of the `functions`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub asked: Map<String, Value>,
}

impl Reference {
    /// This is equal for the forms of one label that different tools write.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self.labels_and_calls("\0"))
    }

    /// For people to read. It is empty for a sample with no label.
    pub fn display(&self) -> String {
        self.labels_and_calls("\n")
    }

    fn labels_and_calls(&self, separator: &str) -> String {
        with_calls(
            self.labels().join(separator),
            self.calls.as_deref().unwrap_or_default(),
        )
    }

    /// The answer as a flat list of texts: files give one label bare or in a list, as a string or a
    /// number.
    pub fn labels(&self) -> Vec<String> {
        fn flatten(value: &Value) -> Vec<String> {
            match value {
                Value::Array(items) => items.iter().flat_map(flatten).collect(),
                Value::Null => Vec::new(),
                scalar => vec![plain_text(scalar)],
            }
        }
        flatten(&self.answer)
    }
}

/// A string as it is, and any other value as JSON.
pub fn plain_text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// The large part of a sample, stored compressed and read when needed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SampleBody {
    /// Imported predictions have none.
    pub prompt: Option<Prompt>,
    pub reference: Option<Reference>,
    /// The prompt as token ids, for `--kl`, for `--token-ids` and for chat on SGLang's native
    /// route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ids: Option<Vec<u32>>,
    /// The chat as text, for Triton, which has no chat route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rendered: Option<String>,
    /// The same prompt after a title. Rounding falls otherwise on it, and a fault does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub twin: Option<Box<SampleBody>>,
}

/// The small part of a sample: a line of `samples.jsonl`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SampleEntry {
    /// An index into the manifest's workloads.
    pub workload: usize,
    pub id: Box<str>,
    pub prompt_hash: Option<Fingerprint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference_hash: Option<Fingerprint>,
    pub max_tokens: u64,
    /// The adapter that it is for, on a server that lists one of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Box<str>>,
    /// Our own count, where there is a tokenizer.
    pub prompt_tokens: Option<u64>,
    /// Where the needle is, from 0 (first) to 1 (last).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub depth: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub truncated: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub lost_needle: bool,
    /// The prompt ends with the opening of the model's reasoning.
    #[serde(skip_serializing_if = "is_default")]
    pub opens_reasoning: bool,
    /// For a turn of a chat, or a row of a trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Box<Traffic>>,
    /// The body's place in `prompts.jsonl.zst`.
    #[serde(skip_serializing_if = "is_default")]
    pub offset: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub size: u64,
}

/// A sample's place in recorded traffic. A chat's turns stand together and in order, and a row of a
/// trace that is in no session is a chat of one turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    /// These two count from 0.
    pub chat: u64,
    pub turn: u32,
    /// When it came, from the start of its trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_ms: Option<f64>,
    /// The pause that a trace records between the last turn's reply and this turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_ms: Option<f64>,
    /// How many of its leading tokens an earlier prompt had too, so that a cache could hold them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reusable_tokens: Option<u64>,
}

impl SampleEntry {
    pub fn turn(&self) -> u32 {
        self.traffic.as_ref().map_or(0, |traffic| traffic.turn)
    }

    pub fn at_ms(&self) -> Option<f64> {
        self.traffic.as_ref()?.at_ms
    }

    pub fn set_turn(&mut self, turn: usize) {
        self.traffic.get_or_insert_default().turn = turn as u32;
    }

    /// The prompt and the output limit together, as a measure of what a request costs.
    pub fn most_tokens(&self) -> u64 {
        self.prompt_tokens.unwrap_or(0) + self.max_tokens
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub entry: SampleEntry,
    pub body: SampleBody,
}
