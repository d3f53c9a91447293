//! Plans a run: its manifest, its cells and its samples, before anything is sent.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::doubling::{MOST_DOUBLINGS, Source, more_samples};
use super::freshness;
use super::samples::{MAX_SAMPLES, Made, Making, SampleMaker};
use crate::backend::{self, Request};
use crate::config::Settings;
use crate::config::{ResolvedSuite, Work};
use crate::model::{BackendInfo, ChatInput, Freshness, Message, Pass, Prompt, SampleEntry};
use crate::model::{Cache, Cell, Extent, InputFile, Load, Manifest, Origin, PlannedCell, Workload};
use crate::progress::Progress;
use crate::run::passes::KINDS;
use crate::run::windows;
use crate::servers::{CannotServe, Servers};
use crate::stats::KL_LOOKS;
use crate::store::{NewFolder, Run};
use crate::task::prompt::RowFormat;
use crate::task::tokenizer::Tokenizer;
use crate::task::{Rows, TaskKind, prompt};
use crate::{process, runtime, seed};

const MAX_REQUESTS: u64 = 10_000_000;

/// The suite as far as its servers can be sent it, if that is not all of it.
pub fn fitted(
    suite: &ResolvedSuite,
    servers: &Servers,
    baseline: Option<&Run>,
    making: Making,
) -> Result<Option<ResolvedSuite>> {
    let mut fitted = None;
    let optional = suite.work.iter().find(|work| work.task.optional);
    if let Some(work) = optional.filter(|_| suite.work.iter().any(|work| !work.task.optional)) {
        let is_of_use = match baseline {
            Some(baseline) => baseline.cells().any(|cell| cell.cell().task == work.label),
            None => making == Making::EnoughForADryRun || takes_chats(servers, &suite.settings)?,
        };
        if !is_of_use {
            let shorter = fitted.insert(suite.without_optional_tasks()?);
            shorter.notes.push(format!(
                "{} is left out, since chats cannot be sent to both sides",
                work.label
            ));
        }
    }
    let Some(window) = windows::smallest(&servers.infos()) else {
        return Ok(fitted);
    };
    Ok(fitted
        .as_ref()
        .unwrap_or(suite)
        .within_window(window)?
        .or(fitted))
}

/// Only the first backend is asked, since a candidate that refuses a chat is at fault.
fn takes_chats(servers: &Servers, settings: &Settings) -> Result<bool> {
    let has_route = |info: &BackendInfo| backend::capabilities(info).chat == ChatInput::Messages;
    if settings.token_ids || !servers.infos().iter().all(has_route) {
        return Ok(false);
    }
    let Some(first) = servers.running().into_iter().next() else {
        return Ok(false);
    };
    let mut messages = vec![Message::new("system", "Be brief.")];
    messages.push(Message::new("user", "Warming up"));
    let response = first.try_out(
        &Request::greedy(&Prompt::chat(messages), 1),
        settings.timeouts,
    )?;
    // Any other failure may pass, and must not take the chats out of this run and its later gates.
    Ok(!response.failure.is_some_and(|failure| failure.is_refusal()))
}

