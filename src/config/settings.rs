//! What `run` is told, by flags or by a suite file. One definition serves both, so a suite's keys are the flags.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use clap::value_parser;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::parse;
use crate::backend::BackendSpec;
use crate::model::{Api, Cache, LatencyLimits, Limits, Shape, Shard};
use crate::task::same_name;
use crate::task::scorer::Revision;
use crate::{lenient, secret};

#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
#[serde(default, rename_all = "kebab-case")]
pub struct Settings {
    /// A server; repeatable. Keys: engine, model, context, api-key-env, admin-key-env, ca-file, limit-field
    #[arg(long, value_name = "NAME=URL[,KEY=VALUE...]", help_heading = "Servers")]
    pub backend: Vec<BackendSpec>,
    /// Start the server with this shell command, and stop it afterwards
    #[arg(long, value_name = "COMMAND", help_heading = "Servers")]
    pub launch: Option<String>,
    /// The model's tokenizer [default: the served model's, or the server's own route]
    #[arg(long, value_name = "DIR|REPO", help_heading = "Servers")]
    pub tokenizer: Option<String>,

    /// A built-in task or a task file; repeatable. `paribench tasks` lists them
    #[arg(long, value_name = "NAME|FILE", value_delimiter = ',', help_heading = "Tasks")]
    pub task: Vec<TaskChoice>,
    /// For the draw of rows, generated prompts and arrivals [default: 0]
    #[arg(long, help_heading = "Tasks")]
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
    pub options: TaskOptions,

    /// How often every cell is run [default: 1, or 5 with --max-slowdown]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1000), help_heading = "Load")]
    pub rounds: Option<u32>,
    /// Unmeasured requests before each cell [default: its concurrency, up to 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=100_000), help_heading = "Load")]
    pub warmup: Option<u32>,
    /// What to do about the servers' prefix caches [default: cold]
    #[arg(long, value_delimiter = ',', help_heading = "Load")]
    pub cache: Vec<Cache>,
    /// Start the first requests of a pass this far apart, rather than in one burst
    #[arg(long, value_name = "MS", value_parser = parse::positive, help_heading = "Load")]
    pub stagger: Option<f64>,
    /// Count the requests that stay within these milliseconds
    #[arg(long, value_name = "ttft:MS,tpot:MS,e2e:MS", help_heading = "Load")]
    pub goodput: Option<LatencyLimits>,

    /// Above 0, scores are compared and texts are not [default: 0, greedy]
    #[arg(long, value_parser = parse::temperature, help_heading = "Requests")]
    pub temperature: Option<f64>,
    /// [default: 1]
    #[arg(long, value_parser = parse::share, help_heading = "Requests")]
    pub top_p: Option<f64>,
    /// Fields to add to every request; null removes one of ours
    #[arg(long, value_name = "JSON", value_parser = parse::object, help_heading = "Requests")]
    pub extra_body: Option<Map<String, Value>>,
    /// Send every backend the same token ids, to rule out tokenizers and chat templates
    #[arg(long, help_heading = "Requests")]
    pub token_ids: bool,
    /// Add an untimed pass that tells numerical ties from real divergence
    #[arg(long, help_heading = "Requests")]
    pub logprobs: bool,
    /// Add an untimed pass under the server's profiler
    #[arg(long, help_heading = "Requests")]
    pub profile: bool,
    /// Where the server writes its profile, if it takes a folder
    #[arg(long, value_name = "DIR", help_heading = "Requests")]
    pub profile_dir: Option<String>,

    /// For a whole request [default: none]
    #[arg(long, value_name = "SECONDS", value_parser = parse::positive, help_heading = "Time-outs")]
    pub timeout: Option<f64>,
    /// [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = parse::positive, help_heading = "Time-outs")]
    pub connect_timeout: Option<f64>,
    /// [default: 1800]
    #[arg(long, value_name = "SECONDS", value_parser = parse::positive, help_heading = "Time-outs")]
    pub first_token_timeout: Option<f64>,
    /// Between tokens [default: 600]
    #[arg(long, value_name = "SECONDS", value_parser = parse::positive, help_heading = "Time-outs")]
    pub silence_timeout: Option<f64>,
    /// Try again after 429 and 503; such requests stay out of the latencies [default: 0]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=100), help_heading = "Time-outs")]
    pub retries: Option<u32>,

