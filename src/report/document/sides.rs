//! What was compared, and what differs between the sides.

use std::collections::HashSet;

use crate::analysis::{Across, Comparison};
use crate::analysis::{Comparisons, Findings};
use crate::model::KlLimit;
use crate::model::{BackendInfo, Origin};
use crate::servers::SettingDifference;
use crate::wording::counted;

const MOST_NAMED: usize = 6;
const MOST_CHARS_A_VALUE: usize = 80;

/// One line with the model, the engines, the rounds and the labels.
pub fn what_ran(findings: &Findings) -> String {
    let (mut models, mut engines, mut rounds, mut labels) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let runs = findings.runs();
    for (place, run) in runs.iter().enumerate() {
        let manifest = &run.run().manifest;
        let is_baseline = place + 1 < runs.len();
        let whose = if is_baseline { "the baseline's " } else { "" };
        for info in &manifest.backends {
            if let Some(model) = info.model_name() {
                push_new(&mut models, model.into());
            }
            let thinks = run.has_reasoning(&info.name);
            let mut facts = vec![
                info.engine_and_version(),
                if thinks {
                    "thinks".into()
                } else {
                    String::new()
                },
            ];
            facts.retain(|fact| !fact.is_empty());
            engines.push(match facts.join(", ").as_str() {
                "" => format!("{whose}{}", info.name),
                facts => format!("{whose}{} ({facts})", info.name),
            });
        }
        if manifest.origin != Origin::Imported {
            push_new(&mut rounds, counted(manifest.rounds.into(), "round"));
        }
        for (key, value) in &manifest.labels {
            if !is_baseline || findings.subject.manifest().labels.get(key) != Some(value) {
                labels.push(format!("{whose}{key}={value}"));
            }
        }
    }
    let mut servers = a_few(&engines, ", ");
    if !models.is_empty() {
        servers = format!("{} on {servers}", a_few(&models, " and "));
    }
    let mut parts = vec![
        servers,
        routes(findings),
        rounds.join(" against "),
        labels.join(", "),
    ];
    parts.retain(|part| !part.is_empty());
    let verb = if findings.compared.comparisons.is_empty() {
        "Ran"
    } else {
        "Compared"
    };
    format!("{verb}: {}.", parts.join("; "))
}

/// It is empty unless an agents' route was asked for.
fn routes(findings: &Findings) -> String {
    let asked = findings
        .subject
        .manifest()
        .workloads
        .iter()
        .filter_map(|own| own.route);
    let mut names = Vec::new();
    for route in asked.filter(|route| route.of_agents().is_some()) {
        push_new(&mut names, format!("/v1/{route}"));
    }
    let has_kl = findings
        .compared
        .comparisons
        .iter()
        .any(|own| own.kl().is_some());
    match (names.is_empty(), has_kl) {
        (true, _) => String::new(),
        (false, false) => format!("on {}", names.join(" and ")),
        (false, true) => format!(
            "on {}, with KL from the same prompts on the routes that give logprobs",
            names.join(" and ")
        ),
    }
}

fn push_new(list: &mut Vec<String>, item: String) {
    if !list.contains(&item) {
        list.push(item);
    }
}

fn a_few(items: &[String], separator: &str) -> String {
    let mut text = items[..items.len().min(MOST_NAMED)].join(separator);
    if items.len() > MOST_NAMED {
        text += &format!("{separator}and {} more", items.len() - MOST_NAMED);
    }
    text
}

