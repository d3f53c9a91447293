//! Reads a task file.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};

use super::catalogue;
use super::spec::Task;
use crate::toml_file::TomlFile;
use crate::{lenient, text_file};

/// Loads a built-in task by any of its names, or a file. Returns also which of `changes`
/// (`KEY=VALUE`) applied to it.
pub fn load(name: &str, changes: &[String]) -> Result<(Task, Vec<String>)> {
    let path = Path::new(name);
    let names_a_file = path.is_file() && name.ends_with(".toml");
    let (text, file) = match catalogue::task_text(name) {
        Some(text) if !names_a_file => (text.to_owned(), None),
        _ if path.is_file() || name.ends_with(".toml") => {
            (text_file::read(path)?, Some(path.into()))
        }
        _ => {
            let hint = lenient::did_you_mean(name, catalogue::TASKS.iter().map(|(name, _)| *name));
            bail!(
                "unknown task `{name}`{hint}; `paribench tasks` lists them, or give the path of a \
                 task file"
            );
        }
    };
    let source = TomlFile { name, text: &text };
    let mut task: Task = toml::from_str(&text).map_err(|error| source.explain(&error))?;
    if let Some(key) = task.fields.unused(&task.wording()) {
        bail!(
            "{name}: nothing reads `{key}` under [fields]; remove it, or if it is a key of the \
             task, move it above the first [table]"
        );
    }

    let mut applied = Vec::new();
    if !changes.is_empty() {
        let mut table: toml::Table = toml::from_str(&text)?;
        for change in changes {
            if apply(&mut table, change)? {
                applied.push(change.clone());
            }
        }
        task = table
            .try_into()
            .map_err(|error: toml::de::Error| anyhow!("--set on {name}: {}", error.message()))?;
    }
    task.file = file;
    for scorer in &mut task.scorers {
        scorer.withhold_secrets();
    }
    if task.name.is_empty() {
        task.name = path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
    }
    task.check().with_context(|| name.to_owned())?;
    Ok((task, applied))
}

/// A key inside a table applies only to tasks that have that table.
fn apply(table: &mut toml::Table, change: &str) -> Result<bool> {
    let (key, text) = change
        .split_once('=')
        .with_context(|| format!("--set {change}: write KEY=VALUE"))?;
    let value = text
        .parse()
        .unwrap_or_else(|_| toml::Value::String(text.into()));
    let (table, key) = match key.trim().split_once('.') {
        Some((outer @ ("fields" | "data"), inner)) => (
            table
                .entry(outer)
                .or_insert(toml::Table::new().into())
                .as_table_mut(),
            inner,
        ),
        Some((outer, inner)) => (
            table.get_mut(outer).and_then(toml::Value::as_table_mut),
            inner,
        ),
        None => (Some(table), key.trim()),
    };
    Ok(table.map(|table| table.insert(key.into(), value)).is_some())
}
