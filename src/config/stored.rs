//! The flags of a run as `run.json` holds them: by their names, which never change.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::flags::{Flags, TaskFlags};
use super::overlay::given;
use crate::backend::BackendSpec;
use crate::secret;
use crate::store::Run;

/// The stored form of `flags`, with `backends` spelled out and no secret in it.
pub fn to_stored(flags: &Flags, backends: &[BackendSpec]) -> Result<Value> {
    // `resume` may be called from another folder.
    let absolute = |path: &Option<PathBuf>| std::path::absolute(path.as_ref()?).ok();
    let mut stored = given(&Flags {
        backend: backends.iter().map(BackendSpec::without_secrets).collect(),
        baseline: absolute(&flags.baseline),
        suite_file: absolute(&flags.suite_file),
        options: without_secrets(&flags.options),
        launch: None,
        has_typed_limit: false,
        out: None,
        // The manifest has them.
        label: Vec::new(),
        ..flags.clone()
    })?;
    let mut tasks = Vec::new();
    for choice in &flags.task {
        let mut task = given(choice)?;
        task.insert(
            "options".into(),
            given(&without_secrets(&choice.options))?.into(),
        );
        tasks.push(task);
    }
    stored.insert("task".into(), tasks.into());
    let mut stored = Value::Object(stored);
    secret::hide_in_json(&mut stored);
    Ok(stored)
}

/// A change to a task may hold a scorer's command.
fn without_secrets(flags: &TaskFlags) -> TaskFlags {
    let mut flags = flags.clone();
    for change in &mut flags.set {
        *change = secret::scrub_settings(change);
    }
    flags
}

/// The flags that `run` was made with.
pub fn stored_flags(run: &Run) -> Result<Flags> {
    from_stored(&run.manifest.suite)
        .with_context(|| format!("cannot read the suite in {}/run.json", run.name()))
}

pub(super) fn from_stored(stored: &Value) -> Result<Flags> {
    let mut stored = Map::deserialize(stored)?;
    let backends = stored.remove("backend").unwrap_or(json!([]));
    let mut flags = Flags::deserialize(Value::Object(stored))?;
    for backend in Vec::deserialize(backends)? {
        flags.backend.push(backend_from_stored(backend)?);
    }
    Ok(flags)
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
