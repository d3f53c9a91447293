//! What a run would send.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::Format;
use super::document::Table;
use super::sample::{section, without_middle};
use crate::model::{FORMAT, PlannedCell, Run, SampleEntry};
use crate::store::{Prompts, pretty_json};

const PROMPTS_SHOWN: usize = 2;

/// Over all rounds: requests, prompt tokens, and the most output tokens. Unknown where a duration ends a round.
fn totals(run: &Run, planned: &PlannedCell) -> [Option<u64>; 3] {
    let total = |count: fn(&SampleEntry) -> Option<u64>| {
        let a_round = (0..planned.requests?).map(|index| count(run.sample(planned, index)?)).sum::<Option<u64>>()?;
        Some(a_round * u64::from(run.manifest.rounds))
    };
    [total(|_| Some(1)), total(|sample| sample.prompt_tokens), total(|sample| Some(sample.max_tokens))]
}

pub fn dry_run(run: &Run, format: Format) -> Result<String> {
    let prompts = Prompts::open(Path::new(&run.name))?;
    let cells = Vec::from_iter(run.manifest.cells.iter().map(|planned| (planned, totals(run, planned))));
    let sum = [0, 1, 2].map(|column| cells.iter().map(|(_, totals)| totals[column]).sum::<Option<u64>>());
    let mut first = Vec::new();
    for (workload, samples) in run.samples.iter().enumerate() {
        let cell = run
            .manifest
            .cells
            .iter()
            .find(|planned| planned.workload == workload)
            .map(|planned| planned.cell.work_label());
        for entry in samples.iter().take(PROMPTS_SHOWN) {
            first.push((cell.clone().unwrap_or_default(), entry, prompts.read(entry)?));
        }
    }
    if format == Format::Json {
        let of = |[requests, input, output]: [Option<u64>; 3]| json!({"requests": requests, "input_tokens": input, "max_output_tokens": output});
        let cells =
            Vec::from_iter(cells.iter().map(
                |(planned, totals)| json!({"cell": planned.cell, "samples": planned.samples, "totals": of(*totals)}),
            ));
        let first = Vec::from_iter(first.iter().map(|(work, entry, body)| json!({"work": work, "sample": entry.id, "prompt": body.prompt, "reference": body.reference})));
        return pretty_json(&json!({"format": FORMAT, "totals": of(sum), "cells": cells, "first_samples": first}));
    }
    let mut sections = Vec::new();
    for (work, entry, body) in first {
        sections.extend(
            body.prompt.map(|prompt| {
                section(&format!("{work}, sample {}", entry.id), &without_middle(&prompt.display(), 1200))
            }),
        );
        sections.extend(
            body.reference.map(|reference| section("reference", &without_middle(&reference.labels().join("\n"), 400))),
        );
    }
    let row = |name: String, totals: [Option<u64>; 3]| {
        [name]
            .into_iter()
            .chain(totals.map(|total| total.map_or("unknown".into(), |total| total.to_string())))
            .map(Into::into)
            .collect()
    };
    let rows = cells
        .iter()
        .map(|(planned, totals)| row(planned.cell.to_string(), *totals))
        .chain([row("total".into(), sum)])
        .collect();
    sections.push(super::terminal::table(&Table {
        rows,
        ..Table::new(&["cell"], &["requests", "prompt tokens", "most output tokens"])
    }));
    sections.push("Nothing was sent. Warm-up and untimed passes come on top of these counts.\n".into());
    Ok(sections.join("\n"))
}
