//! The settings in which two sides differ.

use crate::analysis::cell::CellView;
use crate::model::BackendInfo;
use crate::servers::{SettingDifference, differences, launch_differences};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// Launch flags come first, then what the servers report, then the work.
pub fn settings_that_differ(sides: [CellView; 2]) -> Vec<SettingDifference> {
    let [Some(a), Some(b)] = sides.map(|side| side.of.backend()) else {
        return Vec::new();
    };
    let mut found = Vec::new();
    let launches = sides.map(|side| side.run.manifest.launch_commands.get(&side.cell().backend));
    if let [Some(ours), Some(theirs)] = launches {
        found = launch_differences([ours, theirs], [port(a), port(b)]);
    }
    found.extend(differences(a, b));
    // Imported predictions tell nothing of how they were asked for.
    if a.engine.is_none() || b.engine.is_none() {
        return found;
    }
    let mut add = |setting: &str, value: &dyn Fn(CellView) -> Option<String>| {
        found.extend(SettingDifference::of(setting, sides.map(value)));
    };
    add("thinking", &|side| {
        Some(
            if side.facts.requests.iter().any(|own| own.has_reasoning) {
                "on"
            } else {
                "off"
            }
            .into(),
        )
    });
    add("route", &|side| {
        Some(side.workload().route.unwrap_or_default().to_string())
    });
    add("output limit", &|side| {
        Some(
            side.samples()
                .iter()
                .map(|sample| sample.max_tokens)
                .max()?
                .to_string(),
        )
    });
    add("stop strings", &|side| {
        Some(format!("{:?}", side.workload().stop))
    });
    add("template", &|side| side.workload().template_hash.clone());
    add("task version", &|side| {
        Some(side.workload().version.to_string())
    });
    if a.engine != b.engine {
        add("temperature", &|side| {
            Some(side.run.manifest.temperature.to_string())
        });
        return found;
    }
    let [ours, theirs] = [a, b].map(|info| request_fields("", &info.sampling));
    for name in BTreeSet::from_iter(ours.keys().chain(theirs.keys())) {
        let values = [&ours, &theirs]
            .map(|fields| Some(fields.get(name).cloned().unwrap_or("not sent".into())));
        found.extend(SettingDifference::of(name, values));
    }
    found
}

fn port(info: &BackendInfo) -> &str {
    let url = info.url.as_deref().unwrap_or_default();
    let after_host = url.rsplit(':').next().unwrap_or_default();
    after_host.split('/').next().unwrap_or_default()
}

/// Each value under `path`, by a name such as `chat_template_kwargs.enable_thinking`.
fn request_fields(path: &str, value: &Value) -> BTreeMap<String, String> {
    let Value::Object(fields) = value else {
        return BTreeMap::from_iter(
            (!path.is_empty()).then(|| (path.to_owned(), value.to_string())),
        );
    };
    let mut all = BTreeMap::new();
    for (name, inner) in fields {
        all.extend(request_fields(
            format!("{path}.{name}").trim_start_matches('.'),
            inner,
        ));
    }
    all
}
