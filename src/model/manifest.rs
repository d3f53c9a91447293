//! `run.json`: what a run set out to do, and on which servers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::capabilities::Capabilities;
use super::cell::Cell;
use super::ladder;
use super::limits::{LatencyLimits, Limits};
use super::load::Load;
use super::pass::Pass;
use super::prompt::Api;
use super::prompt::Route;
use super::stored::{is_default, or_default};

pub const FORMAT: u32 = 1;
/// Raise this, and extend `store/migrate.rs`, when older folders of this format lack a new key.
pub const REVISION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub format: u32,
    pub revision: u32,
    pub version: String,
    pub created: String,
    pub origin: Origin,
    pub command: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// The command of each backend that the run started, without secrets.
    #[serde(skip_serializing_if = "is_default")]
    pub launch_commands: BTreeMap<String, String>,
    /// The other keys of those backends' `launch` tables.
    #[serde(skip_serializing_if = "is_default")]
    pub launch_options: BTreeMap<String, serde_json::Map<String, Value>>,
    /// The resolved suite, without secrets.
    pub suite: Value,
    pub seed: u64,
    pub rounds: u32,
    /// Whether the backends alternated within each round, so that their rounds pair.
    #[serde(rename = "took_turns")]
    pub interleaved: bool,
    pub greedy: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub temperature: f64,
    /// Prompts were sent as our token ids.
    #[serde(skip_serializing_if = "is_default")]
    pub token_ids: bool,
    /// The time between the first requests of a pass.
    #[serde(skip_serializing_if = "is_default")]
    pub stagger_s: f64,
    /// It ends with a verdict.
    #[serde(skip_serializing_if = "is_default")]
    pub gate: bool,
    /// It is an export whose private workloads' replies are encrypted.
    #[serde(skip_serializing_if = "is_default")]
    pub is_sealed: bool,
    /// It records a baseline, so its verdict is only on `--min-score`.
    #[serde(skip_serializing_if = "is_default")]
    pub is_recording: bool,
    /// The run that it is compared with, from its own folder.
    #[serde(skip_serializing_if = "is_default")]
    pub baseline: Option<PathBuf>,
    /// Its samples were looked at as they came, so its gate must use sequential tests.
    #[serde(skip_serializing_if = "is_default")]
    pub stop_early: bool,
    /// What nonces and warm-up prompts are drawn from.
    pub nonce_seed: u64,
    /// What the salts that last for the whole run are drawn from.
    #[serde(skip_serializing_if = "is_default")]
    pub salt_seed: u64,
    /// They are the baseline's, so that texts can be compared; a server may have seen them before.
    #[serde(skip_serializing_if = "is_default")]
    pub nonces_reused: bool,
    pub goodput: Option<LatencyLimits>,
    pub shard: Option<Shard>,
    /// The shards of a merged run did not all send at the same time.
    #[serde(skip_serializing_if = "is_default")]
    pub shards_apart: bool,
    /// They reached a backend at different URLs, of which `backends` has the first.
    #[serde(skip_serializing_if = "is_default")]
    pub shard_urls_differ: bool,
    /// What of the data has no sample, in words.
    #[serde(skip_serializing_if = "is_default")]
    pub left_out: Vec<String>,
    pub tokenizer: Option<String>,
    pub inputs: Vec<InputFile>,
    pub backends: Vec<BackendInfo>,
    pub workloads: Vec<Workload>,
    pub cells: Vec<PlannedCell>,
}

impl Manifest {
    pub fn new(origin: Origin) -> Manifest {
        Manifest {
            format: FORMAT,
            revision: REVISION,
            version: env!("CARGO_PKG_VERSION").into(),
            created: jiff::Timestamp::now()
                .strftime("%Y-%m-%dT%H:%M:%SZ")
                .to_string(),
            origin,
            rounds: 1,
            greedy: true,
            ..Manifest::default()
        }
    }

    /// Whether it joins several shards, or was exported from a run that does.
    pub fn was_sharded(&self) -> bool {
        self.shard.is_none() && self.suite.get("shard").is_some()
    }

    /// A key of a backend, as the user gave it.
    fn backend_key(&self, name: &str, key: &str) -> &Value {
        let mut specs = self.suite["backend"].as_array().into_iter().flatten();
        match specs.find(|spec| spec["name"] == name) {
            Some(spec) => &spec[key],
            None => &Value::Null,
        }
    }

    /// Whether the user gave two backends the same keys, but for their names and addresses.
    pub fn asks_alike(&self, names: [&str; 2]) -> bool {
        const SHAPING: [&str; 6] = [
            "extra-body",
            "remove-fields",
            "limit-field",
            "api-key-env",
            "headers-env",
            "force-length",
        ];
        SHAPING
            .iter()
            .all(|key| self.backend_key(names[0], key) == self.backend_key(names[1], key))
    }

