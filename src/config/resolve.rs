//! Turns flags into the work of a run, refusing what cannot be done before any of it starts.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::flags::{Flags, defaults};
use super::settings::Settings;
use super::switches::TurnedOff;
use super::work::{MAX_CELLS, Work, for_one_task, work_of};
use super::{matrix, stored};
use crate::backend::BackendSpec;
use crate::model::Cache;
use crate::model::Route;
use crate::task::prompt::RowFormat;
use crate::task::{self, Rows, TaskKind};

pub struct ResolvedSuite {
    pub settings: Settings,
    pub backends: Vec<BackendSpec>,
    pub work: Vec<Work>,
    /// The flags as the run folder will hold them.
    pub stored: Value,
    /// These tell of flags that turned out to have no effect.
    pub notes: Vec<String>,
    pub(super) flags: Flags,
}

impl ResolvedSuite {
    pub fn resolve(mut flags: Flags) -> Result<ResolvedSuite> {
        ensure!(
            !flags.task.is_empty() || flags.options.data.is_empty(),
            "no task was given for --data; add --task requests to send its rows as OpenAI \
             requests, or --task NAME (`paribench tasks` lists them)"
        );
        ensure!(
            !flags.task.is_empty(),
            "no task was given; add --task NAME (`paribench tasks` lists them), or a suite"
        );
        let backends = matrix::backends(&flags)?;
        let mut work = all_work(&flags, &backends)?;
        let has_other_side = backends.len() > 1 || flags.baseline.is_some();
        let implies_gate = flags.has_typed_limit && !flags.off.has("gate") && flags.shard.is_none();
        flags.gate |= implies_gate && has_other_side;
        if flags.stop_early {
            check_can_stop_early(&flags, &work)?;
            flags.rounds = Some(1);
            for work in &mut work {
                work.may_end_early = true;
            }
        }

        // What the limits imply is stored too, so that a resumed run or a candidate does the same.
        flags.logprobs |= work.iter().any(|work| work.limits.max_diverged.is_some());
        flags.kl |= work.iter().any(|work| work.limits.checks_kl());
        if work.iter().any(|work| work.limits.checks_speed()) {
            flags.rounds.get_or_insert(defaults::ROUNDS_FOR_SPEED);
            let lacks_lengths = flags.shard.is_some() && flags.baseline.is_none();
            flags.equal_work |= !flags.off.has("equal-work") && !lacks_lengths;
        }
        let mut settings = Settings::of(&flags);
        let has_minimum = work.iter().any(|work| work.limits.min_score.is_some());
        settings.is_recording = implies_gate && has_minimum && !flags.gate;
        settings.gate |= settings.is_recording;
        let has_only_a_minimum =
            has_minimum && !work.iter().any(|work| work.limits.need_a_baseline());
        settings.compares_replies = flags.gate
            && (has_other_side || !has_only_a_minimum)
            && is_greedy(&settings, &backends)
            && !flags.off.has("kl");

        settings.one_pass &= can_go_untimed(&settings, &work);
        flags.rounds = Some(settings.rounds);
        flags.cache = settings.caches.clone();

        let suite = ResolvedSuite {
            stored: stored::to_stored(&flags, &backends)?,
            notes: without_effect(&flags, &work),
            settings,
            backends,
            work,
            flags,
        };
        suite.check_size_and_modes()?;
        suite.check_shards()?;
        suite.check_code_is_allowed()?;
        Ok(suite)
    }

    pub fn is_greedy(&self) -> bool {
        is_greedy(&self.settings, &self.backends)
    }

