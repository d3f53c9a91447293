//! Turns a task and its flags into pieces of work, one for each data set and size.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::flags::{TaskChoice, TaskFlags, defaults};
use crate::model::Route;
use crate::model::{Api, Chats, Extent, Limits, Load, SampleEntry};
use crate::task::prompt::{RowFormat, Template};
use crate::task::scorer::Scoring;
use crate::task::{Rows, Task, TaskKind};
use crate::text_file;

pub const MAX_CELLS: usize = 10_000;

/// A chat template alone fills shorter ones.
const SHORTEST_CHAT_RUNG: u64 = 128;

/// A task with its data and one size.
#[derive(Clone)]
pub struct Work {
    pub label: String,
    pub task: Arc<Task>,
    pub kind: TaskKind,
    /// This is empty for all of them.
    pub backends: Vec<String>,
    pub template: Option<Arc<Template>>,
    pub template_file: Option<PathBuf>,
    pub scoring: Scoring,
    pub api: Api,
    /// Without one, each prompt takes the route of its own form.
    pub route: Option<Route>,
    pub adapters: Vec<String>,
    /// A speed workload's forced output length.
    pub output_length: Option<u64>,
    pub max_tokens: u64,
    pub max_tokens_was_given: bool,
    /// How many samples to make. Without a count, every row is one.
    pub sample_count: Option<u64>,
    /// The count was asked for, rather than a default.
    pub count_was_given: bool,
    /// A pass may end before it reaches the last sample.
    pub may_end_early: bool,
    pub sessions: bool,
    pub think_time_s: f64,
    pub loads: Vec<Load>,
    pub limits: Limits,
    flags: TaskFlags,
}

impl Work {
    pub fn answers_to(&self, name: &str) -> bool {
        self.task.answers_to(name) || self.label == name
    }

    /// Whether its samples are meant to hit each other's cache entries.
    pub fn shares_prefix(&self) -> bool {
        match &self.kind {
            TaskKind::Generated(generator, _) => generator.shares_prefix(),
            kind => matches!(kind, TaskKind::Trace(..)),
        }
    }

    /// Whether more samples could be made than were, and nothing typed says how much to send.
    pub fn may_grow(&self) -> bool {
        let has_more =
            matches!(self.kind.rows(), None | Some(Rows::Hub(_))) && !self.task.is_ladder();
        has_more
            && !self.count_was_given
            && !self.may_end_early
            && !self.sessions
            && self.flags.waves.is_none()
    }

    /// Whether its prompts are the user's own traffic.
    pub fn is_private(&self) -> bool {
        let is_traffic = self.task.label_free
            || self.task.rows == RowFormat::Requests
            || self.task.conversation.is_some();
        is_traffic && matches!(self.kind.rows(), Some(Rows::File(_)))
    }

    /// Its length, if it is a rung of the ladder that the user did not ask for by name.
    pub(super) fn default_rung(&self) -> Option<u64> {
        self.kind
            .length()
            .filter(|_| self.task.is_ladder() && self.flags.lengths.is_empty())
    }

    /// What ends a round at this load, once it is known how many samples there are.
    pub fn extent(&self, load: &Load, samples: u64) -> Extent {
        let repeats_rows = self.task.is_speed_workload() && self.task.repeat_rows != Some(false);
        self.flags.extent(load, samples, repeats_rows)
    }

    /// The same for samples that have been made, and may be the turns of chats or a trace's rows.
    pub fn extent_of(&self, load: &Load, samples: &[SampleEntry]) -> Extent {
        let chats = Chats(samples);
        let mut requests = match (load, self.extent(load, chats.count())) {
            (Load::Trace { .. }, _) => {
                let end_ms = self.trace_end_ms(load);
                let is_too_late =
                    |sample: &SampleEntry| sample.turn() == 0 && sample.at_ms() >= Some(end_ms);
                let due = samples
                    .iter()
                    .position(is_too_late)
                    .unwrap_or(samples.len());
                self.flags.requests.unwrap_or(u64::MAX).min(due as u64)
            }
            (_, Extent::Requests(count)) => self
                .flags
                .requests
                .map_or(chats.requests_in(count), |_| count),
            (_, extent) => return extent,
        };
        if !chats.opens(requests) {
            requests = chats.around(requests).end;
        }
        Extent::Requests(requests)
    }