    /// Whether the run started this backend's server itself.
    pub fn launches(&self, name: &str) -> bool {
        !self.backend_key(name, "launch").is_null()
    }

    pub fn gpus(&self, name: &str) -> Option<u64> {
        self.backend_key(name, "gpus")
            .as_u64()
            .filter(|count| *count > 0)
    }

    /// Whether any cell has a pass of this kind.
    pub fn has(&self, pass: Pass) -> bool {
        self.cells
            .iter()
            .any(|planned| planned.passes.contains(&pass))
    }

    pub fn backend(&self, name: &str) -> Option<&BackendInfo> {
        self.backends.iter().find(|backend| backend.name == name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    #[default]
    Measured,
    Imported,
    Merged,
    Baseline,
    #[serde(other)]
    Unknown,
}

/// A file of the user's that the prompts or scores depend on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputFile {
    pub path: PathBuf,
    pub hash: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BackendInfo {
    pub name: String,
    pub url: Option<String>,
    /// Unknown for imported predictions, and for a launched server until it has started.
    pub engine: Option<String>,
    pub version: Option<String>,
    pub model: Option<String>,
    /// The most tokens of prompt and output together.
    pub context: Option<u64>,
    /// A tighter bound on the prompt alone.
    pub max_prompt: Option<u64>,
    pub settings: BTreeMap<String, String>,
    /// The sampling fields of its requests, in its own dialect.
    pub sampling: Value,
    /// A launched server has none until it has started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Capabilities>,
    /// What else shapes its requests, where that is not the usual. Only `backend` reads it.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub dialect: Value,
    /// The adapters that it serves beside its model.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub adapters: Vec<String>,
    /// How many tokens its KV cache holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kv_tokens: Option<u64>,
    /// Why it was given up on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gave_up: Option<String>,
}

impl BackendInfo {
    pub fn can(&self) -> Capabilities {
        self.capabilities.unwrap_or_default()
    }

    /// A model that is served from a folder is known by the folder's name.
    pub fn model_name(&self) -> Option<&str> {
        let model = self.model.as_deref()?;
        if model.starts_with('/') {
            model.trim_end_matches('/').rsplit('/').next()
        } else {
            Some(model)
        }
    }

    /// This is empty if neither is known.
    pub fn engine_and_version(&self) -> String {
        let known: Vec<&str> = self
            .engine
            .iter()
            .chain(&self.version)
            .map(String::as_str)
            .collect();
        known.join(" ")
    }
}

/// A task at one size: the samples that its cells share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workload {
    /// The route that was asked for. Without one, each prompt takes that of its own form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<Route>,
    pub task: String,
    pub length: Option<u64>,
    pub output_length: Option<u64>,
    #[serde(deserialize_with = "or_default")]
    pub api: Api,
    pub stop: Vec<String>,
    /// The output limit is ours, and bounds only the answer of a model that thinks.
    #[serde(skip_serializing_if = "is_default")]
    pub gives_room: bool,
    /// Markers that must survive decoding even if the tokenizer calls them special.
    pub keep_tokens: Vec<String>,
    /// End-of-sequence is ignored, so that each reply has its full length.
    pub forced: bool,
    /// Its samples are meant to hit each other's cache entries.
    pub shares_prefix: bool,
    /// It is a rung of the ladder.
    #[serde(skip_serializing_if = "is_default")]
    pub ladder: bool,
    /// A chat's turns go in order, and share their cache entries with no other chat.
    #[serde(skip_serializing_if = "is_default")]
    pub sessions: bool,
    /// The pause between a reply and its chat's next turn, where no trace gives one.
    #[serde(skip_serializing_if = "is_default")]
    pub think_time_s: f64,
    /// Replies are compared as a client gets them: by text, reasoning, calls and finish reason.
    #[serde(skip_serializing_if = "is_default")]
    pub whole_messages: bool,
    /// Each prompt's own fields say how to sample.
    #[serde(skip_serializing_if = "is_default")]
    pub row_sampling: bool,
    /// A sample needs no label. Each metric applies to the samples that it fits, and is gated.
    #[serde(skip_serializing_if = "is_default")]
    pub label_free: bool,
    /// Its headline holds a reply's calls against the right ones.
    #[serde(skip_serializing_if = "is_default")]
    pub scores_calls: bool,
    /// Its samples stand for many more, so a score is only an estimate.
    #[serde(skip_serializing_if = "is_default")]
    pub is_draw: bool,
    /// How often its samples were doubled, and whether the run does so while its gate is undecided.
    #[serde(skip_serializing_if = "is_default")]
    pub doublings: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub may_double: bool,
    /// Where KL was not asked for, the samples that a gate measures it on, as far as it needs them.
    #[serde(skip_serializing_if = "is_default")]
    pub drawn_for_kl: Vec<u32>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub freshness: Freshness,
    /// Its prompts are the user's own traffic, whose replies are not to be published.
    #[serde(skip_serializing_if = "is_default")]
    pub is_private: bool,
    pub data: String,
    /// Of the task's template and generator.
    pub version: u32,
    pub template_hash: Option<String>,
    /// The task's `scorers` and `extract`, for scoring again.
    pub scoring: Value,
    /// The first is the headline. Speed workloads have none.
    pub metrics: Vec<Metric>,
    /// This is a copy of a baseline, whose answers were scored again by a later revision.
    #[serde(skip_serializing_if = "is_default")]
    pub rescored: bool,
    #[serde(deserialize_with = "or_default")]
    pub limits: Limits,
}

impl Workload {
    /// Whether this sample's prompt begins with the ladder's document.
    pub fn on_document(&self, index: u64) -> bool {
        self.ladder && ladder::on_document(self.length.unwrap_or(0), index)
    }
}

/// How timed prompts are kept new to a server whose cache no request can turn off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Freshness {
    #[default]
    NotNeeded,
    /// Each begins with a nonce.
    Nonce,
    /// Their first words are random, and are shuffled. That keeps their length.
    Shuffled,
    /// They may not be changed.
    Impossible,
    /// They have pictures, whose caches take no salt.
    Pictures,
    /// Their pictures are ours, and each is changed where no eye would see it.
    Retouched,
}

