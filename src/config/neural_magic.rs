//! Reads a Neural Magic benchmark config as a suite.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::flags::{Flags, Rate, TaskChoice, TaskFlags};
use super::matrix;
use crate::backend::{BackendSpec, Launch};
use crate::lenient;
use crate::model::plain_text;

#[derive(Deserialize)]
struct File {
    configs: Vec<NeuralMagicConfig>,
}

#[derive(Deserialize)]
struct NeuralMagicConfig {
    script_name: String,
    #[serde(default)]
    script_args: BTreeMap<String, Value>,
    #[serde(default)]
    models: Vec<String>,
    #[serde(default)]
    max_model_lens: Vec<Value>,
    #[serde(default)]
    sparsity: Vec<Value>,
    tensor_parallel_size: Option<Value>,
}

pub fn translate(text: &str, flags: &Flags) -> Result<Flags> {
    let mut file: File = serde_json::from_str(text)
        .context("a JSON suite must be a Neural Magic config, with a list `configs`")?;
    for config in &mut file.configs {
        config.lift_engine_arguments();
    }
    let (mut tasks, mut launched) = (Vec::<TaskChoice>::new(), Vec::<BackendSpec>::new());
    for (number, config) in (1..).zip(&file.configs) {
        let context = || format!("config {number}");
        let mut backends = match &flags.launch {
            Some(command) => config.backends(command, flags).with_context(context)?,
            None => Vec::new(),
        };
        for mut task in config.tasks().with_context(context)? {
            task.backends = backends
                .iter()
                .map(|backend| backend.name.clone())
                .collect();
            let same_cell = |other: &TaskChoice| {
                other.name == task.name && other.options.rate == task.options.rate
            };
            task.label = tasks
                .iter()
                .any(same_cell)
                .then(|| format!("{}-{}", task.name, tasks.len() + 1));
            tasks.push(task);
        }
        backends.retain(|new| !launched.contains(new));
        launched.extend(backends);
    }
    let mut settings = Flags {
        task: tasks,
        ..Flags::default()
    }
    .overridden_by(flags)?;
    if settings.launch.take().is_some() {
        settings.backend = launched;
    }
    Ok(settings)
}

impl NeuralMagicConfig {
    /// The throughput script ran the engine itself, so its configs give the engine's settings among
    /// its own.
    fn lift_engine_arguments(&mut self) {
        for (name, values) in std::mem::take(&mut self.script_args) {
            let list = values
                .as_array()
                .cloned()
                .unwrap_or_else(|| vec![values.clone()]);
            match name.trim_end_matches('_').replace('_', "-").as_str() {
                "sparsity" => self.sparsity.extend(list),
                "max-model-len" => self.max_model_lens.extend(list),
                "tensor-parallel-size" => self.tensor_parallel_size = list.into_iter().next(),
                // The server is reached over HTTP, and tells its own tokenizer.
                "backend" | "tokenizer" => {}
                _ => {
                    self.script_args.insert(name, values);
                }
            }
        }
        self.max_model_lens.dedup();
        self.sparsity.dedup();
    }
    fn backends(&self, command: &str, flags: &Flags) -> Result<Vec<BackendSpec>> {
        ensure!(
            command.contains("{model}"),
            "the launch command must say where the model goes, as in `vllm serve {{model}} \
             --max-model-len {{max_model_len}} --port 8000`"
        );
        let texts = |values: &[Value]| values.iter().map(plain_text).collect::<Vec<_>>();
        let mut lists = BTreeMap::from([
            ("model".to_owned(), self.models.clone()),
            ("max_model_len".to_owned(), texts(&self.max_model_lens)),
            ("sparsity".to_owned(), texts(&self.sparsity)),
            (
                "tensor_parallel_size".to_owned(),
                texts(&[self.tensor_parallel_size.clone().unwrap_or(1.into())]),
            ),
        ]);
        lists.retain(|name, _| command.contains(&format!("{{{name}}}")));
        if let Some((name, _)) = lists.iter().find(|(_, values)| values.is_empty()) {
            bail!("it has no value for `{{{name}}}`; take that out of the launch command");
        }
        // The values go into a shell command, and the config may be someone else's.
        for value in lists.values().flatten() {
            let is_plain = |c: char| c.is_alphanumeric() || "-_./:@+".contains(c);
            ensure!(
                value.chars().all(is_plain),
                "`{value}` cannot go into a command; use letters, digits and -_./"
            );
        }

        let mut spec = match flags.backend.first() {
            Some(spec) => spec.clone(),
            None => matrix::launched_by(command)?,
        };
        spec.name = lists
            .keys()
            .rev()
            .filter(|name| *name != "tensor_parallel_size")
            .map(|name| format!("{{{name}}}"))
            .collect::<Vec<_>>()
            .join("-");
        spec.launch = Some(Launch {
            command: command.into(),
            matrix: lists,
            ..Launch::default()
        });
        matrix::expand(spec)
    }

    fn tasks(&self) -> Result<Vec<TaskChoice>> {
        ensure!(
            matches!(
                self.script_name.as_str(),
                "benchmark_serving" | "benchmark_throughput"
            ),
            "`script_name` must be benchmark_serving or benchmark_throughput"
        );
        // An empty list is a bare flag, and those configure the engine.
        let lists = self
            .script_args
            .iter()
            .map(|(name, values)| (name.clone(), lenient::as_texts(values)))
            .filter(|(_, values)| !values.is_empty());
        matrix::combinations(&lists.collect(), 1000)?
            .iter()
            .map(task_of)
            .collect()
    }
}

fn task_of(arguments: &BTreeMap<String, String>) -> Result<TaskChoice> {
    let (mut name, mut options) = ("random".to_owned(), TaskFlags::default());
    options.rate = vec![Rate::AllAtOnce];
    for (key, value) in arguments {
        let invalid = |why: String| anyhow!("`{key}` is `{value}`: {why}");
        let count = |text: &str| match text.trim().parse() {
            Ok(count @ 1..=1_000_000) => Ok(count),
            _ => Err(invalid("give a number of prompts".into())),
        };
        match key.trim_end_matches('_').replace('_', "-").as_str() {
            "dataset" => name.clone_from(value),
            "nr-qps-pair" => {
                let (prompts, rate) = value
                    .split_once(',')
                    .ok_or_else(|| invalid("write PROMPTS,RATE".into()))?;
                (options.samples, options.rate) =
                    (Some(count(prompts)?), vec![rate.parse().map_err(invalid)?]);
            }
            "num-prompts" => options.samples = Some(count(value)?),
            "request-rate" => options.rate = vec![value.parse().map_err(invalid)?],
            "input-len" | "num-input-tokens" => {
                options.input_len = vec![lenient::size(value).map_err(invalid)?]
            }
            "output-len" | "num-output-tokens" => {
                options.output_len = vec![lenient::size(value).map_err(invalid)?]
            }
            _ => bail!(
                "`{key}` in `script_args` is not a setting of the load; if it configures the \
                 engine, move it to the launch command"
            ),
        }
    }
    // These configs filter chats by their total length alone.
    if name == "sharegpt" {
        options.set = vec![
            "conversation.max-prompt-tokens=4096".into(),
            "conversation.max-total-tokens=4096".into(),
        ];
    }
    Ok(TaskChoice {
        name,
        options,
        ..TaskChoice::default()
    })
}
