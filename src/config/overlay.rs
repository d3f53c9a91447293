//! Lays one set of flags over another: a command line over a suite, or a suite over a baseline.

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::flags::{Flags, TaskChoice, TaskFlags};
use super::switches::TurnedOff;
use crate::task::same_name;

/// The flags that are set, by name, without the nulls, empty lists and `false`s of those that are
/// not.
pub fn given(flags: &impl Serialize) -> Result<Map<String, Value>> {
    let mut fields: Map<String, Value> = serde_json::from_value(serde_json::to_value(flags)?)?;
    fields.retain(|_, value| {
        !value.is_null() && *value != false && *value != Value::Array(Vec::new())
    });
    Ok(fields)
}

/// Whether a setting of a suite cannot stand beside the flags `top`, which win.
fn gives_way(name: &str, value: &Value, top: &Map<String, Value>, off: &TurnedOff) -> bool {
    let has = |flag: &str| top.contains_key(flag);
    let replaces_load = has("concurrency") || has("rate") || has("batch-size");

    match name {
        // A load is replaced whole: a suite's concurrencies are no caps for a rate given as a flag.
        "concurrency" | "rate" | "batch-size" => replaces_load,
        "burstiness" => (replaces_load && !has("rate")) || has("ramp-to"),
        "ramp-to" | "ramp-exponential" => (replaces_load && !has("rate")) || has("burstiness"),
        "speedup" => has("rate") || has("batch-size"),
        "duration" => has("requests"),
        "requests" => has("duration"),
        "max-diverged" => off.has("logprobs"),
        "max-kl" => off.has("kl") && value != "off",
        "temperature" | "row-sampling" => {
            has("logprobs")
                || has("max-diverged")
                || has("kl")
                || top.get("max-kl").is_some_and(|limit| limit != "off")
        }
        "token-ids" => top
            .get("cache")
            .and_then(Value::as_array)
            .is_some_and(|modes| modes.contains(&"nonce".into())),
        "stop-early" => {
            has("max-slowdown") || has("min-speedup") || has("equal-work") || off.has("gate")
        }
        _ => false,
    }
}

/// Going by name means that no flag can be forgotten here.
fn overlaid<T: Serialize + DeserializeOwned>(base: &T, top: &T, off: &TurnedOff) -> Result<T> {
    let (mut fields, theirs) = (given(base)?, given(top)?);
    fields.retain(|name, value| !off.has(name) && !gives_way(name, value, &theirs, off));
    fields.extend(theirs);
    Ok(serde_json::from_value(fields.into())?)
}

fn task_of(data: &str) -> Option<&str> {
    data.split_once('=').map(|(task, _)| task)
}

impl TaskFlags {
    pub fn overridden_by(&self, top: &TaskFlags, off: &TurnedOff) -> Result<TaskFlags> {
        let mut merged = overlaid(self, top, off)?;

        // Data for one task leaves the others' as it is.
        merged.data = top.data.clone();
        for data in &self.data {
            let is_replaced = top
                .data
                .iter()
                .any(|new| task_of(new).is_none() || task_of(new) == task_of(data));
            if !is_replaced {
                merged.data.push(data.clone());
            }
        }

        merged.set = self.set.clone();
        merged.set.retain(|change| !top.set.contains(change));
        merged.set.extend(top.set.clone());

        Ok(merged)
    }
}

impl Flags {
    /// What `top` sets also replaces what these flags set for single tasks.
    pub fn overridden_by(&self, top: &Flags) -> Result<Flags> {
        // Sampled answers cannot be explained or followed.
        let mut off = top.off.clone();
        if top.temperature > Some(0.0) || top.row_sampling {
            off.0.extend(["logprobs", "kl"].map(String::from));
        }
        let mut merged = overlaid(self, top, &off)?;
        merged.options = self.options.overridden_by(&top.options, &off)?;
        merged.label = self.label.clone();
        merged.label.retain(|label| !top.label.contains(label));
        merged.label.extend(top.label.clone());
        // What is turned off stays off over a baseline too, unless `top` turns it on.
        let turned_on = given(top)?;
        merged.off.0 = self
            .off
            .0
            .iter()
            .chain(&top.off.0)
            .filter(|name| !turned_on.contains_key(*name))
            .cloned()
            .collect();
        // Headers are never serialised, so the backends are taken as they are.
        merged.backend = if top.backend.is_empty() {
            self.backend.clone()
        } else {
            top.backend.clone()
        };

        let mut ours = Vec::new();
        for choice in &self.task {
            ours.push(TaskChoice {
                options: choice.options.overridden_by(&top.options, &off)?,
                ..choice.clone()
            });
        }
        if top.task.is_empty() {
            merged.task = ours;
            return Ok(merged);
        }

        merged.task.clear();
        for theirs in &top.task {
            // A task that `top` only names keeps what is set for it here.
            let is_only_named = given(&theirs.options)?.is_empty() && theirs.label.is_none();
            let mut same: Vec<TaskChoice> = ours
                .iter()
                .filter(|own| same_name(&own.name, &theirs.name))
                .cloned()
                .collect();
            if is_only_named && !same.is_empty() {
                merged.task.append(&mut same);
            } else {
                merged.task.push(theirs.clone());
            }
        }
        Ok(merged)
    }
}