/// Makes every sample in `folder`. Returns the run that is to be, and the tokenizer that sized it.
pub fn plan(
    suite: &ResolvedSuite,
    servers: &Servers,
    baseline: Option<&Run>,
    making: Making,
    folder: &mut NewFolder,
    progress: &Progress,
) -> Result<(Run, Option<Tokenizer>)> {
    let settings = &suite.settings;
    check_size(suite)?;
    for note in &suite.notes {
        progress.note(note);
    }
    let mut tokenizer = servers.find_tokenizer()?;
    if let Some(tokenizer) = &mut tokenizer
        && settings.caches.contains(&Cache::Nonce)
    {
        tokenizer.prefix = Some(prompt::nonce(0, "any"));
    }

    let mut manifest = Manifest {
        suite: suite.stored.clone(),
        labels: settings.labels.clone(),

        seed: settings.seed,
        rounds: settings.rounds,
        interleaved: can_interleave(suite),
        greedy: suite.is_greedy(),
        temperature: settings.sampling.temperature,
        token_ids: settings.token_ids,
        stagger_s: settings.stagger.as_secs_f64(),

        salt_seed: runtime::unix_micros(),
        gate: settings.gate,
        is_recording: settings.is_recording,
        stop_early: settings.stop_early,

        goodput: settings.goodput,
        shard: settings.shard,
        tokenizer: tokenizer
            .as_ref()
            .map(|tokenizer| tokenizer.description.clone()),
        inputs: inputs(&suite.work)?,
        backends: servers.infos(),
        ..Manifest::new(Origin::Measured)
    };
    for backend in &suite.backends {
        if let Some(launch) = &backend.launch {
            manifest
                .launch_commands
                .insert(backend.name.clone(), launch.shown());
            manifest
                .launch_options
                .insert(backend.name.clone(), launch.shown_options());
        }
    }
    manifest
        .launch_options
        .retain(|_, options| !options.is_empty());
    folder.keep_as_private_as(manifest.inputs.iter().map(|input| input.path.as_path()))?;
    freshness::choose_nonces(
        &mut manifest,
        settings,
        &suite.work,
        baseline,
        folder.path(),
    );
    let maker = SampleMaker::new(
        settings,
        making,
        tokenizer.as_ref(),
        &manifest.backends,
        progress,
    );
    let mut samples = Vec::new();
    for (index, work) in suite.work.iter().enumerate() {
        let store = &mut |sample| folder.add_sample(sample);
        let made = maker.make(
            work,
            index,
            most_samples(suite, work),
            store,
            &mut manifest.left_out,
        )?;
        let mut workload = workload(work, &made, settings);
        let mut entries = made.entries;
        workload.freshness = match made.has_media {
            true if work.kind.rows().is_none() => Freshness::Retouched,
            true => Freshness::Pictures,
            false => freshness::of(work, &entries, settings, &manifest, baseline),
        };
        let first_count = entries.len() as u64;
        let theirs = baseline.and_then(|run| {
            run.cells().find(|cell| {
                (&cell.cell().task, cell.cell().length) == (&work.label, work.kind.length())
            })
        });
        if let Some(theirs) = theirs.filter(|_| work.may_grow() && making == Making::Everything) {
            let source = Source {
                work,
                settings,
                tokenizer: tokenizer.as_ref(),
                progress,
            };
            workload.doublings = theirs.workload().doublings.min(MOST_DOUBLINGS);
            for _ in 0..workload.doublings {
                entries.extend(more_samples(&source, &manifest, &entries, store)?);
            }
        }
        let mut cells = cells(suite, work, index, entries.len() as u64, |load| {
            work.extent_of(load, &entries)
        });
        workload.may_double &=
            baseline.is_none() && cells.iter().all(|own| own.requests == Some(own.samples));
        let in_all_cells = cells
            .iter()
            .map(|own| own.samples)
            .fold(first_count, u64::min);
        // KL that was not asked for, or that is shown and not judged, needs only a few samples.
        let is_only_shown = settings.kl && !work.limits.expects_same_model() && !settings.one_pass;
        if is_only_shown || (!settings.kl && settings.traces_replies(work.limits)) {
            let most = match baseline {
                Some(_) => theirs
                    .filter(|cell| cell.has(Pass::KL))
                    .map_or(0, |cell| cell.planned().walks_due()),
                None => u64::MAX,
            };
            workload.drawn_for_kl = drawn_for_kl(&entries[..in_all_cells as usize], most);
            let first = if settings.stop_early {
                u64::MAX
            } else {
                KL_LOOKS[0]
            };
            for planned in &mut cells {
                planned.walked =
                    Some(first.min(workload.drawn_for_kl.len() as u64)).filter(|count| *count > 0);
            }
        }
        manifest.workloads.push(workload);
        manifest.cells.extend(cells);
        samples.push(entries);
    }
    check_cells(&manifest.cells, manifest.rounds)?;
    for planned in &mut manifest.cells {
        for kind in KINDS {
            let has_no_partner =
                kind.is_only_compared && baseline.is_some_and(|run| !run.manifest.has(kind.pass));
            if !has_no_partner
                && (kind.is_planned)(settings, &manifest.workloads[planned.workload], planned)
            {
                planned.passes.push(kind.pass);
            }
        }
        planned.thinks = samples[planned.workload]
            .iter()
            .any(|sample| sample.opens_reasoning);
        planned.has_new_replies = planned.passes.contains(&Pass::REPLIES);
    }

    let run = Run::planned(folder.path(), manifest, samples);
    for info in &run.manifest.backends {
        if let Err(error) = windows::check(&run, info) {
            anyhow::bail!(CannotServe(format!("{error:#}")));
        }
    }
    Ok((run, tokenizer))
}