    /// The run folder [default: a new one under reports/]
    #[arg(long, value_name = "RUN", help_heading = "Results")]
    pub out: Option<PathBuf>,
    /// Send one share of the work, into RUN/shard-I; `auto` reads Slurm's or Kubernetes' variables
    #[arg(long, value_name = "I/N", value_parser = parse::shard, help_heading = "Results")]
    pub shard: Option<Shard>,
    /// How long to wait for a shard that shows no sign of life; 0 runs without the others [default: 300]
    #[arg(long, value_name = "SECONDS", help_heading = "Results")]
    pub shard_wait: Option<u32>,
    /// End with the gate's verdict and exit code
    #[arg(long, help_heading = "Results")]
    pub gate: bool,
    /// Take tasks, seed and samples from this run, and compare with it
    #[arg(long, value_name = "RUN", help_heading = "Results")]
    pub baseline: Option<PathBuf>,

    /// Where `resume` looks for what is too secret to store.
    #[arg(skip)]
    pub suite_file: Option<PathBuf>,
}

/// What a suite may also set for one task.
#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
#[serde(default, rename_all = "kebab-case")]
pub struct TaskOptions {
    /// Rows to use in place of the task's default; repeatable
    #[arg(long, value_name = "[TASK=]FILE|hf:REPO|bundled", help_heading = "Tasks")]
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
    #[arg(long, help_heading = "Tasks")]
    pub api: Option<Api>,
    /// A Jinja file to use in place of the task's wording
    #[arg(long, value_name = "FILE", help_heading = "Tasks")]
    pub template: Option<PathBuf>,
    /// Change a key of the task file, as in generator.prefixes=4; repeatable
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Tasks")]
    pub set: Vec<String>,
    /// Which of InfiniteBench's rules to score by [default: 2024-09]
    #[arg(long, value_name = "REVISION", help_heading = "Tasks")]
    pub scorer_revision: Option<Revision>,

    /// Requests in flight, as in 1,8; with --rate, a cap [default: 1]
    #[arg(long, value_name = "N", value_parser = parse::slots, value_delimiter = ',', help_heading = "Load")]
    pub concurrency: Vec<u32>,
    /// Requests a second, however fast they are answered; `inf` sends all at once
    #[arg(long, value_delimiter = ',', help_heading = "Load")]
    pub rate: Vec<Rate>,
    /// Of arrivals: 1 is Poisson, less is burstier, `inf` is even [default: 1]
    #[arg(long, value_parser = parse::burstiness, help_heading = "Load")]
    pub burstiness: Option<Shape>,
    /// Go from --rate to this rate over each pass
    #[arg(long, value_name = "RATE", value_parser = parse::rate, help_heading = "Load")]
    pub ramp_to: Option<f64>,
    /// Ramp exponentially, rather than linearly
    #[arg(long, help_heading = "Load")]
    pub ramp_exponential: bool,
    /// Send batches of this size, each when the last has finished, and time each as one
    #[arg(long, value_name = "N", value_parser = parse::slots, value_delimiter = ',', help_heading = "Load")]
    pub batch_size: Vec<u32>,
    /// Send for this long in each cell and round, repeating samples if need be
    #[arg(long, value_name = "SECONDS", value_parser = parse::positive, help_heading = "Load")]
    pub duration: Option<f64>,
    /// Send at least this many times the concurrency [default: 4 for speed workloads, 2 for too few rows; off with --samples]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=100_000), help_heading = "Load")]
    pub waves: Option<u64>,
    /// Requests a cell and round, repeating samples if need be
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000), help_heading = "Load")]
    pub requests: Option<u64>,

    #[command(flatten)]
    #[serde(flatten)]
    pub limits: Limits,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskChoice {
    pub name: String,
    /// Its name in reports, to tell two uses of a task apart.
    pub label: Option<String>,
    /// Empty for all of them.
    pub backends: Vec<String>,
    pub options: TaskOptions,
}

