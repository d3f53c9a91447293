//! The flags of a run as `run.json` holds them. The structs here are format 1 and are frozen, so
//! that the flags' own structs are free to change. A flag that came later is stored beside these
//! under its name, which never changes.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::flags::{Flags, LimitFlags, Rate, TaskChoice, TaskFlags};
use super::overlay::given;
use crate::backend::BackendSpec;
use crate::model::{Api, Arrivals, Cache, LatencyLimits, ScoreDrop, Shard, or_default};
use crate::secret;
use crate::store::Run;
use crate::task::scorer::Revision;

/// Declares a frozen struct, and the copying of its fields from and to the flags of the same names.
macro_rules! frozen {
    ($stored:ident for $flags:ident { $($(#[$note:meta])* $field:ident: $kind:ty,)* }) => {
        #[derive(Default, Serialize, Deserialize)]
        #[serde(default, rename_all = "kebab-case")]
        struct $stored {
            $($(#[$note])* $field: $kind,)*
        }

        impl $stored {
            fn of(flags: &$flags) -> $stored {
                $stored { $($field: flags.$field.to_owned(),)* }
            }

            fn copy_to(self, flags: &mut $flags) {
                $(flags.$field = self.$field;)*
            }
        }
    };
}

frozen!(StoredRunFlags for Flags {
    tokenizer: Option<String>,
    seed: Option<u64>,
    truncate: bool,
    skip_bad_rows: bool,
    allow_code: bool,
    rounds: Option<u32>,
    warmup: Option<u32>,
    cache: Vec<Cache>,
    stagger: Option<f64>,
    goodput: Option<LatencyLimits>,
    temperature: Option<f64>,
    top_p: Option<f64>,
    extra_body: Option<Map<String, Value>>,
    token_ids: bool,
    logprobs: bool,
    profile: bool,
    profile_dir: Option<String>,
    timeout: Option<f64>,
    connect_timeout: Option<f64>,
    first_token_timeout: Option<f64>,
    silence_timeout: Option<f64>,
    retries: Option<u32>,
    shard: Option<Shard>,
    shard_wait: Option<u32>,
    gate: bool,
    baseline: Option<PathBuf>,
    suite_file: Option<PathBuf>,
});

frozen!(StoredTaskFlags for TaskFlags {
    data: Vec<String>,
    split: Option<String>,
    samples: Option<u64>,
    lengths: Vec<u64>,
    input_len: Vec<u64>,
    output_len: Vec<u64>,
    max_tokens: Option<u64>,
    #[serde(deserialize_with = "or_default")]
    api: Option<Api>,
    template: Option<PathBuf>,
    set: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    scorer_revision: Option<Revision>,
    concurrency: Vec<u32>,
    rate: Vec<Rate>,
    #[serde(deserialize_with = "or_default")]
    burstiness: Option<Arrivals>,
    ramp_to: Option<f64>,
    ramp_exponential: bool,
    batch_size: Vec<u32>,
    duration: Option<f64>,
    waves: Option<u64>,
    requests: Option<u64>,
});

frozen!(StoredLimits for LimitFlags {
    max_score_drop: Option<ScoreDrop>,
    max_slowdown: Option<f64>,
    max_diverged: Option<u64>,
    min_score: Option<f64>,
    drift: Option<f64>,
    tolerance: Option<f64>,
});

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredTask {
    name: String,
    label: Option<String>,
    backends: Vec<String>,
    options: Map<String, Value>,
}

/// The stored form of `flags`, with `backends` spelled out and no secret in it.
pub fn to_stored(flags: &Flags, backends: &[BackendSpec]) -> Result<Value> {
    let flags = Flags {
        backend: backends.iter().map(BackendSpec::without_secrets).collect(),
        // `resume` may be called from another folder.
        baseline: flags
            .baseline
            .as_ref()
            .and_then(|path| std::path::absolute(path).ok()),
        suite_file: flags
            .suite_file
            .as_ref()
            .and_then(|path| std::path::absolute(path).ok()),
        launch: None,
        out: None,
        // The manifest has them.
        label: Vec::new(),
        ..flags.clone()
    };
    let mut tasks = Vec::new();
    for TaskChoice {
        name,
        label,
        backends,
        options,
    } in flags.task.clone()
    {
        tasks.push(given(&StoredTask {
            name,
            label,
            backends,
            options: task_flags_to_stored(&options)?,
        })?);
    }

    let mut stored = given(&flags)?;
    stored.extend(given(&StoredRunFlags::of(&flags))?);
    stored.extend(task_flags_to_stored(&flags.options)?);
    stored.insert("task".into(), tasks.into());
    let mut stored = Value::Object(stored);
    secret::hide_in_json(&mut stored);
    Ok(stored)
}

fn task_flags_to_stored(flags: &TaskFlags) -> Result<Map<String, Value>> {
    // A change to a task may hold a scorer's command.
    let flags = &TaskFlags {
        set: flags
            .set
            .iter()
            .map(|change| secret::scrub_settings(change))
            .collect(),
        ..flags.clone()
    };
    let mut stored = given(flags)?;
    stored.extend(given(&StoredTaskFlags::of(flags))?);
    stored.extend(given(&StoredLimits::of(&flags.limits))?);
    Ok(stored)
}

/// A frozen struct, and all the keys that are not its own.
#[derive(Deserialize)]
struct Split<Frozen> {
    #[serde(flatten)]
    frozen: Frozen,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// The flags that `run` was made with.
pub fn stored_flags(run: &Run) -> Result<Flags> {
    from_stored(&run.manifest.suite)
        .with_context(|| format!("cannot read the suite in {}/run.json", run.name()))
}

pub(super) fn from_stored(stored: &Value) -> Result<Flags> {
    let Split::<StoredRunFlags> { frozen, mut rest } = Split::deserialize(stored)?;
    let backends: Vec<Map<String, Value>> = list(&mut rest, "backend")?;
    let tasks: Vec<StoredTask> = list(&mut rest, "task")?;
    let (options, later) = task_flags_from_stored(rest)?;

    let mut flags = Flags {
        options,
        ..Flags::deserialize(later)?
    };
    frozen.copy_to(&mut flags);
    for backend in backends {
        flags.backend.push(backend_from_stored(backend)?);
    }
    for StoredTask {
        name,
        label,
        backends,
        options,
    } in tasks
    {
        flags.task.push(TaskChoice {
            name,
            label,
            backends,
            options: task_flags_from_stored(options)?.0,
        });
    }
    Ok(flags)
}

fn list<T: for<'de> Deserialize<'de>>(
    stored: &mut Map<String, Value>,
    key: &str,
) -> Result<Vec<T>> {
    match stored.remove(key) {
        Some(items) => Ok(serde_json::from_value(items)?),
        None => Ok(Vec::new()),
    }
}

/// Returns also the keys that format 1 did not have.
fn task_flags_from_stored(stored: Map<String, Value>) -> Result<(TaskFlags, Value)> {
    let Split::<StoredTaskFlags> { frozen, rest } = Split::deserialize(Value::Object(stored))?;
    let Split::<StoredLimits> {
        frozen: limits,
        rest,
    } = Split::deserialize(Value::Object(rest))?;
    let later = Value::Object(rest);
    let mut flags = TaskFlags::deserialize(&later)?;
    frozen.copy_to(&mut flags);
    limits.copy_to(&mut flags.limits);
    Ok((flags, later))
}

/// A backend is stored as a suite file describes it, but here an unknown key or engine is no
/// mistake.
fn backend_from_stored(mut stored: Map<String, Value>) -> Result<BackendSpec> {
    let known = serde_json::to_value(BackendSpec {
        force_length: true,
        gpus: Some(std::num::NonZeroU32::MIN),
        ..BackendSpec::default()
    })?;
    stored.retain(|key, _| known.get(key).is_some());
    let engine = stored.remove("engine").unwrap_or_default();
    let launch = stored.remove("launch").unwrap_or_default();

    let mut spec = BackendSpec::deserialize(Value::Object(stored))?;
    spec.engine = engine.as_str().map(String::from);
    if let Some(command) = launch["command"].as_str() {
        spec.launch = Some(crate::backend::Launch {
            command: command.into(),
            ..Default::default()
        });
    }
    Ok(spec)
}
