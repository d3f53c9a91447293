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
    let mut found = Vec::new();
    let mut compare = |setting: &str, value: &dyn Fn(&BackendInfo) -> Option<String>| {
        let values = [baseline, candidate].map(value);
        found.extend(SettingDifference::of(setting, values));
    };
    compare("engine", &|info| info.engine.clone());
    compare("version", &|info| info.version.clone());
    compare("model", &|info| info.model.clone());
    compare("context", &|info| Some(info.context?.to_string()));
    for name in BTreeSet::from_iter(baseline.settings.keys().chain(candidate.settings.keys())) {
        compare(name, &|info| info.settings.get(name).cloned());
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
