//! Turns settings into the work of a run, refusing what cannot be done before any of it starts.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::{Rows, Settings, Task, TaskChoice, TaskOptions, matrix};
use crate::backend::BackendSpec;
use crate::model::{Api, Cache, Load};
use crate::task::prompt::Template;
use crate::task::scorer::Scoring;
use crate::text_file;

const MAX_CELLS: usize = 10_000;
const DEFAULT_MAX_TOKENS: u64 = 256;
const DEFAULT_SAMPLES: u64 = 100;

pub struct Suite {
    pub settings: Settings,
    pub backends: Vec<BackendSpec>,
    pub work: Vec<Work>,
    /// Settings that turned out to have no effect.
    pub notes: Vec<String>,
}

/// A task with its data and one size.
#[derive(Clone)]
pub struct Work {
    pub label: String,
    pub task: Arc<Task>,
    pub options: TaskOptions,
    /// Empty for all of them.
    pub backends: Vec<String>,
    pub template: Option<Arc<Template>>,
    pub scoring: Scoring,
    pub api: Api,
    /// `None` when generated.
    pub rows: Option<Rows>,
    pub length: Option<u64>,
    pub output_length: Option<u64>,
    pub loads: Vec<Load>,
}

/// A task and how it is scored.
pub fn load_task(name: &str, options: &TaskOptions) -> Result<(Task, Scoring, Vec<String>)> {
    let (task, changes) = crate::task::load(name, &options.set)?;
    let scoring = Scoring {
        scorers: task.scorers.clone(),
        extract: task.extract.clone(),
        revision: options.scorer_revision.unwrap_or_default(),
    };
    Ok((task, scoring, changes))
}

impl Suite {
    pub fn resolve(mut settings: Settings) -> Result<Suite> {
        ensure!(
            !settings.task.is_empty(),
            "no task was given; add --task NAME (`paribench tasks` lists them), or a suite"
        );
        let backends = matrix::backends(&settings)?;
        let (mut work, mut changes_made) = (Vec::new(), Vec::new());
        for choice in &settings.task {
            let unknown = choice.backends.iter().find(|name| backends.iter().all(|backend| backend.name != **name));
            ensure!(
                unknown.is_none(),
                "task {} names the backend `{}`, which the run lacks",
                choice.name,
                unknown.map_or("", String::as_str)
            );
            let options = settings.options.under(&choice.options)?;
            let (task, scoring, changes) = load_task(&choice.name, &options)?;
            changes_made.extend(changes);
            work.extend(work_of(choice, Arc::new(task), scoring, options)?);
        }
        let unused = settings.options.set.iter().find(|change| !changes_made.contains(change));
        ensure!(
            unused.is_none(),
            "--set {} fits none of the tasks; `paribench tasks NAME` shows a task's keys",
            unused.map_or("", String::as_str)
        );

        let limits = || work.iter().map(|work| work.options.limits);
        settings.logprobs |= limits().any(|limits| limits.max_diverged.is_some());
        settings.rounds.get_or_insert(if limits().any(|limits| limits.max_slowdown.is_some()) { 5 } else { 1 });
        if settings.cache.is_empty() {
            settings.cache.push(Cache::Cold);
        }
        let suite = Suite { notes: without_effect(&settings, &work), settings, backends, work };
        suite.check()?;
        Ok(suite)
    }

    pub fn is_greedy(&self) -> bool {
        self.settings.temperature.unwrap_or(0.0) == 0.0 && !self.backends.iter().any(BackendSpec::turns_sampling_on)
    }

