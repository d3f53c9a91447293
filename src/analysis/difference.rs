//! The settings in which two sides differ.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use super::side::Side;
use crate::model::BackendInfo;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub setting: String,
    pub baseline: Option<String>,
    pub candidate: Option<String>,
}

fn difference(setting: &str, [baseline, candidate]: [Option<String>; 2]) -> Option<Difference> {
    (baseline != candidate).then(|| Difference { setting: setting.into(), baseline, candidate })
}

pub fn differences(baseline: &BackendInfo, candidate: &BackendInfo) -> Vec<Difference> {
    let both = [baseline, candidate];
    let basics = [
        difference("engine", both.map(|info| info.engine.clone())),
        difference("version", both.map(|info| info.version.clone())),
        difference("model", both.map(|info| info.model.clone())),
        difference("context", both.map(|info| info.context.map(|tokens| tokens.to_string()))),
    ];
    let names: BTreeSet<&String> = baseline.settings.keys().chain(candidate.settings.keys()).collect();
    basics
        .into_iter()
        .chain(names.into_iter().map(|name| difference(name, both.map(|info| info.settings.get(name).cloned()))))
        .flatten()
        .collect()
}

pub fn work_differences(sides: [Side; 2]) -> impl Iterator<Item = Difference> {
    let measured = sides.iter().all(|side| side.backend().is_some_and(|info| info.engine.is_some()));
    let same_dialect = sides[0].backend().map(|info| &info.engine) == sides[1].backend().map(|info| &info.engine);
    let suite_key = |side: Side, key: &str| side.run.manifest.suite.get(key).map(ToString::to_string);
    let all = [
        difference(
            "output limit",
            sides
                .map(|side| side.entries().iter().map(|entry| entry.max_tokens).max().map(|tokens| tokens.to_string())),
        ),
        difference("stop strings", sides.map(|side| Some(format!("{:?}", side.workload().stop)))),
        difference("template", sides.map(|side| side.workload().template_hash.clone())),
        difference("task version", sides.map(|side| Some(side.workload().version.to_string()))),
        difference("temperature", sides.map(|side| suite_key(side, "temperature"))).filter(|_| !same_dialect),
        difference("request fields", sides.map(|side| side.backend().map(|info| info.sampling.to_string())))
            .filter(|_| same_dialect),
    ];
    all.into_iter().flatten().filter(move |_| measured)
}

/// Whether the headline scorers have the same settings. One that only a later release stores cannot differ.
pub fn score_alike(sides: [Side; 2]) -> bool {
    let [a, b] = sides.map(|side| &side.workload().scoring);
    let alike = |a: &Value, b: &Value| match a.as_object().zip(b.as_object()) {
        Some((a, b)) => a.iter().all(|(key, value)| b.get(key).is_none_or(|other| other == value)),
        None => a == b,
    };
    alike(&a["scorers"][0], &b["scorers"][0]) && alike(&a["extract"], &b["extract"])
}
