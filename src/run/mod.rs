//! The order of work: prepare, launch, execute, score.

mod barrier;
mod bodies;
pub mod order;
mod pass;
pub mod prepare;
pub mod scoring;
pub mod session;
mod setups;
mod windows;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub use scoring::rescore;

use self::session::Session;
use crate::analysis::{self, Summary};
use crate::config::{Settings, Suite};
use crate::model::{Origin, Run};
use crate::progress::Progress;
use crate::report::{Format, Measured, Report};
use crate::servers::Servers;
use crate::store::{self, NewFolder, Writer};
use crate::{runtime, secret};

/// A run whose folder is written, however far it got.
pub struct Outcome {
    pub run: Run,
    pub summary: Summary,
    /// What stopped it early, other than an interrupt.
    pub trouble: Option<anyhow::Error>,
}

/// An error means that nothing was measured, and leaves no folder.
pub fn run(suite: &Suite, baseline: Option<&Run>, command: Option<String>, progress: &Progress) -> Result<Outcome> {
    let settings = &suite.settings;
    ensure!(!suite.backends.is_empty(), "no backend was given; add --backend NAME=URL, or try `paribench demo`");
    let mut servers = Servers::new(&suite.backends, settings, progress);
    servers.probe_running()?;
    let shared_folder = settings.out.clone().unwrap_or_else(new_folder_name);
    let folder = settings
        .shard
        .map_or_else(|| shared_folder.clone(), |shard| shared_folder.join(format!("shard-{}", shard.index)));
    let mut folder = NewFolder::create(&folder)?;
    let barrier = barrier::Barrier::join(&shared_folder, settings)?;
    servers.start_first(folder.path())?;

    let mut prepared = prepare::prepare(suite, &servers, &mut folder, progress)?;
    prepared.manifest.command = command;
    let plan = Run::new("this run".into(), prepared.manifest, prepared.samples);
    servers.running().try_for_each(|backend| windows::check(&plan, backend.info()))?;
    servers.not_yet_started().try_for_each(|info| windows::check(&plan, &info))?;
    baseline.map_or(Ok(()), |baseline| analysis::check_prompts_pair(baseline, &plan))?;
    if settings.gate {
        analysis::check_gate_has_work(&plan, baseline)?;
        analysis::too_few_to_pass(&plan, baseline).into_iter().for_each(|warning| progress.note(warning));
    }
    reserve_connections(&plan)?;
    barrier.iter().try_for_each(|barrier| barrier.wait("ready"))?;
    let writer = folder.finish(plan.manifest, plan.samples)?;
    let session =
        Session { writer, servers, settings, tokenizer: prepared.tokenizer, barrier, retry_failed: false, progress };
    Ok(session.work())
}

/// Prepares the samples into `folder` and sends nothing. Servers are probed if they are up, but never launched.
pub fn dry_run(suite: &Suite, folder: &Path, progress: &Progress) -> Result<Run> {
    let mut servers = Servers::new(&suite.backends, &suite.settings, progress);
    servers.probe_running()?;
    let mut folder = NewFolder::create(folder)?;
    let prepared = prepare::prepare(suite, &servers, &mut folder, progress)?;
    let run = folder.finish(prepared.manifest, prepared.samples)?.close();
    servers.running().try_for_each(|backend| windows::check(&run, backend.info()))?;
    Ok(run)
}

/// `settings` over those of the baseline that they name, and that baseline.
pub fn with_baseline(settings: Settings) -> Result<(Settings, Option<Run>)> {
    let Some(path) = &settings.baseline else { return Ok((settings, None)) };
    let baseline = store::open(path)?;
    if baseline.manifest.origin == Origin::Imported {
        return Ok((settings, Some(baseline)));
    }
    let stored = stored_settings(&baseline)?;
    let task =
        stored.task.into_iter().map(|choice| crate::config::TaskChoice { backends: Vec::new(), ..choice }).collect();
    // Only what shapes the work is taken: a baseline may come from anyone.
    let work = Settings {
        task,
        options: stored.options,
        seed: stored.seed,
        tokenizer: stored.tokenizer,
        truncate: stored.truncate,
        skip_bad_rows: stored.skip_bad_rows,
        rounds: stored.rounds,
        warmup: stored.warmup,
        cache: stored.cache,
        stagger: stored.stagger,
        goodput: stored.goodput,
        temperature: stored.temperature,
        top_p: stored.top_p,
        extra_body: stored.extra_body,
        token_ids: stored.token_ids,
        logprobs: baseline.manifest.logprobs,
        ..Settings::default()
    };
    ensure!(
        settings.extra_body.is_some() || !secret::is_withheld(&work.extra_body),
        "a field of the baseline's --extra-body looked like a credential, and is not stored; give --extra-body again"
    );
    Ok((work.under(&settings)?, Some(baseline)))
}

pub fn stored_settings(run: &Run) -> Result<Settings> {
    serde_json::from_value(run.manifest.suite.clone())
        .with_context(|| format!("cannot read the suite in {}/run.json", run.name))
}

pub fn new_folder_name() -> PathBuf {
    let time = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S");
    let name = |attempt: u32| {
        Path::new("reports").join(if attempt == 1 { format!("run-{time}") } else { format!("run-{time}-{attempt}") })
    };
    (1..).map(name).find(|path| !path.exists()).unwrap_or_default()
}

pub fn reserve_connections(run: &Run) -> Result<()> {
    // How many are open under a rate with no cap is up to the server, so that cannot be refused beforehand.
    let certain = run.manifest.cells.iter().filter(|planned| planned.cell.load.rate.is_none()).map(|planned| {
        let slots = run.shard().slots(&planned.cell.load).map_or(u64::MAX, |slots| slots as u64);
        slots.min(planned.requests.unwrap_or(u64::MAX))
    });
    crate::process::reserve_open_files(certain.max().unwrap_or(1))
}

/// Writes the files that are derived from the records, and lets go of the folder.
pub fn conclude(writer: Writer, trouble: Option<anyhow::Error>) -> Outcome {
    let summary = analysis::summarize(&writer.run);
    let derive = || -> Result<()> {
        store::replace_file(&writer.folder().join("summary.json"), store::pretty_json(&summary)?.as_bytes())?;
        let page = Report::of_run(Measured { run: &writer.run, summary: &summary })?.render(Format::Html)?;
        store::replace_file(&writer.folder().join("report.html"), page.as_bytes())
    };
    let trouble = trouble.filter(|_| !runtime::interrupted()).or(derive().err());
    Outcome { run: writer.close(), summary, trouble }
}