impl FromStr for TaskChoice {
    type Err = std::convert::Infallible;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Ok(TaskChoice { name: name.trim().into(), ..TaskChoice::default() })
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
        if text.trim() == "inf" { Ok(Rate::AllAtOnce) } else { parse::rate(text).map(Rate::PerSecond) }
    }
}

/// What is set, without the nulls, empty lists and `false`s of what is not.
fn given(settings: &impl Serialize) -> Result<Map<String, Value>> {
    let mut fields: Map<String, Value> = serde_json::from_value(serde_json::to_value(settings)?)?;
    fields.retain(|_, value| !value.is_null() && *value != false && *value != Value::Array(Vec::new()));
    Ok(fields)
}

fn overlaid<T: Serialize + DeserializeOwned>(base: &T, top: &T) -> Result<T> {
    let mut fields = given(base)?;
    fields.extend(given(top)?);
    Ok(serde_json::from_value(fields.into())?)
}

impl TaskOptions {
    /// These options, with what `top` sets in their place.
    pub fn under(&self, top: &TaskOptions) -> Result<TaskOptions> {
        let mut options = overlaid(self, top)?;
        // Data for one task leaves the others' as it is.
        let task_of = |data: &String| data.split_once('=').map(|(task, _)| task.to_owned());
        let replaced =
            |data: &&String| top.data.iter().any(|new| task_of(new).is_none_or(|task| Some(task) == task_of(data)));
        options.data = top.data.iter().chain(self.data.iter().filter(|data| !replaced(data))).cloned().collect();
        options.set = self.set.iter().filter(|set| !top.set.contains(set)).chain(&top.set).cloned().collect();
        // A load is replaced whole: a suite's concurrencies are no caps for a rate given as a flag.
        if !(top.concurrency.is_empty() && top.rate.is_empty() && top.batch_size.is_empty()) {
            (options.concurrency, options.rate, options.batch_size) =
                (top.concurrency.clone(), top.rate.clone(), top.batch_size.clone());
        }
        Ok(options)
    }
}

impl Settings {
    /// These settings, with what `top` sets in their place, for each task too.
    pub fn under(&self, top: &Settings) -> Result<Settings> {
        let mut settings = overlaid(self, top)?;
        settings.options = self.options.under(&top.options)?;
        // A task that `top` only names keeps what is set for it here.
        let ours_named =
            |theirs: &TaskChoice| Vec::from_iter(self.task.iter().filter(|ours| same_name(&ours.name, &theirs.name)));
        let over = |ours: &TaskChoice| Ok(TaskChoice { options: ours.options.under(&top.options)?, ..ours.clone() });
        settings.task =
            if top.task.is_empty() { self.task.iter().map(over).collect::<Result<_>>()? } else { Vec::new() };
        for theirs in &top.task {
            let only_named = given(&theirs.options)?.is_empty() && theirs.label.is_none();
            match ours_named(theirs) {
                ours if only_named && !ours.is_empty() => {
                    settings.task.extend(ours.into_iter().map(over).collect::<Result<Vec<_>>>()?)
                }
                _ => settings.task.push(theirs.clone()),
            }
        }
        Ok(settings)
    }

    /// The form that is stored in a run folder.
    pub fn stored(&self, backends: &[BackendSpec]) -> Result<Value> {
        let backend = backends.iter().map(BackendSpec::without_secrets).collect();
        // `resume` may be called from another folder.
        let [baseline, suite_file] =
            [&self.baseline, &self.suite_file].map(|path| std::path::absolute(path.as_ref()?).ok());
        let settings = Settings { backend, baseline, suite_file, launch: None, out: None, ..self.clone() };
        let mut stored = Value::Object(given(&settings)?);
        for task in stored.get_mut("task").and_then(Value::as_array_mut).into_iter().flatten() {
            task["options"] = given(&task["options"])?.into();
            *task = given(task)?.into();
        }
        secret::hide_in_json(&mut stored);
        Ok(stored)
    }
}