impl Freshness {
    /// A nonce has fewer tokens than this.
    pub const NONCE_TOKENS: u64 = 24;

    pub fn changes_prompts(self) -> bool {
        matches!(self, Freshness::Nonce | Freshness::Shuffled)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    pub name: String,
    pub revision: String,
    /// It applies only to some replies, and the others are no part of its mean.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partial: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PlannedCell {
    pub cell: Cell,
    pub workload: usize,
    /// The kinds of pass that it is sent.
    #[serde(default)]
    pub passes: Vec<Pass>,
    /// Request `i` carries sample `i % samples` of the workload; only the first `samples` requests
    /// are scored.
    pub samples: u64,
    /// Read these two through `extent`.
    pub requests: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration_s: Option<f64>,
    /// How many requests had been sent when the cell was ended early.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_at: Option<u64>,
    /// How many samples the KL pass takes, if not all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub walked: Option<u64>,
    /// The server kept none of the ladder's document, so that every request prefills it whole.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cache_missed: bool,
    /// The model has been seen to reason before it answers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub thinks: bool,
    /// It has answers that the pass `replies` has not looked at.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_new_replies: bool,
}

/// What ends a round of a cell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    Requests(u64),
    Seconds(f64),
    /// The answers were imported, so nothing was planned.
    Unplanned,
}

impl PlannedCell {
    /// How many samples are to be sent.
    pub fn samples_due(&self) -> u64 {
        self.samples.min(self.stopped_at.unwrap_or(u64::MAX))
    }

    /// How many samples are to be walked.
    pub fn walks_due(&self) -> u64 {
        self.samples_due().min(self.walked.unwrap_or(u64::MAX))
    }

    /// Leaves only this many questions of a rung.
    pub fn miss_cache(&mut self, questions: u64) {
        self.cache_missed = true;
        self.walked = Some(questions);
        if self.passes.contains(&Pass::LEFTOVERS) {
            self.stopped_at = Some(questions);
        }
    }

    pub fn extent(&self) -> Extent {
        match (self.stopped_at.or(self.requests), self.duration_s) {
            (Some(requests), _) => Extent::Requests(requests),
            (None, Some(seconds)) => Extent::Seconds(seconds),
            (None, None) => Extent::Unplanned,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

impl Shard {
    pub const WHOLE: Shard = Shard { index: 0, count: 1 };

    /// Requests are dealt to the load's slots, and slots to shards, so that each shard's work suits
    /// its concurrency.
    pub fn owns(&self, request: u64, load: &Load) -> bool {
        let slot = load
            .concurrency()
            .map_or(request, |slots| request % u64::from(slots.max(1)));
        slot % u64::from(self.count.max(1)) == u64::from(self.index)
    }

    /// Walks are dealt by sample alone, so that a shard has the references for all of its loads.
    pub fn owns_walk(&self, index: u64) -> bool {
        self.owns(index, &Load::AllAtOnce)
    }

    pub fn slots(&self, load: &Load) -> Option<usize> {
        load.concurrency().map(|slots| {
            (0..u64::from(slots))
                .filter(|slot| self.owns(*slot, load))
                .count()
        })
    }
}
