//! What `run` is told, by flags or by a suite file. One definition serves both, so a suite's keys
//! are the flags.
//!
//! `docs/architecture.md` says how to add one.

use std::path::PathBuf;
use std::str::FromStr;

use clap::value_parser;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::parse;
use super::switches::TurnedOff;
use crate::backend;
use crate::backend::BackendSpec;
use crate::lenient;
use crate::model::{Arrivals, Cache, KlLimit, LatencyLimits, Limits, ScoreDrop, Shard, or_default};
use crate::model::{Route, thinking_fields};
use crate::task::scorer::Revision;

/// What holds where no flag says otherwise.
pub mod defaults {
    pub const SEED: u64 = 0;
    pub const ROUNDS: u32 = 1;
    /// A speed check needs an interval, and that needs several rounds.
    pub const ROUNDS_FOR_SPEED: u32 = 5;
    pub const MOST_WARM_UPS: u32 = 8;
    pub const CONCURRENCY: u32 = 1;
    pub const TEMPERATURE: f64 = 0.0;
    pub const TOP_P: f64 = 1.0;
    pub const CONNECT_TIMEOUT_S: f64 = 10.0;
    pub const FIRST_TOKEN_TIMEOUT_S: f64 = 1800.0;
    pub const SILENCE_TIMEOUT_S: f64 = 600.0;

    pub const SHARD_WAIT_S: u32 = 300;
    /// These two hold for a task whose file does not say.
    pub const MAX_TOKENS: u64 = 256;
    pub const SAMPLES: u64 = 100;
}

