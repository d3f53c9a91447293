//! Goes on with a run, on the same files and the same servers.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::baseline::keep_copy;
use super::fixed::send_all;
use super::outcome::{Afterwards, Outcome, finish};
use super::settle::settle;
use crate::backend::{BackendSpec, Launch};
use crate::config::{Flags, Settings};
use crate::model::{Origin, Pass};
use crate::progress::Progress;
use crate::run::{Due, Failed, Session};
use crate::servers::{Servers, check_same_server};
use crate::store::{Prompts, Run, Writer};
use crate::{config, run, secret, seed};

/// `flags` may give backends again: those that have moved, and those whose settings were too secret
/// to store.
pub fn resume(
    folder: &Path,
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
    // A backend with nothing left to do need not be up.
    let mut needed = HashSet::new();
    for step in run::steps(&run.manifest, false) {
        if Due::whole(step, baseline.as_ref(), &settings, failed).has_unsent(run)? {
            needed.insert(&run.cell(step.cell).cell().backend);
        }
    }

    let mut specs = backends(&stored, suite_file, flags)?;
    specs.retain(|spec| needed.contains(&spec.name));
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
        progress.note("nothing is left to send");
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

/// Refuses a backend whose requests or launch would not be those that the run began with.
fn check_same_spec(stored: &Flags, spec: &BackendSpec) -> Result<()> {
    let name = &spec.name;
    ensure!(
        !secret::is_withheld(&spec.extra_body),
        "an extra body field of backend {name} looked like a credential, and is not stored; give \
         it again with --extra-body or --suite FILE"
    );
    ensure!(
        !secret::is_withheld(spec),
        "the launch command or credentials of backend {name} are not stored; give them again with \
         --suite FILE, --launch or --backend {name}=URL"
    );
    let before = stored
        .backend
        .iter()
        .find(|before| before.name == *name)
        .context("the run has no such backend")?;
    let now = spec.without_secrets();
    ensure!(
        (
            &before.extra_body,
            &before.remove_fields,
            &before.limit_field
        ) == (&now.extra_body, &now.remove_fields, &now.limit_field),
        "the request fields of backend {name} have changed since this run began; restore them, or \
         start a new run"
    );
    ensure!(
        before
            .launch
            .as_ref()
            .zip(now.launch.as_ref())
            .is_none_or(|(before, now)| before == now),
        "the launch of backend {name} has changed since this run began; restore it, or start the \
         same server yourself and pass --backend {name}=URL"
    );
    Ok(())
}

/// The run's backends, with what was too secret to store, or has moved, taken from the suite and
/// from `flags`.
fn backends(stored: &Flags, suite_file: Option<&str>, flags: &Flags) -> Result<Vec<BackendSpec>> {
    for given in &flags.backend {
        let is_known = stored.backend.iter().any(|spec| spec.name == given.name);
        ensure!(
            is_known,
            "the run has no backend `{}`; use a name that it has",
            given.name
        );
    }
    let from_suite = backends_in_suite(stored, suite_file, flags)?;

    let mut specs = stored.backend.clone();
    for spec in &mut specs {
        if let Some(again) = from_suite.iter().find(|again| again.name == spec.name)
            && (secret::is_withheld(spec) || suite_file.is_some())
        {
            let stored_fields = std::mem::replace(spec, again.clone()).extra_body;
            for (name, value) in stored_fields {
                spec.extra_body.entry(name).or_insert(value);
            }
        }
        if let Some(given) = flags.backend.iter().find(|given| given.name == spec.name) {
            move_to(spec, given.clone());
        }
        if let Some(command) = &flags.launch
            && stored.backend.len() == 1
        {
            spec.launch = Some(Launch {
                command: command.clone(),
                ..Launch::default()
            });
        }
        spec.extra_body
            .extend(flags.extra_body.clone().unwrap_or_default());
        spec.remember_secrets();
    }
    Ok(specs)
}

fn backends_in_suite(
    stored: &Flags,
    suite_file: Option<&str>,
    flags: &Flags,
) -> Result<Vec<BackendSpec>> {
    let file = match (suite_file, &stored.suite_file) {
        (Some(given), _) => given.to_owned(),
        (None, Some(path)) if path.is_file() && stored.backend.iter().any(secret::is_withheld) => {
            path.display().to_string()
        }
        _ => return Ok(Vec::new()),
    };
    // The run's own fields stand over the suite's, which may have changed or been overridden.
    let mut flags = Flags {
        backend: Vec::new(),
        ..flags.clone()
    };
    if flags.extra_body.is_none() && !secret::is_withheld(&stored.extra_body) {
        flags.extra_body = stored.extra_body.clone();
    }
    config::backends(&config::read(&file, &flags).context("cannot read the suite again")?)
}

fn move_to(spec: &mut BackendSpec, given: BackendSpec) {
    spec.url = given.url;
    spec.launch = None;
    spec.engine = given.engine.or(spec.engine.take());
    spec.model = given.model.or(spec.model.take());
    spec.context = given.context.or(spec.context);
    spec.limit_field = given.limit_field.or(spec.limit_field.take());
    spec.admin_key_env = given.admin_key_env.or(spec.admin_key_env.take());
    spec.api_key_env = given.api_key_env.or(spec.api_key_env.take());
    spec.ca_file = given.ca_file.or(spec.ca_file.take());
}