/// Launched servers that are not started afresh for each round must do all their rounds in one go.
fn can_interleave(suite: &ResolvedSuite) -> bool {
    let launches: Vec<_> = suite
        .backends
        .iter()
        .filter_map(|backend| backend.launch.as_ref())
        .collect();
    launches.len() < 2 || launches.iter().all(|launch| launch.restart != Some(false))
}

/// The longest prompt, and then others in an order that depends on the prompts alone.
fn drawn_for_kl(samples: &[SampleEntry], most: u64) -> Vec<u32> {
    let key = |index: &u32| samples[*index as usize].prompt_hash;
    let mut order = Vec::from_iter(0..samples.len() as u32);
    order.sort_by_key(key);
    let longest =
        (0..order.len()).max_by_key(|place| samples[order[*place] as usize].prompt_tokens);
    if let Some(place) = longest {
        order[..=place].rotate_right(1);
    }
    order.truncate(most.min(KL_LOOKS[KL_LOOKS.len() - 1]) as usize);
    order
}

fn workload(work: &Work, made: &Made, settings: &Settings) -> Workload {
    let (task, scoring) = (&work.task, &made.scoring);
    let times_nothing = settings.rounds == 1 && !work.limits.checks_speed();
    Workload {
        task: work.label.clone(),
        length: work.kind.length(),
        output_length: work.output_length,
        api: work.api,
        route: work
            .route
            .filter(|route| route.of_agents().is_some() || work.task.rows == RowFormat::Requests),
        stop: if task.is_speed_workload() {
            Vec::new()
        } else {
            task.stop.clone()
        },
        gives_room: !task.is_speed_workload() && !work.max_tokens_was_given,
        keep_tokens: task.keep_tokens.clone(),
        forced: task.is_speed_workload(),
        shares_prefix: work.shares_prefix(),
        ladder: task.is_ladder(),
        sessions: work.sessions,
        think_time_s: work.think_time_s,
        data: work.kind.rows().map_or("generated".into(), Rows::describe),
        version: task.version.unwrap_or(1),
        template_hash: work.template.as_ref().map(|template| template.hash.clone()),
        whole_messages: task.has_whole_messages(),
        row_sampling: settings.row_sampling
            && task.rows == RowFormat::Requests
            && work.kind.rows().is_some(),
        label_free: task.label_free,
        scores_calls: scoring.scores_calls(),
        scoring: json!(scoring),
        metrics: scoring.metrics(),
        is_draw: made.is_draw,
        may_double: settings.gate && times_nothing && work.may_grow(),
        is_private: work.is_private(),
        limits: work.limits,
        ..Workload::default()
    }
}