    fn check_size_and_modes(&self) -> Result<()> {
        let settings = &self.settings;
        let loads: usize = self.work.iter().map(|work| work.loads.len()).sum();
        let cells = loads * self.backends.len().max(1) * settings.caches.len();
        ensure!(
            cells <= MAX_CELLS,
            "this run has {cells} cells, over the limit of {MAX_CELLS}; shorten its lists, or \
             split it"
        );
        ensure!(
            !settings.caches.contains(&Cache::Unknown),
            "the baseline has a cache mode that this paribench lacks; install a newer release"
        );
        if settings.caches.contains(&Cache::Nonce) {
            ensure!(
                settings.caches.len() == 1,
                "--cache nonce changes the prompts, so it cannot be listed with other modes; run \
                 it alone"
            );
            ensure!(
                !settings.token_ids,
                "--cache nonce cannot change token ids; leave out one of the two"
            );
        }
        if settings.row_sampling {
            let has_requests = self
                .work
                .iter()
                .any(|work| work.task.rows == RowFormat::Requests && work.kind.rows().is_some());
            ensure!(
                has_requests,
                "--row-sampling is for rows that are requests; leave it out, or use --task requests"
            );
            ensure!(
                !settings.logprobs && !settings.kl,
                "sampled replies cannot be explained or followed; leave out --row-sampling, or \
                 --logprobs, --kl and their limits"
            );
        }
        ensure!(
            !settings.logprobs || self.is_greedy(),
            "--logprobs and --max-diverged explain greedy answers; leave the temperature at 0, or \
             pass --no-logprobs"
        );
        ensure!(
            !settings.kl || self.is_greedy(),
            "--kl and --max-kl follow greedy answers; leave the temperature at 0, or pass --no-kl"
        );
        Ok(())
    }

    fn check_shards(&self) -> Result<()> {
        let settings = &self.settings;
        let Some(shard) = settings.shard else {
            return Ok(());
        };
        ensure!(
            settings.out.is_some(),
            "shards must share a run folder; add --out RUN"
        );
        ensure!(
            !settings.gate,
            "a shard has only part of the answers; leave out --gate, and gate the merged run"
        );
        ensure!(
            !settings.equal_work || settings.baseline.is_some() || shard.count == 1,
            "a shard does not see all of the first backend's replies, so --equal-work needs a \
             --baseline to take their lengths from"
        );
        let launches = self.backends.iter().any(|backend| backend.launch.is_some());
        ensure!(
            shard.count == 1 || !(settings.profile || launches),
            "every shard would start the server or its profiler; do that once, outside the \
             sharded run"
        );
        let mut loads = self.work.iter().flat_map(|work| &work.loads);
        ensure!(
            loads.any(|load| load.concurrency().is_none_or(|slots| slots >= shard.count)),
            "the concurrency is dealt out among the shards, so some would send nothing; pass \
             --concurrency {} or more",
            shard.count
        );
        Ok(())
    }

    fn check_code_is_allowed(&self) -> Result<()> {
        if self.settings.allow_code {
            return Ok(());
        }
        for work in &self.work {
            // A baseline may come from anyone, and it names the tasks.
            if self.settings.baseline.is_some() && work.scoring.runs_a_command() {
                bail!(
                    "a scorer runs a command, which may have been named by the baseline; pass \
                     --allow-code to agree"
                );
            }
            if work.scoring.executes() {
                bail!(
                    "{} runs the model's code, inside bubblewrap; pass --allow-code to agree",
                    work.label
                );
            }
        }
        Ok(())
    }
}

fn is_greedy(settings: &Settings, backends: &[BackendSpec]) -> bool {
    settings.sampling.is_greedy()
        && !settings.row_sampling
        && !backends.iter().any(BackendSpec::turns_sampling_on)
}

fn check_can_stop_early(flags: &Flags, work: &[Work]) -> Result<()> {
    ensure!(
        flags.gate && flags.baseline.is_some(),
        "--stop-early ends a run once its gate is decided; add --baseline RUN and --gate"
    );
    ensure!(
        work.iter().all(|work| !work.limits.checks_speed()) && !flags.equal_work,
        "--max-slowdown, --min-speedup and --equal-work need whole rounds; leave those out, or \
         --stop-early"
    );
    ensure!(
        work.iter()
            .all(|work| !work.sessions && work.task.trace.is_none()),
        "--sessions and traces need whole rounds; leave those out, or --stop-early"
    );
    Ok(())
}