/// Clap's own defaults would hide whether a flag was given, which overriding needs to know.
fn with_default(help: &str, default: impl std::fmt::Display) -> String {
    format!("{help} [default: {default}]")
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
#[serde(default, rename_all = "kebab-case")]
pub struct Flags {
    /// A server; repeatable. Keys: engine, model, context, gpus, api-key-env, admin-key-env,
    /// ca-file, limit-field
    #[arg(long, value_name = "NAME=URL[,KEY=VALUE...]", help_heading = "Servers")]
    pub backend: Vec<BackendSpec>,
    /// Start the server with this shell command, and stop it afterwards
    #[arg(long, value_name = "COMMAND", help_heading = "Servers")]
    pub launch: Option<String>,
    /// The model's tokenizer [default: the served model's, or the server's own route]
    #[arg(long, value_name = "DIR|REPO", help_heading = "Servers")]
    pub tokenizer: Option<String>,

    /// The chat template that the servers were given in place of the model's
    #[arg(long, value_name = "FILE", help_heading = "Servers")]
    pub chat_template: Option<PathBuf>,

    /// A built-in task or a task file; repeatable. `paribench tasks` lists them
    #[arg(
        long,
        value_name = "NAME|FILE",
        value_delimiter = ',',
        help_heading = "Tasks"
    )]
    pub task: Vec<TaskChoice>,
    #[arg(long, help = with_default("For the draw of rows, generated prompts and arrivals", defaults::SEED), help_heading = "Tasks")]
    pub seed: Option<u64>,
    /// Cut the middle out of prompts that do not fit the smallest window
    #[arg(long, help_heading = "Tasks")]
    pub truncate: bool,
    /// Leave out rows that cannot be read, naming each
    #[arg(long, help_heading = "Tasks")]
    pub skip_bad_rows: bool,
    /// Let scorers run code: the model's inside bubblewrap, or a command in a run with --baseline
    #[arg(long, help_heading = "Tasks")]
    pub allow_code: bool,

    #[command(flatten)]
    #[serde(flatten)]
    pub options: TaskFlags,

    #[arg(help = format!("How often every cell is run [default: {}, or {} with a limit on speed]", defaults::ROUNDS, defaults::ROUNDS_FOR_SPEED))]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1000), help_heading = "Load")]
    pub rounds: Option<u32>,
    #[arg(help = format!("Unmeasured requests before each cell [default: its concurrency, up to {}]", defaults::MOST_WARM_UPS))]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=100_000), help_heading = "Load")]
    pub warmup: Option<u32>,
    /// What to do about the servers' prefix caches [default: cold]
    #[arg(long, value_parser = parse::cache(), value_delimiter = ',', help_heading = "Load")]
    pub cache: Vec<Cache>,
    /// Start the first requests of a pass this far apart, rather than in one burst
    #[arg(long, value_name = "MS", value_parser = parse::positive, help_heading = "Load")]
    pub stagger: Option<f64>,
    /// Count the requests that stay within these milliseconds
    #[arg(long, value_name = "ttft:MS,tpot:MS,e2e:MS", value_parser = parse::latency_limits, help_heading = "Load")]
    pub goodput: Option<LatencyLimits>,

    #[arg(help = with_default("At 0 replies are greedy; above, scores are compared and texts are not", defaults::TEMPERATURE))]
    #[arg(long, value_parser = parse::temperature, help_heading = "Requests")]
    pub temperature: Option<f64>,
    #[arg(help = with_default("The share of probability that is sampled from", defaults::TOP_P))]
    #[arg(long, value_parser = parse::share, help_heading = "Requests")]
    pub top_p: Option<f64>,
    /// Sample as each row of `requests` says; scores are then compared, and texts are not
    #[arg(long, help_heading = "Requests")]
    pub row_sampling: bool,
    /// Fields to add to every request; null removes one of ours
    #[arg(long, value_name = "JSON", value_parser = parse::object, help_heading = "Requests")]
    pub extra_body: Option<Map<String, Value>>,
    /// Turn the model's reasoning on or off, on every backend [default: what each does by itself]
    #[arg(long, value_name = "on|off", help_heading = "Requests")]
    pub thinking: Option<Thinking>,
    /// Send every backend the same token ids, to rule out tokenizers and chat templates
    #[arg(long, help_heading = "Requests")]
    pub token_ids: bool,
    /// Add an untimed pass that tells numerical ties from real divergence
    #[arg(long, help_heading = "Requests")]
    pub logprobs: bool,
    /// Add an untimed pass that compares the next-token distribution at every token
    #[arg(long, help_heading = "Requests")]
    pub kl: bool,
    /// With --kl and no check of speed, score the answers of that pass, and time nothing
    #[arg(long, help_heading = "Requests")]
    pub one_pass: bool,
    /// Time every backend on the baseline's output lengths, and score natural replies apart
    #[arg(long, help_heading = "Requests")]
    pub equal_work: bool,
    #[command(flatten)]
    #[serde(skip)]
    pub off: TurnedOff,
    /// Add an untimed pass under the server's profiler
    #[arg(long, help_heading = "Requests")]
    pub profile: bool,
    /// Where the server writes its profile, if it takes a folder
    #[arg(long, value_name = "DIR", help_heading = "Requests")]
    pub profile_dir: Option<String>,

    /// For a whole request [default: none]
    #[arg(long, value_name = "SECONDS", value_parser = parse::positive, help_heading = "Time-outs")]
    pub timeout: Option<f64>,
    #[arg(help = with_default("For a connection", defaults::CONNECT_TIMEOUT_S))]
    #[arg(long, value_name = "SECONDS", value_parser = parse::positive, help_heading = "Time-outs")]
    pub connect_timeout: Option<f64>,
    #[arg(help = with_default("For the first token", defaults::FIRST_TOKEN_TIMEOUT_S))]
    #[arg(long, value_name = "SECONDS", value_parser = parse::positive, help_heading = "Time-outs")]
    pub first_token_timeout: Option<f64>,
    #[arg(help = with_default("Between tokens", defaults::SILENCE_TIMEOUT_S))]
    #[arg(long, value_name = "SECONDS", value_parser = parse::positive, help_heading = "Time-outs")]
    pub silence_timeout: Option<f64>,
    #[arg(help = with_default("Try again after 429 and 503; such requests stay out of the latencies", "4 in a gate that times nothing, else 0"))]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=100), help_heading = "Time-outs")]
    pub retries: Option<u32>,

    /// The run folder [default: a new one under reports/]
    #[arg(long, value_name = "RUN", help_heading = "Results")]
    pub out: Option<PathBuf>,
    /// A fact to store with the run and show in its reports, as in commit=4f2a9c1; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse::label, help_heading = "Results")]
    pub label: Vec<String>,
    /// Send one share of the work, into RUN/shard-I; `auto` reads Slurm's or Kubernetes' variables
    #[arg(long, value_name = "I/N", value_parser = parse::shard, help_heading = "Results")]
    pub shard: Option<Shard>,
    #[arg(help = with_default("How long to wait for a shard that shows no sign of life; 0 runs without the others", defaults::SHARD_WAIT_S))]
    #[arg(long, value_name = "SECONDS", help_heading = "Results")]
    pub shard_wait: Option<u32>,
    /// End with the gate's verdict and exit code; a typed limit does so too
    #[arg(long, help_heading = "Results")]
    pub gate: bool,
    /// With --baseline and --gate, send the cheapest cells first, and no more than the verdict
    /// needs
    #[arg(long, help_heading = "Results")]
    pub stop_early: bool,
    /// Take tasks, seed and samples from this run, and compare with it. Of a store, take the nearest ancestor of HEAD
    #[arg(long, value_name = "RUN", help_heading = "Results")]
    pub baseline: Option<PathBuf>,

    /// A limit stands on the command line or in the user's suite, and not only in a baseline or a
    /// built-in suite.
    #[arg(skip)]
    pub has_typed_limit: bool,

    /// Where `resume` looks for what is too secret to store.
    #[arg(skip)]
    pub suite_file: Option<PathBuf>,
}