    fn check(&self) -> Result<()> {
        let settings = &self.settings;
        for (task, data) in settings.options.data.iter().filter_map(|data| for_one_task(data)) {
            let known = self.work.iter().any(|work| work.answers_to(task));
            ensure!(
                known || crate::task::task_text(task).is_some(),
                "--data {task}={data}: `{task}` is not a task of this run; check its name"
            );
        }
        let cells = self.work.iter().map(|work| work.loads.len()).sum::<usize>()
            * self.backends.len().max(1)
            * settings.cache.len();
        ensure!(
            cells <= MAX_CELLS,
            "this run has {cells} cells, over the limit of {MAX_CELLS}; shorten its lists, or split it"
        );
        let nonce = settings.cache.contains(&Cache::Nonce);
        ensure!(
            !nonce || settings.cache.len() == 1,
            "--cache nonce changes the prompts, so it cannot be listed with other modes; run it alone"
        );
        ensure!(!(nonce && settings.token_ids), "--cache nonce cannot change token ids; leave out one of the two");
        ensure!(
            !settings.logprobs || self.is_greedy(),
            "--logprobs and --max-diverged explain greedy answers; leave the temperature at 0"
        );
        ensure!(settings.shard.is_none() || settings.out.is_some(), "shards must share a run folder; add --out RUN");
        ensure!(
            settings.shard.is_none() || !settings.gate,
            "a shard has only part of the answers; leave out --gate, and gate the merged run"
        );
        ensure!(
            settings.shard.is_none_or(|shard| shard.count == 1)
                || !(settings.profile || self.backends.iter().any(|backend| backend.launch.is_some())),
            "every shard would start the server or its profiler; do that once, outside the sharded run"
        );
        let shards = settings.shard.map_or(1, |shard| shard.count);
        let mut loads = self.work.iter().flat_map(|work| &work.loads);
        ensure!(
            loads.any(|load| load.concurrency.is_none_or(|slots| slots >= shards)),
            "the concurrency is dealt out among the shards, so some would send nothing; pass --concurrency {shards} or more"
        );
        // A baseline may come from anyone, and it names the tasks.
        ensure!(
            settings.allow_code
                || settings.baseline.is_none()
                || !self.work.iter().any(|work| work.scoring.runs_a_command()),
            "a scorer runs a command, which may have been named by the baseline; pass --allow-code to agree"
        );
        match self.work.iter().find(|work| work.scoring.executes() && !settings.allow_code) {
            Some(work) => bail!("{} runs the model's code, inside bubblewrap; pass --allow-code to agree", work.label),
            None => Ok(()),
        }
    }
}

/// `TASK=DATA`, unless a file has that very name.
fn for_one_task(data: &str) -> Option<(&str, &str)> {
    data.split_once('=').filter(|_| !Path::new(data).exists() && !data.starts_with("hf:"))
}

fn work_of(choice: &TaskChoice, task: Arc<Task>, scoring: Scoring, options: TaskOptions) -> Result<Vec<Work>> {
    let label = choice.label.clone().unwrap_or_else(|| task.name.clone());
    let template = match (&options.template, &task.template) {
        (Some(path), Some(_)) => {
            // As Jinja does, drop the line end that editors add: it would follow the lead-in to an answer.
            let text = text_file::read(path)?;
            Some(Template::new(text.strip_suffix('\n').unwrap_or(&text), &path.display().to_string())?)
        }
        (None, Some(source)) => Some(Template::new(source, &choice.name)?),
        (_, None) => None,
    };
    let or_unset =
        |sizes: &[u64]| if sizes.is_empty() { vec![None] } else { sizes.iter().copied().map(Some).collect() };
    let asked_lengths = if task.is_random() { &options.input_len } else { &options.lengths };
    let own_data: Vec<&str> = options
        .data
        .iter()
        .filter_map(|data| for_one_task(data))
        .filter(|(name, _)| task.answers_to(name) || *name == label)
        .map(|(_, data)| data)
        .collect();
    let common_data: Vec<&str> =
        options.data.iter().map(String::as_str).filter(|data| for_one_task(data).is_none()).collect();
    let only_generated = task.data.hub.is_none() && task.data.file.is_none();
    let generated = task.generator.is_some()
        && (task.is_random() || (own_data.is_empty() && (only_generated || !asked_lengths.is_empty())));

    let (sources, lengths) = if generated {
        let lengths = if asked_lengths.is_empty() { &task.lengths } else { asked_lengths };
        ensure!(!lengths.is_empty(), "{label} is generated and needs a length; pass --lengths 4k");
        (vec![None], or_unset(lengths))
    } else {
        let named = if own_data.is_empty() { common_data } else { own_data };
        let mut sources = named
            .iter()
            .map(|name| Rows::named(name, &task, options.split.as_ref()).map(Some))
            .collect::<Result<Vec<_>>>()?;
        if sources.is_empty() {
            sources.push(Some(Rows::default_of(&task, options.split.as_ref())?));
        }
        (sources, vec![None])
    };
    let output_lengths = match (task.is_speed_workload(), &options.output_len[..]) {
        (true, []) if task.conversation.is_none() => vec![Some(task.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS))],
        (true, lengths) => or_unset(lengths),
        (false, _) => vec![None],
    };
    ensure!(
        sources.len() * lengths.len() * output_lengths.len() <= MAX_CELLS,
        "{label} has over {MAX_CELLS} sizes; shorten its lists"
    );
    let common = Work {
        label,
        backends: choice.backends.clone(),
        template: template.map(Arc::new),
        scoring,
        api: options.api.unwrap_or(task.api),
        rows: None,
        length: None,
        output_length: None,
        loads: options.loads()?,
        task,
        options,
    };
    let mut work = Vec::new();
    for rows in &sources {
        let label = rows
            .as_ref()
            .filter(|_| sources.len() > 1)
            .map_or_else(|| common.label.clone(), |rows| format!("{}@{}", common.label, rows.describe()));
        for (&length, &output_length) in
            lengths.iter().flat_map(|length| output_lengths.iter().map(move |output| (length, output)))
        {
            work.push(Work { label: label.clone(), rows: rows.clone(), length, output_length, ..common.clone() });
        }
    }
    Ok(work)
}