    /// The time in a trace from which this load begins no more of its chats.
    pub fn trace_end_ms(&self, load: &Load) -> f64 {
        match (self.flags.duration, load.speedup()) {
            (Some(seconds), Some(speedup)) => seconds * speedup * 1000.0,
            _ => f64::INFINITY,
        }
    }
}

/// Splits `TASK=DATA`, unless a file has that very name.
pub fn for_one_task(data: &str) -> Option<(&str, &str)> {
    if Path::new(data).exists() || data.starts_with("hf:") {
        return None;
    }
    data.split_once('=')
}

pub fn work_of(choice: &TaskChoice, task: Task, flags: &TaskFlags) -> Result<Vec<Work>> {
    let label = choice.label.clone().unwrap_or(task.name.clone());
    let template = template_of(&task, &choice.name, flags)?.map(Arc::new);
    let mut kinds = kinds_of(&task, &label, flags)?;
    let output_lengths = output_lengths(&task, flags);
    ensure!(
        kinds.len() * output_lengths.len() <= MAX_CELLS,
        "{label} has over {MAX_CELLS} sizes; shorten its lists"
    );

    let has_chats = task.conversation.is_some()
        || (task.rows == RowFormat::Requests && task.generator.is_none());
    let sessions = flags.sessions && has_chats;
    let own_route = Some(task.api).filter(|route| route.of_agents().is_some());
    let api = flags.api.map_or(
        if sessions { Api::Chat } else { task.api.api() },
        Route::api,
    );
    if task.is_ladder() {
        // Each rung is prefilled on top of the one before.
        kinds.sort_by_key(TaskKind::length);
        if api == Api::Chat && flags.lengths.is_empty() {
            kinds.retain(|kind| kind.length() >= Some(SHORTEST_CHAT_RUNG));
        }
    }

    let loads = match task.trace {
        Some(_) => flags.trace_loads()?,
        None => flags.loads()?,
    };
    ensure!(
        !(sessions && matches!(loads[0], Load::Batches(_))),
        "a chat's turns cannot go in one batch; leave out --batch-size or --sessions"
    );
    ensure!(
        api == Api::Chat || !(task.needs_chat() || task.rows != RowFormat::Columns),
        "{label} has messages or tools, or rows that name their own route; leave out --api \
         completions"
    );
    let task = Arc::new(task);
    let mut work = Vec::new();
    for kind in &kinds {
        let label = match kind.rows() {
            Some(rows) if kinds.len() > 1 => format!("{label}@{}", rows.describe()),
            _ => label.clone(),
        };
        for &output_length in &output_lengths {
            work.push(Work {
                label: label.clone(),
                task: Arc::clone(&task),
                kind: kind.clone(),
                backends: choice.backends.clone(),
                template: template.clone(),
                template_file: flags.template.clone(),
                scoring: task.scoring(flags.scorer_revision.unwrap_or_default()),
                api,
                route: flags.api.or(own_route),
                adapters: flags.adapters.clone(),
                output_length,
                max_tokens: output_length
                    .or(flags.max_tokens)
                    .unwrap_or(usual_max_tokens(&task, kind, api)),
                max_tokens_was_given: flags.max_tokens.is_some(),
                sample_count: sample_count(&task, kind, flags, &loads),
                count_was_given: flags.samples.is_some(),
                may_end_early: flags.requests.is_some() || flags.duration.is_some(),
                sessions,
                think_time_s: if sessions || task.trace.is_some() {
                    flags.think_time.unwrap_or(0.0)
                } else {
                    0.0
                },
                loads: loads.clone(),
                limits: flags.limits.into(),
                flags: flags.clone(),
            });
        }
    }
    Ok(work)
}