/// What a suite may also set for one task.
#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
#[serde(default, rename_all = "kebab-case")]
pub struct TaskFlags {
    /// Rows to use in place of the task's default; repeatable
    #[arg(
        long,
        value_name = "[TASK=]FILE|hf:REPO|bundled",
        help_heading = "Tasks"
    )]
    pub data: Vec<String>,
    /// The split of a data set on the hub
    #[arg(long, help_heading = "Tasks")]
    pub split: Option<String>,
    /// Samples a cell, as a seeded draw [default: all rows of a file, else the task's own number]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000), help_heading = "Tasks")]
    pub samples: Option<u64>,
    /// Generate prompts that fill these windows, as in 4k,32k
    #[arg(long, value_parser = lenient::size, value_delimiter = ',', help_heading = "Tasks")]
    pub lengths: Vec<u64>,
    /// Prompt lengths of speed workloads
    #[arg(long, value_name = "TOKENS", value_parser = lenient::size, value_delimiter = ',', help_heading = "Tasks")]
    pub input_len: Vec<u64>,
    /// Forced output lengths of speed workloads
    #[arg(long, value_name = "TOKENS", value_parser = lenient::size, value_delimiter = ',', help_heading = "Tasks")]
    pub output_len: Vec<u64>,
    /// The output limit of scored tasks
    #[arg(long, value_name = "TOKENS", value_parser = lenient::size, help_heading = "Tasks")]
    pub max_tokens: Option<u64>,
    /// The route, in place of the task's
    #[arg(long, value_parser = parse::api(), help_heading = "Tasks")]
    #[serde(deserialize_with = "or_default")]
    pub api: Option<Route>,
    /// Deal the samples among these adapters, in turn
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        help_heading = "Tasks",
        hide_short_help = true
    )]
    #[serde(deserialize_with = "lenient::texts")]
    pub adapters: Vec<String>,
    /// A Jinja file to use in place of the task's wording
    #[arg(long, value_name = "FILE", help_heading = "Tasks")]
    pub template: Option<PathBuf>,
    /// Change a key of the task file, as in generator.prefixes=4; repeatable
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Tasks")]
    pub set: Vec<String>,
    /// Which of InfiniteBench's rules to score by [default: 2024-09]
    #[arg(long, value_name = "REVISION", help_heading = "Tasks")]
    #[serde(deserialize_with = "or_default")]
    pub scorer_revision: Option<Revision>,

    #[arg(help = with_default("Requests in flight, as in 1,8; with --rate, a cap", defaults::CONCURRENCY))]
    #[arg(long, value_name = "N", value_parser = parse::slots, value_delimiter = ',', help_heading = "Load")]
    pub concurrency: Vec<u32>,
    /// Requests a second, however fast they are answered; `inf` sends all at once
    #[arg(long, value_delimiter = ',', help_heading = "Load")]
    pub rate: Vec<Rate>,
    /// Of arrivals: 1 is Poisson, less is burstier, `inf` is even [default: 1]
    #[arg(long, value_parser = parse::burstiness, help_heading = "Load")]
    #[serde(deserialize_with = "or_default")]
    pub burstiness: Option<Arrivals>,
    /// Go from --rate to this rate over each pass
    #[arg(long, value_name = "RATE", value_parser = parse::rate, help_heading = "Load")]
    pub ramp_to: Option<f64>,
    /// Ramp exponentially, rather than linearly
    #[arg(long, help_heading = "Load")]
    pub ramp_exponential: bool,
    /// Send batches of this size, each when the last has finished, and time each as one
    #[arg(long, value_name = "N", value_parser = parse::slots, value_delimiter = ',', help_heading = "Load")]
    pub batch_size: Vec<u32>,
    /// Replay a trace this many times as fast, as in 1,2,4 [default: 1]
    #[arg(long, value_name = "X", value_parser = parse::rate, value_delimiter = ',', help_heading = "Load")]
    pub speedup: Vec<f64>,
    /// Send each chat's turns in order; --samples, --concurrency and --rate then count chats
    #[arg(long, help_heading = "Load")]
    pub sessions: bool,
    /// The pause between a reply and its chat's next turn [default: 0]
    #[arg(long, value_name = "SECONDS", value_parser = parse::non_negative, help_heading = "Load")]
    pub think_time: Option<f64>,
    /// Send for this long in each cell and round, repeating samples if need be; a trace is cut
    #[arg(long, value_name = "SECONDS", value_parser = parse::positive, help_heading = "Load")]
    pub duration: Option<f64>,
    /// Send at least this many times the concurrency [default: 4 for speed workloads, 2 for too few
    /// rows; 1 with --samples]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=100_000), help_heading = "Load")]
    pub waves: Option<u64>,
    /// Requests a cell and round, repeating samples if need be
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000), help_heading = "Load")]
    pub requests: Option<u64>,

    #[command(flatten)]
    #[serde(flatten)]
    pub limits: LimitFlags,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, clap::Args)]