fn all_work(flags: &Flags, backends: &[BackendSpec]) -> Result<Vec<Work>> {
    let (mut work, mut changes_made) = (Vec::new(), Vec::new());
    for choice in &flags.task {
        for name in &choice.backends {
            let is_known = backends.iter().any(|backend| backend.name == *name);
            ensure!(
                is_known,
                "task {} names the backend `{name}`, which the run lacks",
                choice.name
            );
        }
        let own_flags = flags
            .options
            .overridden_by(&choice.options, &TurnedOff::default())?;
        let (task, changes) = task::load(&choice.name, &own_flags.set)?;
        changes_made.extend(changes);
        // These flags are meant for the other tasks.
        let is_for_others = own_flags.api == Some(Route::Completions)
            || flags
                .options
                .data
                .iter()
                .any(|data| for_one_task(data).is_none())
            || own_flags.template.is_some();
        if task.optional && flags.task.len() > 1 && is_for_others {
            continue;
        }
        work.extend(work_of(choice, task, &own_flags)?);
    }

    for change in &flags.options.set {
        ensure!(
            changes_made.contains(change),
            "--set {change} fits none of the tasks; `paribench tasks NAME` shows a task's keys"
        );
    }
    for (name, data) in flags
        .options
        .data
        .iter()
        .filter_map(|data| for_one_task(data))
    {
        let is_known =
            work.iter().any(|work| work.answers_to(name)) || task::task_text(name).is_some();
        ensure!(
            is_known,
            "--data {name}={data}: `{name}` is not a task of this run; check its name"
        );
    }
    Ok(work)
}

fn without_effect(flags: &Flags, work: &[Work]) -> Vec<String> {
    let options = &flags.options;
    let none = |uses_it: fn(&Work) -> bool| !work.iter().any(uses_it);
    let mut notes = Vec::new();
    let mut note = |why: &str| notes.push(format!("{why}; it has no effect here"));

    let mut named = options.data.iter().filter_map(|data| for_one_task(data));
    if named.any(|(task, _)| !work.iter().any(|work| work.answers_to(task))) {
        note("a --data TASK=... is for a task that this run lacks");
    }
    if !options.lengths.is_empty()
        && none(|work| work.kind.length().is_some() && !work.task.is_random())
    {
        note("--lengths sizes generated tasks, such as passkey");
    }
    if !options.input_len.is_empty() && none(|work| work.task.is_random()) {
        note("--input-len sizes random and shared-prefix");
    }
    if !options.output_len.is_empty() && none(|work| work.task.is_speed_workload()) {
        note("--output-len is for speed workloads; scored tasks take --max-tokens");
    }
    if options.max_tokens.is_some()
        && none(|work| {
            work.output_length.is_none()
                && !matches!(work.kind, TaskKind::Chats(..) | TaskKind::Trace(..))
        })
    {
        note("--max-tokens is for scored tasks; speed workloads take --output-len");
    }
    if !options.data.is_empty() && none(|work| work.kind.rows().is_some()) {
        note("--data is for tasks that read rows, and these are all generated");
    }
    if options.split.is_some()
        && none(|work| matches!(work.kind.rows(), Some(Rows::Hub(data)) if data.split.is_some()))
    {
        note("--split chooses among a hub data set's files");
    }
    if options.template.is_some() && none(|work| work.template.is_some()) {
        note("--template is for tasks that have one");
    }
    if options.sessions && none(|work| work.sessions || work.task.trace.is_some()) {
        note("--sessions is for tasks whose rows are chats: sharegpt, ultrachat and requests");
    }
    if options.think_time.is_some() && none(|work| work.sessions || work.task.trace.is_some()) {
        note("--think-time needs --sessions, or a trace");
    }
    if !options.speedup.is_empty() && none(|work| work.task.trace.is_some()) {
        note("--speedup is for --task trace");
    }
    if flags.profile_dir.is_some() && !flags.profile {
        note("--profile-dir needs --profile");
    }
    notes
}

/// Whether the KL pass can stand in for the timed one. Whatever asks about speed rules that out.
fn can_go_untimed(settings: &Settings, work: &[Work]) -> bool {
    let asks_about_speed = settings.rounds > 1
        || settings.equal_work
        || settings.goodput.is_some()
        || work.iter().any(|work| work.limits.checks_speed());
    // Shards deal out walks and timed requests differently, and only timed requests take a nonce.
    let needs_timed_requests = settings.shard.is_some_and(|shard| shard.count > 1)
        || settings.caches.contains(&Cache::Nonce);
    settings.kl && !asks_about_speed && !needs_timed_requests
}
