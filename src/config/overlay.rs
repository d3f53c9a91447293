//! Lays one set of flags over another: a command line over a suite, or a suite over a baseline.

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::flags::{Flags, TaskChoice, TaskFlags};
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

/// Going by name means that no flag can be forgotten here.
fn overlaid<T: Serialize + DeserializeOwned>(base: &T, top: &T) -> Result<T> {
    let mut fields = given(base)?;
    fields.extend(given(top)?);
    Ok(serde_json::from_value(fields.into())?)
}

fn task_of(data: &str) -> Option<&str> {
    data.split_once('=').map(|(task, _)| task)
}

impl TaskFlags {
    pub fn overridden_by(&self, top: &TaskFlags) -> Result<TaskFlags> {
        let mut merged = overlaid(self, top)?;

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

        // A load is replaced whole: a suite's concurrencies are no caps for a rate given as a flag.
        if !(top.concurrency.is_empty() && top.rate.is_empty() && top.batch_size.is_empty()) {
            merged.concurrency = top.concurrency.clone();
            merged.rate = top.rate.clone();
            merged.batch_size = top.batch_size.clone();
        }
        Ok(merged)
    }
}

impl Flags {
    /// What `top` sets also replaces what these flags set for single tasks.
    pub fn overridden_by(&self, top: &Flags) -> Result<Flags> {
        let mut merged = overlaid(self, top)?;
        merged.options = self.options.overridden_by(&top.options)?;
        // Headers are never serialised, so the backends are taken as they are.
        merged.backend = if top.backend.is_empty() {
            self.backend.clone()
        } else {
            top.backend.clone()
        };

        let mut ours = Vec::new();
        for choice in &self.task {
            ours.push(TaskChoice {
                options: choice.options.overridden_by(&top.options)?,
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
