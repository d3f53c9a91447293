//! The backends of a run, with each launch matrix spelled out.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use regex::Captures;
use serde_json::Value;

use super::flags::Flags;
use crate::backend::{BackendSpec, Launch};
use crate::lazy_regex::LazyRegex;
use crate::secret;

const MAX_BACKENDS: usize = 256;
/// `{name}` stands for a value as it is, and `{name|quote}` for it as one word of a shell command.
static PLACEHOLDER: LazyRegex = LazyRegex::new(r"\{([^{}|]+)(\|quote)?\}");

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
        let mut fields = settings.added_fields();
        for (name, own) in spec.extra_body {
            match (fields.get_mut(&name), own) {
                (Some(Value::Object(common)), Value::Object(own)) => common.extend(own),
                (_, own) => drop(fields.insert(name, own)),
            }
        }
        spec.extra_body = fields;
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
    let words = command.split([' ', '=', '\n']);
    let mut after_flag = words.skip_while(|word| *word != "--port").skip(1);
    let port = after_flag.find(|word| !word.is_empty());
    let port: u16 = port.and_then(|port| port.parse().ok()).context(
        "the --launch command has no --port, so its URL is unknown; add one, or --backend NAME=URL",
    )?;
    let url = format!("http://127.0.0.1:{port}");
    Ok(BackendSpec::new("server", &url))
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
    for name in matrix.keys() {
        ensure!(
            PLACEHOLDER
                .captures_iter(&whole)
                .any(|found| found[1] == **name),
            "backend {}: nothing uses `{{{name}}}`; put it in the launch command",
            spec.name
        );
    }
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
    let mut endings = String::new();
    for (name, value) in values {
        if matrix[name].len() > 1 && !spec.name.contains(&format!("{{{name}}}")) {
            endings += &format!("-{}", value.rsplit('/').next().unwrap_or(value));
        }
    }
    let mut texts = vec![&mut spec.name, &mut spec.url];
    texts.extend(spec.model.iter_mut().chain(spec.settings.values_mut()));
    if let Some(launch) = &mut spec.launch {
        texts.push(&mut launch.command);
        texts.extend(launch.env.values_mut().chain(&mut launch.stop_command));
    }
    for text in texts {
        *text = filled(text, values);
    }
    for field in spec.extra_body.values_mut() {
        fill_json(field, values);
    }
    spec.name += &endings;
    for (name, value) in values {
        if secret::is_secret_name(name) {
            secret::remember(value);
        } else {
            spec.settings
                .entry(name.clone())
                .or_insert_with(|| value.clone());
        }
    }
    spec
}

/// All placeholders are filled in one go, so that a value that looks like one stays as it is.
fn filled(text: &str, values: &BTreeMap<String, String>) -> String {
    let fill = |placeholder: &Captures| match (values.get(&placeholder[1]), placeholder.get(2)) {
        (Some(value), Some(_)) => shlex::try_quote(value).unwrap_or_default().into_owned(),
        (Some(value), None) => value.clone(),
        (None, _) => placeholder[0].to_owned(),
    };
    PLACEHOLDER.replace_all(text, fill).into_owned()
}

/// A field that is only a placeholder takes a number or a truth value as such.
fn fill_json(field: &mut Value, values: &BTreeMap<String, String>) {
    match field {
        Value::String(text) => {
            let is_one_placeholder = PLACEHOLDER
                .find(text)
                .is_some_and(|placeholder| placeholder.len() == text.len());
            let text = filled(text, values);
            *field = match serde_json::from_str(&text) {
                Ok(typed @ (Value::Number(_) | Value::Bool(_))) if is_one_placeholder => typed,
                _ => text.into(),
            };
        }
        Value::Array(items) => {
            for item in items {
                fill_json(item, values);
            }
        }
        Value::Object(fields) => {
            for inner in fields.values_mut() {
                fill_json(inner, values);
            }
        }
        _ => {}
    }
}