/// One line with the first few differences, launch flags first. It leaves out what `what_ran`
/// says, and the settings that only one side reports.
pub fn what_differs(compared: &Comparisons) -> Option<String> {
    let (mut parts, mut seen) = (Vec::new(), HashSet::new());
    for comparison in &compared.comparisons {
        let [baseline, candidate] = &comparison.labels;
        for difference in &comparison.settings_that_differ {
            let name = &difference.setting;
            let with = |value: &str| format!("{name} {}", short(value)).trim_end().to_owned();
            let part = match (&difference.baseline, &difference.candidate) {
                _ if ["engine", "version"].contains(&name.as_str()) => continue,
                (Some(before), Some(after)) => {
                    let [before, after] = without_shared_start([before, after]);
                    format!(
                        "{} on {baseline}, {} on {candidate}",
                        with(&before),
                        short(&after)
                    )
                }
                (Some(value), None) if difference.of_launch => {
                    format!("{} only on {baseline}", with(value))
                }
                (None, Some(value)) if difference.of_launch => {
                    format!("{} only on {candidate}", with(value))
                }
                _ => continue,
            };
            if seen.insert(part.clone()) {
                parts.push((!difference.of_launch, part));
            }
        }
    }
    parts.sort_by_key(|(is_reported, _)| *is_reported);
    let parts: Vec<String> = parts.into_iter().map(|(_, part)| part).collect();
    // Two launch commands say it all. A server that was found running tells only some of its settings.
    let may_hide_a_cause = |own: &Comparison| {
        let is_known =
            |difference: &SettingDifference| difference.of_launch || difference.setting == "engine";
        let texts = own.texts.parity.unwrap_or_default();
        let differs = texts.identical + texts.empty < texts.pairs()
            || own.kl().is_some_and(|kl| kl.mean > KlLimit::LEAST_NATS);
        differs && !own.settings_that_differ.iter().any(is_known)
    };
    if compared.across == Across::Backend && compared.comparisons.iter().any(may_hide_a_cause) {
        let told = if parts.is_empty() {
            "no setting that the servers report".into()
        } else {
            a_few(&parts, "; ")
        };
        return Some(format!(
            "What differs: {told}. Servers do not report all their settings."
        ));
    }
    (!parts.is_empty()).then(|| format!("What differs: {}.", a_few(&parts, "; ")))
}

/// Long paths and commands often differ only near their ends.
fn without_shared_start(values: [&str; 2]) -> [String; 2] {
    const LEAST_LEFT_OUT: usize = 12;
    let mut start = 0;
    for ((place, a), b) in values[0].char_indices().zip(values[1].chars()) {
        if a != b {
            break;
        }
        if a == '/' || a == ' ' {
            start = place;
        }
    }
    values.map(|value| match start {
        0..LEAST_LEFT_OUT => value.to_owned(),
        _ => format!("…{}", &value[start..]),
    })
}

fn short(value: &str) -> String {
    match value.char_indices().nth(MOST_CHARS_A_VALUE) {
        Some((end, _)) => format!("{}…", &value[..end]),
        None => value.into(),
    }
}

/// Every difference in full, a line each.
pub fn all_differences(compared: &Comparisons) -> Vec<String> {
    let (mut lines, mut seen) = (Vec::new(), HashSet::new());
    for comparison in &compared.comparisons {
        let [baseline, candidate] = &comparison.labels;
        for difference in &comparison.settings_that_differ {
            let [before, after] =
                [&difference.baseline, &difference.candidate].map(|value| {
                    match (value.as_deref(), difference.of_launch) {
                        (Some(""), true) => "given",
                        (Some(value), _) => value,
                        (None, true) => "not given",
                        (None, false) => "not reported",
                    }
                });
            let line = format!(
                "{}: {before} on {baseline}, {after} on {candidate}",
                difference.setting
            );
            if seen.insert(line.clone()) {
                lines.push(line);
            }
        }
    }
    lines
}

/// What is known of a backend, in one line.
pub fn backend(info: &BackendInfo) -> Option<String> {
    let mut facts = vec![info.engine_and_version()];
    facts.extend(info.model.clone());
    if let Some(tokens) = info.context {
        facts.push(format!("window {tokens}"));
    }
    for (name, value) in &info.settings {
        facts.push(format!("{name} {value}"));
    }
    facts.retain(|fact| !fact.is_empty());
    (!facts.is_empty()).then(|| format!("{}: {}", info.name, facts.join(", ")))
}

/// How many tokens each side's KV cache holds, where the servers tell that and it differs.
pub fn kv_capacity(findings: &Findings) -> Option<String> {
    let mut parts = Vec::new();
    for comparison in &findings.compared.comparisons {
        let of_side = |side: usize| {
            findings.sides()[side]
                .run()
                .cell(comparison.cells[side])
                .backend()?
                .kv_tokens
        };
        if let Some((before @ 1.., after)) = of_side(0)
            .zip(of_side(1))
            .filter(|(before, after)| before != after)
        {
            let ([baseline, candidate], change) = (
                &comparison.labels,
                100.0 * (after as f64 / before as f64 - 1.0),
            );
            push_new(
                &mut parts,
                format!("{before} tokens on {baseline} and {after} on {candidate} ({change:+.0}%)"),
            );
        }
    }
    (!parts.is_empty()).then(|| format!("The KV cache holds {}.", a_few(&parts, "; ")))
}
