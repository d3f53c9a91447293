//! The backends of a run, with each launch matrix spelled out.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::flags::Flags;
use crate::backend::{BackendSpec, Launch};
use crate::secret;

const MAX_BACKENDS: usize = 256;

pub fn backends(settings: &Flags) -> Result<Vec<BackendSpec>> {
    let mut given = settings.backend.clone();
    if let Some(command) = &settings.launch {
        ensure!(
            given.len() <= 1,
            "--launch starts one server; for several, give each a `launch` table in a suite file"
        );
        let mut spec = given.pop().map_or_else(|| launched_by(command), Ok)?;
        spec.launch = Some(Launch {
            command: command.clone(),
            ..Launch::default()
        });
        given.push(spec);
    }
    let mut backends = Vec::new();
    for mut spec in given {
        let own_fields = std::mem::replace(
            &mut spec.extra_body,
            settings.extra_body.clone().unwrap_or_default(),
        );
        spec.extra_body.extend(own_fields);
        for backend in expand(spec)? {
            backend.remember_secrets();
            ensure!(
                !backend.name.trim().is_empty(),
                "a backend has no name; write NAME=URL"
            );
            ensure!(
                backends
                    .iter()
                    .all(|other: &BackendSpec| other.name != backend.name),
                "two backends are both called `{}`; rename one",
                backend.name
            );
            backends.push(backend);
        }
    }
    ensure!(
        backends.len() <= MAX_BACKENDS,
        "{} backends are over the limit of {MAX_BACKENDS}; split the run",
        backends.len()
    );
    Ok(backends)
}

/// The backend that a command with `--port` starts.
pub fn launched_by(command: &str) -> Result<BackendSpec> {
    secret::remember_in_command(command);
    let mut words = command
        .split([' ', '=', '\n'])
        .filter(|word| !word.is_empty());
    let port = words
        .by_ref()
        .find(|word| *word == "--port")
        .and(words.next())
        .and_then(|port| port.parse::<u16>().ok());
    let port = port.context(
        "the --launch command has no --port, so its URL is unknown; add one, or --backend NAME=URL",
    )?;
    Ok(BackendSpec::new(
        "server",
        &format!("http://127.0.0.1:{port}"),
    ))
}

pub fn combinations<T: Clone>(
    lists: &BTreeMap<String, Vec<T>>,
    limit: usize,
) -> Result<Vec<BTreeMap<String, T>>> {
    let count = lists
        .values()
        .try_fold(1usize, |count, values| count.checked_mul(values.len()));
    ensure!(
        count.is_some_and(|count| (1..=limit).contains(&count)),
        "a matrix must have from 1 to {limit} combinations; change its lists"
    );
    let mut all = vec![BTreeMap::new()];
    for (name, values) in lists {
        let mut longer = Vec::new();
        for chosen in &all {
            for value in values {
                let mut chosen = chosen.clone();
                chosen.insert(name.clone(), value.clone());
                longer.push(chosen);
            }
        }
        all = longer;
    }
    Ok(all)
}

pub fn expand(mut spec: BackendSpec) -> Result<Vec<BackendSpec>> {
    let matrix = spec
        .launch
        .as_mut()
        .map(|launch| std::mem::take(&mut launch.matrix))
        .unwrap_or_default();
    let whole = serde_json::to_string(&spec)?;
    let unused = matrix
        .keys()
        .find(|name| !whole.contains(&format!("{{{name}}}")));
    ensure!(
        unused.is_none(),
        "backend {}: nothing uses `{{{}}}`; put it in the launch command",
        spec.name,
        unused.map_or("", String::as_str)
    );
    let variants =
        combinations(&matrix, MAX_BACKENDS).with_context(|| format!("backend {}", spec.name))?;
    Ok(variants
        .iter()
        .map(|values| variant(spec.clone(), values, &matrix))
        .collect())
}

fn variant(
    mut spec: BackendSpec,
    values: &BTreeMap<String, String>,
    matrix: &BTreeMap<String, Vec<String>>,
) -> BackendSpec {
    for (name, value) in values {
        let slot = format!("{{{name}}}");
        if matrix[name].len() > 1 && !spec.name.contains(&slot) {
            spec.name = format!(
                "{}-{}",
                spec.name,
                value.rsplit('/').next().unwrap_or(value)
            );
        }
        let launch = spec.launch.iter_mut().flat_map(|launch| {
            launch
                .env
                .values_mut()
                .chain([&mut launch.command])
                .chain(&mut launch.stop_command)
        });
        for text in launch
            .chain([&mut spec.name, &mut spec.url])
            .chain(&mut spec.model)
            .chain(spec.settings.values_mut())
        {
            *text = text.replace(&slot, value);
        }
        if !secret::is_secret_name(name) {
            spec.settings
                .entry(name.clone())
                .or_insert_with(|| value.clone());
        }
    }
    spec
}