#[serde(default, rename_all = "kebab-case")]
#[command(next_help_heading = "Gate limits")]
pub struct LimitFlags {
    #[arg(help = with_default("The loss of score that a pass rules out. With `significant`, too few samples leave it unchecked", Limits::DEFAULT_SCORE_DROP))]
    #[arg(long, value_name = "POINTS|significant|off", value_parser = parse::score_drop)]
    pub max_score_drop: Option<ScoreDrop>,
    /// How far the next-token distributions may be from the baseline's. `auto` lets rounding pass
    /// and nothing else; `floor` is five times the baseline's KL from itself [default in a gate: auto]
    #[arg(long, value_name = "auto|NATS|floor|off", value_parser = parse::kl_limit)]
    pub max_kl: Option<KlLimit>,
    /// The loss of throughput, or rise of median TTFT or TPOT, that a pass rules out
    #[arg(long, value_name = "PERCENT", value_parser = parse::non_negative)]
    pub max_slowdown: Option<f64>,
    /// The gain in throughput that a pass shows at least
    #[arg(long, value_name = "PERCENT", value_parser = parse::non_negative)]
    pub min_speedup: Option<f64>,
    /// How many samples of a cell may diverge
    #[arg(long, value_name = "N")]
    pub max_diverged: Option<u64>,
    /// A minimum for each cell's mean score; works on a single backend
    #[arg(long, value_name = "PERCENT", value_parser = parse::percent)]
    pub min_score: Option<f64>,
    /// How far speed may drift between runs that did not take turns
    #[arg(long, value_name = "PERCENT", value_parser = parse::non_negative)]
    pub drift: Option<f64>,
    #[arg(help = with_default("The largest logprob shift that still counts as a tie", Limits::DEFAULT_TOLERANCE))]
    #[arg(long, value_name = "NATS", value_parser = parse::non_negative)]
    pub tolerance: Option<f64>,
}

