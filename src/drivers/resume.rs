//! Goes on with a run, on the same files and the same servers.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::backends::{backends, check_same_spec};
use super::baseline::keep_copy;
use super::fixed::send_all;
use super::outcome::{Afterwards, Outcome, finish};
use super::settle::{lacks_walks, settle};
use crate::config::{Flags, Settings};
use crate::model::{Origin, Pass};
use crate::progress::Progress;
use crate::run::{Due, Failed, Session};
use crate::servers::{Servers, check_same_server};
use crate::store::{Prompts, Run, Writer};
use crate::{config, run, runtime, seed};

/// Which backends must be up.
#[derive(Clone, Copy, PartialEq)]
enum Needed {
    Unfinished,
    All,
}

/// `flags` may give backends again: those that have moved, and those whose settings were too secret
/// to store.
pub fn resume(
    folder: &Path,
    failed: Failed,
    suite_file: Option<&str>,
    flags: &Flags,
    progress: &Progress,
) -> Result<Outcome> {
    let go_on = |needed, failed| go_on(folder, needed, failed, suite_file, flags, progress);
    let outcome = go_on(Needed::Unfinished, failed)?;
    if outcome.trouble.is_some() || runtime::interrupted() || !lacks_walks(&outcome.findings) {
        return Ok(outcome);
    }
    progress.note("KL is undecided, so every backend is asked for more samples");
    go_on(Needed::All, Failed::Keep).or_else(|error| {
        progress.note(format!(
            "no more samples were drawn, and another resume can draw them: {error:#}"
        ));
        Ok(outcome)
    })
}

fn go_on(
    folder: &Path,
    needed: Needed,
    failed: Failed,
    suite_file: Option<&str>,
    flags: &Flags,
    progress: &Progress,
) -> Result<Outcome> {
    let mut writer = Writer::reopen(folder)?;
    let run = writer.run();
    check_can_go_on(run)?;
    Prompts::open(&run.folder)?.verify(run.samples.iter().flatten())?;
    run::recall_commands(run);
    let stored = config::stored_flags(run)?;
    let settings = Settings::of(&stored);
    run::check_code_is_allowed(run, flags.allow_code)?;

    let baseline = baseline_to_go_on_with(run)?;
    let mut unfinished = HashSet::new();
    for step in run::steps(&run.manifest, false) {
        if Due::whole(step, baseline.as_ref(), &settings, failed).has_unsent(run)? {
            unfinished.insert(&run.cell(step.cell).cell().backend);
        }
    }

    let mut specs = backends(&stored, suite_file, flags)?;
    specs.retain(|spec| needed == Needed::All || unfinished.contains(&spec.name));
    for spec in &specs {
        check_same_spec(&stored, spec)?;
    }

    let mut servers = Servers::new(&settings, progress);
    servers.connect(&specs)?;
    for backend in servers.running() {
        if let Some(before) = run.manifest.backend(backend.name()) {
            check_same_server(before, backend.info())?;
        }
    }
    run::reserve_connections(run)?;
    let mut tokenizer = None;
    if specs.is_empty() {
        progress.note("every planned request has been sent");
    } else {
        // Only estimates of token counts depend on it now.
        tokenizer = servers.find_tokenizer().unwrap_or_default();
    }

    if let Some(baseline) = &baseline
        && !run.has_baseline_copy()
    {
        keep_copy(&mut writer, baseline, flags.allow_code)?;
    }
    let baseline = writer.run().baseline()?;
    let mut session = Session::open(
        writer,
        baseline,
        &mut servers,
        &settings,
        tokenizer,
        None,
        progress,
    );
    let mut sent = send_all(&mut session, failed);
    // More walks would be needed of every backend.
    if sent.is_ok() && specs.len() == session.run().manifest.backends.len() {
        sent = settle(&mut session, &[]);
    }
    finish(session, sent, Afterwards::StopServers)
}

fn baseline_to_go_on_with(run: &Run) -> Result<Option<Run>> {
    let (manifest, baseline) = (&run.manifest, run.baseline()?);
    let follows_it = manifest.stop_early || manifest.has(Pass::KL) || manifest.has(Pass::NATURAL);
    ensure!(
        baseline.is_some() || manifest.baseline.is_none() || !follows_it,
        "this run follows its baseline, which is gone; restore that first"
    );
    Ok(baseline)
}

fn check_can_go_on(run: &Run) -> Result<()> {
    ensure!(
        run.manifest.origin == Origin::Measured,
        "{} was imported, merged or exported; resume the run or shard that it came from",
        run.name()
    );
    for pass in run
        .manifest
        .cells
        .iter()
        .flat_map(|planned| &planned.passes)
    {
        run::kind_of(*pass)?;
    }
    // The prompts are stored, so a file that is gone does no harm; but one that has changed means
    // other work is wanted.
    for input in &run.manifest.inputs {
        if seed::hash_file(&input.path).is_ok_and(|hash| hash != input.hash) {
            bail!(
                "{} has changed since this run began; restore it, or start a new run",
                input.path.display()
            );
        }
    }
    Ok(())
}
