//! Writes the settings that a run stored as a suite file, for someone who lacks the one it came from.

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::flags::{Flags, Rate, TaskFlags};
use super::overlay::given;
use super::stored::stored_flags;
use crate::model::Arrivals;
use crate::store::Run;

pub fn as_suite(run: &Run) -> Result<String> {
    let mut flags = stored_flags(run)?;
    let backends = std::mem::take(&mut flags.backend);
    let tasks = std::mem::take(&mut flags.task);
    let mut suite = keys_of_run(&flags)?;

    let mut tables = Vec::new();
    for mut backend in backends {
        let launch = backend.launch.take();
        let mut table = given(&backend)?;
        table.retain(|_, value| *value != json!({}));
        if let Some(launch) = launch {
            let options = run.manifest.launch_options.get(&backend.name);
            let command = run.manifest.launch_commands.get(&backend.name);
            let mut keys = options.cloned().unwrap_or_default();
            keys.insert("command".into(), json!(command.unwrap_or(&launch.command)));
            table.insert("launch".into(), keys.into());
        }
        // TOML has no null, so the fields that one removes are listed.
        let mut removed = backend.remove_fields;
        if let Some(Value::Object(fields)) = table.get_mut("extra-body") {
            removed.extend(
                fields
                    .keys()
                    .filter(|name| fields[*name].is_null())
                    .cloned(),
            );
            fields.retain(|_, value| !value.is_null());
        }
        if !removed.is_empty() {
            table.insert("remove-fields".into(), json!(removed));
        }
        tables.push(table);
    }
    suite.insert("backend".into(), json!(tables));

    let mut tables = Vec::new();
    for task in tasks {
        let mut table =
            given(&json!({"name": task.name, "label": task.label, "backends": task.backends}))?;
        table.extend(keys_of_task(&task.options)?);
        tables.push(table);
    }
    suite.insert("task".into(), json!(tables));
    Ok(toml::to_string(&suite)?)
}

fn keys_of_run(flags: &Flags) -> Result<Map<String, Value>> {
    let mut keys = given(flags)?;
    keys.extend(keys_of_task(&flags.options)?);
    // These belong to one machine, or to one process.
    keys.retain(|key, _| !["suite-file", "shard", "baseline"].contains(&key.as_str()));
    if let Some(fields) = &flags.extra_body {
        keys.insert("extra-body".into(), json!(fields).to_string().into());
    }
    if let Some(limits) = flags.goodput {
        let bounds = json!({"ttft": limits.ttft_ms, "tpot": limits.tpot_ms, "e2e": limits.e2e_ms});
        keys.insert("goodput".into(), given(&bounds)?.into());
    }
    Ok(keys)
}

/// Most values are stored as they are typed.
fn keys_of_task(flags: &TaskFlags) -> Result<Map<String, Value>> {
    let mut keys = given(flags)?;
    if !flags.rate.is_empty() {
        let rates = flags.rate.iter().map(|rate| match rate {
            Rate::PerSecond(rate) => json!(rate),
            Rate::AllAtOnce => json!("inf"),
        });
        keys.insert("rate".into(), rates.collect());
    }
    if let Some(arrivals) = flags.burstiness {
        let typed = match arrivals {
            Arrivals::Even => json!("inf"),
            Arrivals::Gamma { burstiness } => json!(burstiness),
            Arrivals::Poisson | Arrivals::Ramp { .. } => json!(1),
        };
        keys.insert("burstiness".into(), typed);
    }
    Ok(keys)
}