impl From<LimitFlags> for Limits {
    fn from(flags: LimitFlags) -> Limits {
        Limits {
            max_score_drop: flags.max_score_drop,
            max_kl: flags.max_kl,
            max_slowdown: flags.max_slowdown,
            min_speedup: flags.min_speedup,
            max_diverged: flags.max_diverged,
            min_score: flags.min_score,
            drift: flags.drift,
            tolerance: flags.tolerance,
        }
    }
}

impl Flags {
    /// What is added to every request.
    pub fn added_fields(&self) -> Map<String, Value> {
        let mut fields = self.extra_body.clone().unwrap_or_default();
        for (name, switches) in self
            .thinking
            .iter()
            .flat_map(|own| thinking_fields(*own == Thinking::On))
        {
            let given = fields
                .shift_remove(&name)
                .map(backend::object)
                .unwrap_or_default();
            fields.insert(
                name,
                backend::with_extra(given, &backend::object(switches)).into(),
            );
        }
        fields
    }

    /// Marks the limits in these flags as the user's own.
    pub fn typed(mut self) -> Flags {
        let of_tasks = self.task.iter().map(|choice| &choice.options);
        let asks = |options: &TaskFlags| Limits::from(options.limits).ask_for_a_gate();
        self.has_typed_limit |= of_tasks.chain([&self.options]).any(asks);
        self
    }

    /// Only what shapes the work. A later run takes no more than this from its baseline, which may
    /// come from anyone.
    pub fn work_only(self) -> Flags {
        let mut task = self.task;
        for choice in &mut task {
            choice.backends.clear();
        }
        Flags {
            task,
            options: self.options,
            seed: self.seed,
            tokenizer: self.tokenizer,
            chat_template: self.chat_template,
            truncate: self.truncate,
            skip_bad_rows: self.skip_bad_rows,
            rounds: self.rounds,
            warmup: self.warmup,
            cache: self.cache,
            stagger: self.stagger,
            goodput: self.goodput,
            temperature: self.temperature,
            top_p: self.top_p,
            row_sampling: self.row_sampling,
            extra_body: self.extra_body,
            thinking: self.thinking,
            token_ids: self.token_ids,
            kl: self.kl,
            one_pass: self.one_pass,
            equal_work: self.equal_work,
            ..Flags::default()
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskChoice {
    pub name: String,
    /// Its name in reports, to tell two uses of a task apart.
    pub label: Option<String>,
    /// Empty for all of them.
    pub backends: Vec<String>,
    pub options: TaskFlags,
}

impl FromStr for TaskChoice {
    type Err = std::convert::Infallible;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Ok(TaskChoice {
            name: name.trim().into(),
            ..TaskChoice::default()
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rate {
    PerSecond(f64),
    AllAtOnce,
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().parse() == Ok(f64::INFINITY) {
            Ok(Rate::AllAtOnce)
        } else {
            parse::rate(text).map(Rate::PerSecond)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Thinking {
    On,
    Off,
}