fn cells(
    suite: &ResolvedSuite,
    work: &Work,
    workload: usize,
    samples: u64,
    extent: impl Fn(&Load) -> Extent,
) -> Vec<PlannedCell> {
    let mut names: Vec<String> = suite
        .backends
        .iter()
        .map(|backend| backend.name.clone())
        .collect();
    if !work.backends.is_empty() {
        names.retain(|name| work.backends.contains(name));
    }
    // A dry run needs no backend.
    if suite.backends.is_empty() {
        names.push("any".into());
    }

    let mut cells = Vec::new();
    for &load in &work.loads {
        let (samples, requests, duration_s) = match extent(&load) {
            Extent::Requests(count) => (samples.min(count), Some(count), None),
            Extent::Seconds(seconds) => (samples, None, Some(seconds)),
            Extent::Unplanned => (samples, None, None),
        };
        for &cache in &suite.settings.caches {
            for name in &names {
                let cell = Cell {
                    task: work.label.clone(),
                    length: work.kind.length(),
                    output_length: work.output_length,
                    backend: name.clone(),
                    load,
                    cache,
                };
                cells.push(PlannedCell {
                    cell,
                    workload,
                    samples,
                    requests,
                    duration_s,
                    ..PlannedCell::default()
                });
            }
        }
    }
    cells
}

/// Refuses a run that is too large before its prompts are made, as far as its size is known.
fn check_size(suite: &ResolvedSuite) -> Result<()> {
    let mut planned = Vec::new();
    for work in &suite.work {
        // A data set may have fewer rows than were asked for, unless they are repeated.
        let samples = match &work.kind {
            TaskKind::Generated(..) | TaskKind::Short(_) => work.sample_count.unwrap_or(1),
            TaskKind::Rows(_) | TaskKind::Chats(..) | TaskKind::Trace(..) => 1,
        };
        planned.extend(cells(suite, work, 0, samples, |load| {
            work.extent(load, samples)
        }));
    }
    check_cells(&planned, suite.settings.rounds)
}

/// How many rows a piece of work may have before it alone is over the limit on requests.
fn most_samples(suite: &ResolvedSuite, work: &Work) -> u64 {
    let mut sending_all = cells(suite, work, 0, MAX_SAMPLES, |load| {
        work.extent(load, MAX_SAMPLES)
    });
    sending_all.retain(|planned| planned.requests >= Some(MAX_SAMPLES));
    let times = sending_all.len() as u64 * u64::from(suite.settings.rounds);
    MAX_SAMPLES.min(MAX_REQUESTS / times.max(1))
}

fn check_cells(cells: &[PlannedCell], rounds: u32) -> Result<()> {
    let (mut seen, mut requests) = (HashSet::new(), 0u64);
    for PlannedCell {
        cell,
        requests: a_round,
        ..
    } in cells
    {
        ensure!(
            seen.insert(cell),
            "{cell} is asked for twice; remove one, or give the task a `label` in a suite"
        );
        requests = requests.saturating_add(a_round.unwrap_or(0).saturating_mul(rounds.into()));
    }
    ensure!(
        requests <= MAX_REQUESTS,
        "this run has {requests} requests, over the limit of {MAX_REQUESTS}; split it"
    );
    Ok(())
}

fn inputs(all_work: &[Work]) -> Result<Vec<InputFile>> {
    let mut paths = BTreeSet::new();
    for work in all_work {
        paths.extend(&work.task.file);
        paths.extend(&work.template_file);
        if let Some(Rows::File(path)) = work.kind.rows() {
            paths.insert(path);
        }
    }
    let mut inputs = Vec::new();
    for path in paths {
        let hash =
            seed::hash_file(path).with_context(|| format!("cannot read {}", path.display()))?;
        inputs.push(InputFile {
            path: std::path::absolute(path)?,
            hash,
        });
    }
    Ok(inputs)
}

/// Makes sure that this process may open as many connections as the run's heaviest load needs.
pub fn reserve_connections(run: &Run) -> Result<()> {
    let mut most = 1;
    for planned in &run.manifest.cells {
        // How many are open under a rate is up to the server, so that cannot be refused beforehand.
        if !planned.cell.load.is_scheduled() {
            let slots = run
                .shard()
                .slots(&planned.cell.load)
                .map_or(u64::MAX, |slots| slots as u64);
            most = most.max(slots.min(planned.requests.unwrap_or(u64::MAX)));
        }
    }
    process::reserve_open_files(most)
}
