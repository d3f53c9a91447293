//! Reads a suite file. Each key goes through the parser of the flag of that name, so the two cannot
//! drift apart.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, FromArgMatches};
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::flags::{Flags, TaskChoice, TaskFlags};
use super::neural_magic;
use crate::backend::BackendSpec;
use crate::model::plain_text;
use crate::toml_file::TomlFile;
use crate::{lenient, text_file};

/// `name` is a built-in suite, a TOML file, or a Neural Magic benchmark config. `flags` are those
/// given beside it.
pub fn read(name: &str, flags: &Flags) -> Result<Flags> {
    let path = Path::new(name);
    if !path.is_file() {
        return built_in(name, flags);
    }
    let text = text_file::read(path)?;
    let mut settings = if text.trim_start().starts_with('{') {
        neural_magic::translate(&text, flags).with_context(|| name.to_owned())?
    } else {
        let mut settings = parse(&TomlFile { name, text: &text })?;
        anchor_paths(&mut settings, path.parent().unwrap_or(Path::new("")));
        settings.typed().overridden_by(flags)?
    };
    settings.suite_file = Some(path.into());
    Ok(settings)
}

pub fn built_in(name: &str, flags: &Flags) -> Result<Flags> {
    let text = crate::task::suite_text(name).with_context(|| {
        let names = crate::task::SUITES.iter().map(|(name, _)| *name);
        format!(
            "there is no suite file `{name}`{}; the built-in suites are {}",
            lenient::did_you_mean(name, names.clone()),
            Vec::from_iter(names).join(", ")
        )
    })?;
    parse(&TomlFile { name, text })?.overridden_by(flags)
}

fn parse(source: &TomlFile) -> Result<Flags> {
    let mut table = DeTable::parse(source.text)
        .map_err(|error| source.explain(&error))?
        .into_inner();
    let mut take_list = |names: [&str; 2]| {
        let mut list = Vec::new();
        for value in names.into_iter().filter_map(|name| table.remove(name)) {
            match value.get_ref().as_array() {
                Some(items) => list.extend(items.iter().cloned()),
                None => list.push(value),
            }
        }
        list
    };
    let backends = take_list(["backend", "backends"]);
    let tasks = take_list(["task", "tasks"]);
    take_list(["description", "name"]);
    let mut settings: Flags = flags_from(source, table)?;
    for backend in backends {
        settings.backend.push(match backend.get_ref().as_str() {
            Some(text) => text
                .parse()
                .map_err(|why| anyhow!("{}: {why}", source.place(backend.span().start)))?,
            None => source.value::<BackendSpec>(backend)?,
        });
    }
    for task in tasks {
        settings.task.push(task_from(source, task)?);
    }
    Ok(settings)
}

fn task_from(source: &TomlFile, task: Spanned<DeValue>) -> Result<TaskChoice> {
    let place = source.place(task.span().start);
    let mut table = match task.into_inner() {
        DeValue::String(name) => return Ok(name.parse()?),
        DeValue::Table(table) => table,
        _ => bail!("{place}: a task is a name, or a table with `name`"),
    };
    let mut take = |key: &str| {
        table
            .remove(key)
            .map(|value| source.value::<Value>(value))
            .transpose()
    };
    let name = take("name")?.with_context(|| {
        format!("{place}: this task has no `name`; add one, as in name = \"passkey\"")
    })?;
    let (label, backends) = (take("label")?, take("backends")?);
    Ok(TaskChoice {
        name: plain_text(&name),
        label: label.as_ref().map(plain_text),
        backends: backends.as_ref().map(lenient::as_texts).unwrap_or_default(),
        options: flags_from::<TaskFlags>(source, table)?,
    })
}

