//! Plans a run: its manifest, its cells and its samples, before anything is sent.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::passes::KINDS;
use super::samples::{MAX_SAMPLES, Making, SampleMaker};
use super::windows;
use crate::config::{ResolvedSuite, Work};
use crate::model::{Cache, Cell, Extent, InputFile, Load, Manifest, Origin, PlannedCell, Workload};
use crate::progress::Progress;
use crate::servers::{CannotServe, Servers};
use crate::store::{NewFolder, Run};
use crate::task::prompt::RowFormat;
use crate::task::scorer::Scoring;
use crate::task::tokenizer::Tokenizer;
use crate::task::{Rows, TaskKind, prompt};
use crate::{process, runtime, seed};

const MAX_REQUESTS: u64 = 10_000_000;

/// Makes every sample in `folder`. Returns the run that is to be, and the tokenizer that sized it.
pub fn plan(
    suite: &ResolvedSuite,
    servers: &Servers,
    baseline: Option<&Run>,
    making: Making,
    folder: &mut NewFolder,
    progress: &Progress,
) -> Result<(Run, Option<Tokenizer>)> {
    let shortened = match windows::smallest(&servers.infos()) {
        Some(window) => suite.within_window(window)?,
        None => None,
    };
    let suite = shortened.as_ref().unwrap_or(suite);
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
        nonce_seed: settings.seed,
        salt_seed: runtime::unix_micros(),
        gate: settings.gate,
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
    let maker = SampleMaker::new(
        settings,
        making,
        tokenizer.as_ref(),
        &manifest.backends,
        progress,
    );
    let mut samples = Vec::new();
    for (index, work) in suite.work.iter().enumerate() {
        let (entries, scoring) = maker.make(
            work,
            index,
            most_samples(suite, work),
            folder,
            &mut manifest.left_out,
        )?;
        manifest
            .workloads
            .push(workload(work, &scoring, settings.row_sampling));
        manifest
            .cells
            .extend(cells(suite, work, index, entries.len() as u64, |load| {
                work.extent_of(load, &entries)
            }));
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

fn workload(work: &Work, scoring: &Scoring, row_sampling: bool) -> Workload {
    let task = &work.task;
    Workload {
        task: work.label.clone(),
        length: work.kind.length(),
        output_length: work.output_length,
        api: work.api,
        stop: if task.is_speed_workload() {
            Vec::new()
        } else {
            task.stop.clone()
        },
        stop_after_reasoning: task.stop_after_reasoning,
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
        row_sampling: row_sampling
            && task.rows == RowFormat::Requests
            && work.kind.rows().is_some(),
        label_free: task.label_free,
        scores_calls: scoring.scores_calls(),
        scoring: json!(scoring),
        metrics: scoring.metrics(),
        rescored: false,
        limits: work.limits,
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
