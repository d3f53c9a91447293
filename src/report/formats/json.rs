//! `summary.json`: a run's results and, if they were asked for, its comparisons and its verdict.

use anyhow::Result;
use serde_json::{Value, json};

use crate::analysis::{Comparison, Findings, Measure, every_difference};
use crate::model::FORMAT;
use crate::report::wording::{Report, note_text};

pub fn as_json(report: &Report) -> Result<Value> {
    let (findings, compared) = (report.findings, &report.findings.compared);
    let manifest = findings.subject.manifest();
    let mut whole = json!({"format": FORMAT});
    if let Some(verdict) = compared.verdict {
        let mut checks = Vec::new();
        for check in &compared.checks {
            let mut own = json!(check);
            own["message"] = report.message(check).into();
            // A gain is asked of one figure, which the check names by its key.
            let wants_gain = check.comparison.is_some_and(|place| {
                compared.comparisons[place]
                    .terms
                    .limits
                    .min_speedup
                    .is_some()
            });
            if wants_gain && check.measure == Measure::Throughput {
                own["measure"] = "output_tokens_per_s".into();
            }
            checks.push(own);
        }
        whole["verdict"] = json!(verdict);
        whole["checks"] = checks.into();
        whole["not_checked"] = report.not_checked().into();
    }
    if findings.is_comparison {
        let all = compared
            .comparisons
            .iter()
            .map(|own| comparison_json(findings, own));
        whole["across"] = json!(compared.across);
        whole["comparisons"] = all.collect::<Result<Vec<_>>>()?.into();
        if !compared.speculation.is_empty() {
            whole["speculation"] = report.speculation().into();
        }
    }
    if !manifest.labels.is_empty() {
        whole["labels"] = json!(manifest.labels);
    }
    whole["backends"] = json!(manifest.backends);
    whole["results"] = json!(findings.subject.results);
    whole["warnings"] = json!(report.warnings());
    Ok(whole)
}

fn comparison_json(findings: &Findings, comparison: &Comparison) -> Result<Value> {
    let mut parted = Vec::new();
    for difference in every_difference(findings, comparison)? {
        let mut own = json!(difference);
        own["note"] = difference.note.map(note_text).into();
        parted.push(own);
    }
    let mut whole = json!(comparison);
    whole["parted"] = parted.into();
    Ok(whole)
}