fn flags_from<T: Args + FromArgMatches>(source: &TomlFile, table: DeTable) -> Result<T> {
    let command = T::augment_args(
        clap::Command::new("suite")
            .no_binary_name(true)
            .disable_help_flag(true),
    );
    let flags: BTreeMap<&str, &clap::Arg> = command
        .get_arguments()
        .filter_map(|flag| Some((flag.get_long()?, flag)))
        .collect();
    let mut words = Vec::new();
    for (key, value) in table {
        let place = source.place(key.span().start);
        let key = key.get_ref().replace('_', "-");
        let Some(flag) = flags.get(key.as_str()) else {
            let hint = lenient::did_you_mean(&key, flags.keys().copied());
            let below_a_task = if flags.contains_key("rounds") {
                ""
            } else {
                ", and those of the whole run stand above the first [[task]]"
            };
            bail!(
                "{place}: unknown key `{key}`{hint}; a suite's keys are the flags of `paribench \
                 run`, but for those that only say what to print{below_a_task}"
            );
        };
        let value = to_json(source.value(value)?);
        match (&value, flag.get_action().takes_values()) {
            (_, false) if plain_text(&value) == "false" => {
                if flags.contains_key(format!("no-{key}").as_str()) {
                    words.push(format!("--no-{key}"));
                }
            }
            (_, false) if plain_text(&value) == "true" => words.push(format!("--{key}")),
            (_, false) => bail!("{place}: `{key}` is true or false"),
            (Value::Object(bounds), _) if key == "goodput" => {
                let bound = |(name, ms)| format!("{name}:{}", plain_text(ms));
                let bounds = Vec::from_iter(bounds.iter().map(bound));
                words.push(format!("--{key}={}", bounds.join(",")));
            }
            _ => {
                for text in lenient::as_texts(&value) {
                    words.push(format!("--{key}={text}"));
                }
            }
        }
        // Parsed at every step, so that a complaint is about this key.
        if let Err(error) = command.clone().try_get_matches_from(&words) {
            let complaint = error.to_string();
            let lines = complaint.lines().take_while(|line| !line.is_empty());
            let why = Vec::from_iter(lines.map(str::trim)).join(" ");
            bail!("{place}: `{key}`: {}", why.trim_start_matches("error: "));
        }
    }
    let matches = command.clone().try_get_matches_from(words)?;
    Ok(T::from_arg_matches(&matches)?)
}

/// JSON has no infinity, which `rate` and `burstiness` take.
fn to_json(value: toml::Value) -> Value {
    match value {
        toml::Value::Float(number) if !number.is_finite() => number.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(to_json).collect(),
        other => serde_json::to_value(other).unwrap_or_default(),
    }
}

/// Files that a suite names are looked for beside it first.
fn anchor_paths(flags: &mut Flags, folder: &Path) {
    for backend in &mut flags.backend {
        anchor(&mut backend.ca_file, folder);
    }
    anchor(&mut flags.baseline, folder);
    anchor(&mut flags.chat_template, folder);
    if let Some(name) = &mut flags.tokenizer {
        *name = anchored(name, folder);
    }
    anchor_task_paths(&mut flags.options, folder);
    for task in &mut flags.task {
        if folder.join(&task.name).is_file() {
            task.name = anchored(&task.name, folder);
        }
        anchor_task_paths(&mut task.options, folder);
    }
}

fn anchor_task_paths(flags: &mut TaskFlags, folder: &Path) {
    anchor(&mut flags.template, folder);
    for data in &mut flags.data {
        *data = match data.split_once('=') {
            _ if data.ends_with("bundled") => continue,
            Some((task, file)) => format!("{task}={}", anchored(file, folder)),
            None => anchored(data, folder),
        };
    }
}

fn anchor(path: &mut Option<PathBuf>, folder: &Path) {
    if let Some(path) = path
        && folder.join(&path).exists()
    {
        *path = folder.join(&path);
    }
}

fn anchored(name: &str, folder: &Path) -> String {
    let beside = folder.join(name);
    if beside.exists() {
        beside.display().to_string()
    } else {
        name.into()
    }
}
