//! The backends of a stored run, for a command that sends to them again.

use anyhow::{Context, Result, ensure};

use crate::backend::{BackendSpec, Launch};
use crate::config::Flags;
use crate::{config, secret};

/// Refuses a backend whose requests or launch would not be those that the run began with.
pub fn check_same_spec(stored: &Flags, spec: &BackendSpec) -> Result<()> {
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
pub fn backends(
    stored: &Flags,
    suite_file: Option<&str>,
    flags: &Flags,
) -> Result<Vec<BackendSpec>> {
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
