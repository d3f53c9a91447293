//! The settings in which two servers differ.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde::Serialize;

use crate::model::BackendInfo;

/// A restart may change how much room a server has, and it still gives the same answers.
const CAPACITY: [&str; 2] = ["context", "slots"];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SettingDifference {
    pub setting: String,
    pub baseline: Option<String>,
    pub candidate: Option<String>,
    /// It is a flag or variable of the launch commands, so a side without a value was not given it.
    #[serde(skip)]
    pub of_launch: bool,
}

impl SettingDifference {
    pub fn of(
        setting: &str,
        [baseline, candidate]: [Option<String>; 2],
    ) -> Option<SettingDifference> {
        (baseline != candidate).then(|| SettingDifference {
            setting: setting.into(),
            baseline,
            candidate,
            of_launch: false,
        })
    }
}

pub fn differences(baseline: &BackendInfo, candidate: &BackendInfo) -> Vec<SettingDifference> {
    let both = [baseline, candidate];
    let mut found = Vec::new();
    found.extend(SettingDifference::of(
        "engine",
        both.map(|info| info.engine.clone()),
    ));
    found.extend(SettingDifference::of(
        "version",
        both.map(|info| info.version.clone()),
    ));
    found.extend(SettingDifference::of(
        "model",
        both.map(|info| info.model.clone()),
    ));
    found.extend(SettingDifference::of(
        "context",
        both.map(|info| info.context.map(|tokens| tokens.to_string())),
    ));
    let names: BTreeSet<&String> = baseline
        .settings
        .keys()
        .chain(candidate.settings.keys())
        .collect();
    for name in names {
        found.extend(SettingDifference::of(
            name,
            both.map(|info| info.settings.get(name).cloned()),
        ));
    }
    found
}

/// Refuses to go on with a run on another server than the one that it began with.
pub fn check_same_server(before: &BackendInfo, now: &BackendInfo) -> Result<()> {
    let was_never_probed = before.model.is_none() && before.version.is_none();
    if was_never_probed {
        return Ok(());
    }
    for changed in differences(before, now) {
        if !CAPACITY.contains(&changed.setting.as_str()) {
            bail!(
                "the {} of backend {} has changed, from {} to {}; restore it, or start a new run",
                changed.setting,
                now.name,
                changed.baseline.as_deref().unwrap_or("none"),
                changed.candidate.as_deref().unwrap_or("none")
            );
        }
    }
    Ok(())
}