impl Work {
    fn answers_to(&self, name: &str) -> bool {
        self.task.answers_to(name) || self.label == name
    }

    pub fn max_tokens(&self) -> u64 {
        let for_chat = self.task.chat_max_tokens.filter(|_| self.api == Api::Chat);
        let for_length = self
            .task
            .generator
            .as_ref()
            .zip(self.length)
            .and_then(|(generator, length)| generator.output_limit(length));
        let usual = for_length.or(for_chat).or(self.task.max_tokens).unwrap_or(DEFAULT_MAX_TOKENS);
        self.output_length.or(self.options.max_tokens).unwrap_or(usual)
    }

    /// `None` for every row.
    pub fn sample_count(&self) -> Option<u64> {
        if self.task.is_speed_workload() {
            return Some(self.options.speed_samples(&self.loads));
        }
        let is_open_ended = matches!(self.rows, None | Some(Rows::Hub(_)));
        self.options.samples.or(is_open_ended.then(|| self.task.samples.unwrap_or(DEFAULT_SAMPLES)))
    }
}

fn without_effect(settings: &Settings, work: &[Work]) -> Vec<String> {
    let options = &settings.options;
    let any = |holds: &dyn Fn(&Work) -> bool| work.iter().any(holds);
    let is_for_no_task =
        |data: &String| for_one_task(data).is_some_and(|(task, _)| !any(&|work| work.answers_to(task)));
    let checks = [
        (options.data.iter().any(is_for_no_task), false, "a --data TASK=... is for a task that this run lacks"),
        (
            !options.lengths.is_empty(),
            any(&|work| work.rows.is_none() && !work.task.is_random()),
            "--lengths sizes generated tasks, such as passkey",
        ),
        (
            !options.input_len.is_empty(),
            any(&|work| work.task.is_random()),
            "--input-len sizes random and shared-prefix",
        ),
        (
            !options.output_len.is_empty(),
            any(&|work| work.task.is_speed_workload()),
            "--output-len is for speed workloads; scored tasks take --max-tokens",
        ),
        (
            options.max_tokens.is_some(),
            any(&|work| work.output_length.is_none() && work.task.conversation.is_none()),
            "--max-tokens is for scored tasks; speed workloads take --output-len",
        ),
        (
            !options.data.is_empty(),
            any(&|work| work.rows.is_some()),
            "--data is for tasks that read rows, and these are all generated",
        ),
        (
            options.split.is_some(),
            any(&|work| matches!(&work.rows, Some(Rows::Hub(data)) if data.split.is_some())),
            "--split chooses among a hub data set's files",
        ),
        (options.template.is_some(), any(&|work| work.template.is_some()), "--template is for tasks that have one"),
        (settings.profile_dir.is_some(), settings.profile, "--profile-dir needs --profile"),
    ];
    checks
        .into_iter()
        .filter(|(given, used, _)| *given && !used)
        .map(|(.., why)| format!("{why}; it has no effect here"))
        .collect()
}
