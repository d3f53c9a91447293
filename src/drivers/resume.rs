//! Goes on with a run, on the same files and the same servers.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::backend::BackendSpec;
use crate::config::{self, Settings};
use crate::model::{BackendInfo, Origin, Run};
use crate::progress::Progress;
use crate::run::order::steps;
use crate::run::session::Session;
use crate::run::{Outcome, reserve_connections, stored_settings};
use crate::servers::Servers;
use crate::store::Writer;
use crate::{secret, seed};

/// `flags` may give backends again: those that have moved, and those whose settings were too secret to store.
pub fn resume(
    folder: &Path,
    retry_failed: bool,
    suite_file: Option<&str>,
    flags: &Settings,
    progress: &Progress,
) -> Result<Outcome> {
    let writer = Writer::reopen(folder)?;
    let run = &writer.run;
    ensure!(
        run.manifest.origin == Origin::Measured,
        "{} was imported, merged or exported; resume the run or shard that it came from",
        run.name
    );
    check_inputs(run)?;
    let settings = stored_settings(run)?;
    let mut specs = backends(&settings, suite_file, flags)?;

    // A backend with nothing left to do need not be up.
    let mut session = Session {
        writer,
        servers: Servers::new(&[], &settings, progress),
        settings: &settings,
        tokenizer: None,
        barrier: None,
        retry_failed,
        progress,
    };
    let manifest = &session.writer.run.manifest;
    let left: Vec<&str> = steps(manifest, settings.profile, false)
        .into_iter()
        .filter(|step| !session.is_done(*step))
        .map(|step| manifest.cells[step.cell].cell.backend.as_str())
        .collect();
    specs.retain(|spec| left.contains(&spec.name.as_str()));
    specs.iter().try_for_each(|spec| check_same_spec(&settings, spec))?;
    session.servers = Servers::new(&specs, &settings, progress);
    session.servers.probe_running()?;
    for backend in session.servers.running() {
        manifest.backend(backend.name()).map_or(Ok(()), |before| check_same_server(before, backend.info()))?;
    }
    reserve_connections(&session.writer.run)?;
    if specs.is_empty() {
        progress.note("nothing is left to send");
    } else {
        // Only estimates of token counts depend on it now.
        session.tokenizer = session.servers.find_tokenizer().unwrap_or_default();
    }
    Ok(session.work())
}

/// The prompts are stored, so a file that is gone does no harm; but one that has changed means other work is wanted.
fn check_inputs(run: &Run) -> Result<()> {
    match run.manifest.inputs.iter().find(|input| seed::hash_file(&input.path).is_ok_and(|hash| hash != input.hash)) {
        Some(input) => {
            bail!("{} has changed since this run began; restore it, or start a new run", input.path.display())
        }
        None => Ok(()),
    }
}

pub fn check_same_server(before: &BackendInfo, now: &BackendInfo) -> Result<()> {
    if before.model.is_none() && before.version.is_none() {
        return Ok(());
    }
    match crate::analysis::differences(before, now)
        .into_iter()
        .find(|difference| !matches!(difference.setting.as_str(), "context" | "slots"))
    {
        Some(changed) => bail!(
            "the {} of backend {} has changed, from {} to {}; restore it, or start a new run",
            changed.setting,
            now.name,
            changed.baseline.as_deref().unwrap_or("none"),
            changed.candidate.as_deref().unwrap_or("none")
        ),
        None => Ok(()),
    }
}

/// Refuses a backend whose requests or launch would not be those that the run began with.
fn check_same_spec(stored: &Settings, spec: &BackendSpec) -> Result<()> {
    let name = &spec.name;
    ensure!(
        !secret::is_withheld(&spec.extra_body),
        "an extra body field of backend {name} looked like a credential, and is not stored; give it again with --extra-body or --suite FILE"
    );
    ensure!(
        !secret::is_withheld(spec),
        "the launch command or credentials of backend {name} are not stored; give them again with --suite FILE, --launch or --backend {name}=URL"
    );
    let before = stored.backend.iter().find(|before| before.name == *name).context("the run has no such backend")?;
    let now = spec.without_secrets();
    ensure!(
        (&before.extra_body, &before.remove_fields, &before.limit_field)
            == (&now.extra_body, &now.remove_fields, &now.limit_field),
        "the request fields of backend {name} have changed since this run began; restore them, or start a new run"
    );
    ensure!(
        before.launch.as_ref().zip(now.launch.as_ref()).is_none_or(|(before, now)| before == now),
        "the launch of backend {name} has changed since this run began; restore it, or start the same server yourself and pass --backend {name}=URL"
    );
    Ok(())
}

fn backends(stored: &Settings, suite_file: Option<&str>, flags: &Settings) -> Result<Vec<BackendSpec>> {
    let unknown = flags.backend.iter().find(|given| stored.backend.iter().all(|spec| spec.name != given.name));
    ensure!(
        unknown.is_none(),
        "the run has no backend `{}`; use a name that it has",
        unknown.map_or("", |spec| &spec.name)
    );
    let remembered =
        stored.suite_file.as_ref().filter(|path| path.is_file() && stored.backend.iter().any(secret::is_withheld));
    let file = suite_file.map(String::from).or(remembered.map(|path| path.display().to_string()));
    let from_file = file.map(|file| {
        // The run's own fields stand over the suite's, which may have changed or been overridden.
        let extra_body =
            flags.extra_body.clone().or(stored.extra_body.clone().filter(|fields| !secret::is_withheld(fields)));
        let flags = Settings { backend: Vec::new(), extra_body, ..flags.clone() };
        config::read(&file, &flags).context("cannot read the suite again")
    });
    let from_file = from_file.transpose()?.map(|settings| config::backends(&settings)).transpose()?.unwrap_or_default();

    let mut specs = stored.backend.clone();
    let is_alone = specs.len() == 1;
    for spec in &mut specs {
        if let Some(again) = from_file
            .iter()
            .find(|again| again.name == spec.name)
            .filter(|_| secret::is_withheld(spec) || suite_file.is_some())
        {
            let own_fields = std::mem::replace(spec, again.clone()).extra_body;
            own_fields.into_iter().for_each(|(name, value)| _ = spec.extra_body.entry(name).or_insert(value));
        }
        if let Some(given) = flags.backend.iter().find(|given| given.name == spec.name) {
            (spec.url, spec.launch) = (given.url.clone(), None);
            spec.engine = given.engine.clone().or(spec.engine.take());
            spec.model = given.model.clone().or(spec.model.take());
            spec.context = given.context.or(spec.context);
            spec.limit_field = given.limit_field.clone().or(spec.limit_field.take());
            spec.admin_key_env = given.admin_key_env.clone().or(spec.admin_key_env.take());
            spec.api_key_env = given.api_key_env.clone().or(spec.api_key_env.take());
            spec.ca_file = given.ca_file.clone().or(spec.ca_file.take());
        }
        if let Some(command) = flags.launch.as_ref().filter(|_| is_alone) {
            spec.launch = Some(crate::backend::Launch { command: command.clone(), ..Default::default() });
        }
        spec.extra_body.extend(flags.extra_body.clone().unwrap_or_default());
        spec.remember_secrets();
    }
    Ok(specs)
}