fn template_of(task: &Task, name: &str, flags: &TaskFlags) -> Result<Option<Template>> {
    if task.template.is_none() && task.messages.is_empty() {
        return Ok(None);
    }
    let Some(path) = &flags.template else {
        return Ok(Some(Template::new(
            &task.messages,
            task.template.as_deref(),
            name,
        )?));
    };
    // As Jinja does, drop the line end that editors add: it would follow the lead-in to an answer.
    let text = text_file::read(path)?;
    Ok(Some(Template::new(
        &task.messages,
        Some(text.strip_suffix('\n').unwrap_or(&text)),
        &path.display().to_string(),
    )?))
}

fn kinds_of(task: &Task, label: &str, flags: &TaskFlags) -> Result<Vec<TaskKind>> {
    let (mut own_data, mut common_data) = (Vec::new(), Vec::new());
    for data in &flags.data {
        match for_one_task(data) {
            Some((name, data)) if task.answers_to(name) || name == label => own_data.push(data),
            Some(_) => {}
            None => common_data.push(data.as_str()),
        }
    }

    if let Some(generator) = &task.generator {
        if !generator.has_size() && own_data.is_empty() {
            return Ok(vec![TaskKind::Short(generator.clone())]);
        }
        let asked = if task.is_random() {
            &flags.input_len
        } else {
            &flags.lengths
        };
        let has_rows = task.data.hub.is_some() || task.data.file.is_some();
        if task.is_random() || (own_data.is_empty() && (!has_rows || !asked.is_empty())) {
            let lengths = if asked.is_empty() {
                &task.lengths
            } else {
                asked
            };
            ensure!(
                !lengths.is_empty(),
                "{label} is generated and needs a length; pass --lengths 4k"
            );
            return Ok(lengths
                .iter()
                .map(|length| TaskKind::Generated(generator.clone(), *length))
                .collect());
        }
    }

    let mut sources = Vec::new();
    for name in if own_data.is_empty() {
        common_data
    } else {
        own_data
    } {
        sources.push(Rows::named(name, task, flags.split.as_ref())?);
    }
    if sources.is_empty() {
        sources.push(Rows::default_of(task, flags.split.as_ref())?);
    }
    let kind_of = |rows| match (&task.conversation, task.trace) {
        (Some(conversation), _) => TaskKind::Chats(rows, conversation.clone()),
        (None, Some(format)) => TaskKind::Trace(rows, format),
        (None, None) => TaskKind::Rows(rows),
    };
    Ok(sources.into_iter().map(kind_of).collect())
}

fn output_lengths(task: &Task, flags: &TaskFlags) -> Vec<Option<u64>> {
    if !task.is_speed_workload() {
        vec![None]
    } else if !flags.output_len.is_empty() {
        flags.output_len.iter().copied().map(Some).collect()
    } else if task.conversation.is_some() || task.trace.is_some() {
        // Each recorded reply gives the length.
        vec![None]
    } else {
        vec![Some(task.max_tokens.unwrap_or(defaults::MAX_TOKENS))]
    }
}

fn usual_max_tokens(task: &Task, kind: &TaskKind, api: Api) -> u64 {
    if let TaskKind::Generated(generator, length) = kind
        && let Some(limit) = generator.output_limit(*length)
    {
        return limit;
    }
    match (api, task.chat_max_tokens) {
        (Api::Chat, Some(limit)) => limit,
        _ => task.max_tokens.unwrap_or(defaults::MAX_TOKENS),
    }
}

fn sample_count(task: &Task, kind: &TaskKind, flags: &TaskFlags, loads: &[Load]) -> Option<u64> {
    if task.trace.is_some() {
        return flags.samples;
    }
    if task.is_speed_workload() {
        return Some(flags.speed_samples(loads));
    }
    match kind.rows() {
        None | Some(Rows::Hub(_)) => {
            Some(flags.samples.or(task.samples).unwrap_or(defaults::SAMPLES))
        }
        Some(Rows::File(_) | Rows::Bundled(_)) => flags.samples,
    }
}
