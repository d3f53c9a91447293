//! A task file. The built-in tasks are such files and nothing more.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use super::catalogue;
use super::file::Source;
use crate::prompt::{Conversation, Fields, Generator};
use crate::record::Api;
use crate::scorer::{Extract, Scorer};
use crate::{lenient, text_file};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Task {
    pub name: String,
    pub description: String,
    pub aliases: Vec<String>,
    /// Raised when the wording or the generator changes, since that unpairs stored baselines.
    #[serde(deserialize_with = "lenient::optional")]
    pub version: Option<u32>,
    pub api: Api,
    #[serde(deserialize_with = "lenient::optional_size")]
    pub max_tokens: Option<u64>,
    /// Behind a chat template an answer has no lead-in, and needs more room.
    #[serde(deserialize_with = "lenient::optional_size")]
    pub chat_max_tokens: Option<u64>,
    #[serde(deserialize_with = "lenient::texts")]
    pub stop: Vec<String>,
    #[serde(deserialize_with = "lenient::texts")]
    pub keep_tokens: Vec<String>,
    /// From the hub or a generator, when `--samples` is not given.
    #[serde(deserialize_with = "lenient::optional")]
    pub samples: Option<u64>,
    /// When `--lengths` or `--input-len` is not given.
    #[serde(deserialize_with = "lenient::sizes")]
    pub lengths: Vec<u64>,
    /// The answer stands somewhere in `context`, so that its depth can be reported.
    pub needle: bool,
    pub system: Option<String>,
    pub template: Option<String>,
    pub scorers: Vec<Scorer>,
    pub extract: Option<Extract>,
    pub data: Data,
    pub fields: Fields,
    pub generator: Option<Generator>,
    pub conversation: Option<Conversation>,
    /// `None` for a built-in task.
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Data {
    /// Beside the task file.
    pub file: Option<PathBuf>,
    pub hub: Option<String>,
    pub revision: Option<String>,
    pub config: Option<String>,
    pub split: Option<String>,
    pub files: Option<String>,
    pub bundled: Option<String>,
    /// Where to get rows that cannot be downloaded.
    pub source: Option<String>,
}

/// Upstream spellings differ from ours in case and punctuation.
pub fn same_name(a: &str, b: &str) -> bool {
    let plain = |name: &str| name.to_lowercase().replace(['_', '.', '-'], "");
    plain(a) == plain(b)
}

impl Task {
    /// A built-in task by any of its names, or a file. Returns also which of `changes` (`KEY=VALUE`) applied to it.
    pub fn load(name: &str, changes: &[String]) -> Result<(Task, Vec<String>)> {
        let path = Path::new(name);
        let built_in = catalogue::task_text(name)
            .filter(|_| !(path.is_file() && path.extension().is_some_and(|ending| ending == "toml")));
        let text = match built_in {
            Some(text) => text.to_owned(),
            None if path.is_file() || name.ends_with(".toml") => text_file::read(path)?,
            None => {
                let hint = lenient::did_you_mean(name, catalogue::TASKS.iter().map(|(name, _)| *name));
                anyhow::bail!(
                    "unknown task `{name}`{hint}; `paribench tasks` lists them, or give the path of a task file"
                );
            }
        };
        let source = Source { name, text: &text };
        let mut task: Task = toml::from_str(&text).map_err(|error| source.explain(&error))?;
        if let Some(key) = task.fields.unused(task.template.as_deref().unwrap_or_default()) {
            anyhow::bail!(
                "{name}: nothing reads `{key}` under [fields]; remove it, or if it is a key of the task, move it above the first [table]"
            );
        }
        let mut applied = Vec::new();
        if !changes.is_empty() {
            let mut table: toml::Table = toml::from_str(&text)?;
            for change in changes {
                applied.extend(apply(&mut table, change)?.then(|| change.clone()));
            }
            task =
                table.try_into().map_err(|error: toml::de::Error| anyhow!("--set on {name}: {}", error.message()))?;
        }
        task.file = built_in.is_none().then(|| path.into());
        if task.name.is_empty() {
            task.name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        }
        task.check().with_context(|| name.to_owned())?;
        Ok((task, applied))
    }

    pub fn answers_to(&self, name: &str) -> bool {
        [&self.name].into_iter().chain(&self.aliases).any(|own| same_name(own, name))
            || self.file.as_deref() == Some(Path::new(name))
    }

    pub fn is_random(&self) -> bool {
        self.generator.as_ref().is_some_and(Generator::is_random)
    }

    /// Not scored, and with its output forced to length.
    pub fn is_speed_workload(&self) -> bool {
        self.scorers.is_empty()
    }

    fn check(&self) -> Result<()> {
        let needs_no_template = self.is_random() || self.conversation.is_some();
        ensure!(
            self.template.is_some() || needs_no_template,
            "the task has no `template`; add one above its first [table]"
        );
        ensure!(
            self.scorers.is_empty() || !needs_no_template,
            "random and conversation workloads have no answers; remove `scorers`"
        );
        ensure!(
            self.samples.is_none_or(|samples| (1..=1_000_000).contains(&samples)),
            "`samples` must be from 1 to 1000000"
        );
        ensure!(
            self.stop.iter().chain(&self.keep_tokens).all(|text| !text.is_empty()),
            "`stop` and `keep-tokens` take no empty text"
        );
        let names: Vec<String> = self.scorers.iter().map(Scorer::name).collect();
        let twice = names.iter().enumerate().find(|(place, name)| names[..*place].contains(name));
        twice.map_or(Ok(()), |(_, name)| Err(anyhow!("two scorers are both called `{name}`; give one a `name`")))
    }
}

/// A key inside a table applies only to tasks that have that table.
fn apply(table: &mut toml::Table, change: &str) -> Result<bool> {
    let (key, text) = change.split_once('=').with_context(|| format!("--set {change}: write KEY=VALUE"))?;
    let value = text.parse().unwrap_or_else(|_| toml::Value::String(text.into()));
    let (table, key) = match key.trim().split_once('.') {
        Some((outer @ ("fields" | "data"), inner)) => {
            (table.entry(outer).or_insert(toml::Table::new().into()).as_table_mut(), inner)
        }
        Some((outer, inner)) => (table.get_mut(outer).and_then(toml::Value::as_table_mut), inner),
        None => (Some(table), key.trim()),
    };
    Ok(table.map(|table| table.insert(key.into(), value)).is_some())
}
