//! A run that sends everything that its suite plans.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::baseline::{check_same_model, from_store, keep_copy};
use super::early;
use super::outcome::{Afterwards, Outcome, finish};
use super::settle::settle;
use crate::backend::NotReady;
use crate::config::{Flags, ResolvedSuite, Settings};
use crate::model::{Origin, Pass};
use crate::progress::Progress;
use crate::run::{Barrier, Failed, Making, Session};
use crate::servers::{CannotServe, Servers};
use crate::store::{NewFolder, Run};
use crate::{analysis, config, report, run, secret, store};

/// An error means that nothing was measured, and leaves no folder.
pub fn run(
    suite: &ResolvedSuite,
    baseline: Option<&Run>,
    command: Option<String>,
    progress: &Progress,
) -> Result<Outcome> {
    let mut servers = Servers::new(&suite.settings, progress);
    let mut session = open(suite, &mut servers, baseline, command, progress)?;
    let sent =
        send_all(&mut session, Failed::Keep).and_then(|()| settle(&mut session, &suite.work));
    finish(session, sent, Afterwards::StopServers)
}

pub(super) fn send_all(session: &mut Session, failed: Failed) -> Result<()> {
    if session.run().manifest.stop_early {
        return early::send_until_decided(session, failed);
    }
    for step in session.steps() {
        session.send(step, failed)?;
    }
    Ok(())
}

/// Plans a new run, and makes its folder once nothing speaks against it.
pub(super) fn open<'a>(
    suite: &'a ResolvedSuite,
    servers: &'a mut Servers,
    baseline: Option<&'a Run>,
    command: Option<String>,
    progress: &'a Progress,
) -> Result<Session<'a>> {
    let settings = &suite.settings;
    ensure!(
        !suite.backends.is_empty(),
        "no backend was given; add --backend NAME=URL, or try `paribench demo`"
    );
    if let Some(baseline) = baseline.filter(|_| settings.gate) {
        analysis::check_baseline_is_whole(baseline)?;
    }
    match servers.connect(&suite.backends) {
        Err(error) if error.is::<NotReady>() => bail!(CannotServe(format!("{error:#}"))),
        connected => connected?,
    }
    let shared_folder = settings.out.clone().unwrap_or_else(new_folder_name);
    let mut folder = match settings.shard {
        Some(shard) => NewFolder::create(&shared_folder.join(format!("shard-{}", shard.index)))?,
        None => NewFolder::create(&shared_folder)?,
    };
    let barrier = Barrier::join(&shared_folder, settings)?;
    if let Err(error) = servers.start_first(folder.path()) {
        bail!(CannotServe(match folder.keep_logs() {
            Some(logs) => format!("{error:#}\nThe whole log is in {}.", logs.display()),
            None => format!("{error:#}"),
        }));
    }
    if let Some(baseline) =
        baseline.filter(|own| own.folder.parent() == settings.baseline.as_deref())
    {
        check_same_model(baseline, &servers.infos())?;
    }
    let fitted = run::fitted(suite, servers, baseline, Making::Everything)?;
    let (mut planned, tokenizer) = run::plan(
        fitted.as_ref().unwrap_or(suite),
        servers,
        baseline,
        Making::Everything,
        &mut folder,
        progress,
    )?;
    planned.manifest.command = command;

    if let Some(baseline) = baseline {
        analysis::check_prompts_pair(baseline, &planned)?;
    }
    if settings.gate && !settings.is_recording {
        analysis::check_two_sides(baseline, &planned)?;
        analysis::check_gate_has_work(&planned, baseline)?;
        for hopeless in analysis::hopeless_checks(&planned, baseline) {
            progress.note(report::hopeless_text(&hopeless));
        }
    }
    run::reserve_connections(&planned)?;
    if let Some(barrier) = &barrier {
        barrier.wait("ready")?;
    }
    // Until the copy is whole, the run must not pass for one without a baseline.
    planned.manifest.baseline = baseline
        .map(|own| std::path::absolute(&own.folder))
        .transpose()?;
    let mut writer = folder.finish(planned)?;
    if let Some(baseline) = baseline {
        keep_copy(&mut writer, baseline, settings.allow_code)?;
    }
    // Only the copy has a sealed baseline's replies.
    let baseline = writer.run().baseline()?;
    Ok(Session::open(
        writer, baseline, servers, settings, tokenizer, barrier, progress,
    ))
}

/// Prepares enough of the samples into `folder` and sends nothing. Servers are probed if they are
/// up, but never launched.
pub fn dry_run(
    suite: &ResolvedSuite,
    baseline: Option<&Run>,
    folder: &Path,
    progress: &Progress,
) -> Result<Run> {
    // Equal work would have a field tried out.
    let settings = Settings {
        equal_work: false,
        ..suite.settings.clone()
    };
    let mut servers = Servers::new(&settings, progress);
    servers.connect(&suite.backends)?;
    let mut folder = NewFolder::create(folder)?;
    let fitted = run::fitted(suite, &servers, baseline, Making::EnoughForADryRun)?;
    let (planned, _) = run::plan(
        fitted.as_ref().unwrap_or(suite),
        &servers,
        baseline,
        Making::EnoughForADryRun,
        &mut folder,
        progress,
    )?;
    Ok(folder.finish(planned)?.close().0)
}

/// Lays `flags` over those of the baseline that they name, and returns that baseline too.
pub fn with_baseline(mut flags: Flags, progress: &Progress) -> Result<(Flags, Option<Run>)> {
    let Some(path) = &flags.baseline else {
        return Ok((flags, None));
    };
    let baseline = if store::is_store(path) {
        let (baseline, which) = from_store(path)?;
        progress.note(format!("the baseline is that of {which}"));
        flags.label.push(format!("baseline={which}"));
        baseline
    } else {
        Run::open(path)?
    };
    if baseline.manifest.origin == Origin::Imported {
        return Ok((flags, Some(baseline)));
    }
    let stored = config::stored_flags(&baseline)?;
    let has_logprobs = stored.logprobs && baseline.manifest.has(Pass::LOGPROBS);
    let mut work = stored.work_only();
    work.logprobs = has_logprobs;
    ensure!(
        !secret::is_withheld(&work.options.set) || !flags.options.set.is_empty(),
        "a --set of the baseline held a credential, and is not stored; give --set again"
    );
    work.options
        .set
        .retain(|change| !secret::is_withheld(change));
    ensure!(
        flags.extra_body.is_some() || !secret::is_withheld(&work.extra_body),
        "a field of the baseline's --extra-body looked like a credential, and is not stored; give \
         --extra-body again"
    );
    Ok((work.overridden_by(&flags)?, Some(baseline)))
}

pub fn new_folder_name() -> PathBuf {
    let time = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S");
    let mut path = Path::new("reports").join(format!("run-{time}"));
    let mut attempt = 1;
    while path.exists() {
        attempt += 1;
        path.set_file_name(format!("run-{time}-{attempt}"));
    }
    path
}
