//! What a run would send.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;

use crate::model::{FORMAT, Pass, Reference, SampleBody};
use crate::report::document::{Entry, Table};
use crate::report::formats::{Format, terminal};
use crate::report::wording::{section, without_middle};
use crate::run::{Cost, of_timed_pass};
use crate::secret;
use crate::store::{Prompts, Run, pretty_json};

const PROMPTS_SHOWN: usize = 2;

fn row(name: String, cost: Cost) -> Vec<Entry> {
    let mut row = vec![name.into()];
    for total in [cost.requests, cost.input_tokens, cost.max_output_tokens] {
        row.push(total.map_or("unknown".into(), |total| total.to_string().into()));
    }
    row
}

struct Planned<'a> {
    run: &'a Run,
    /// What the answers of each cell cost.
    cells: Vec<Cost>,
    passes: &'a [(&'static str, Cost)],
    first: Vec<FirstSample<'a>>,
    /// Some prompts were not made, and are counted like those that were.
    is_estimate: bool,
}

impl Planned<'_> {
    fn all_passes(&self) -> Cost {
        Cost::sum(&Vec::from_iter(self.passes.iter().map(|(_, cost)| *cost)))
    }
}

struct FirstSample<'a> {
    work: String,
    id: &'a str,
    body: SampleBody,
}

pub fn dry_run(run: &Run, passes: &[(&'static str, Cost)], format: Format) -> Result<String> {
    let planned = Planned {
        run,
        cells: run.cells().map(of_timed_pass).collect(),
        passes,
        first: first_samples(run)?,
        is_estimate: run.samples.iter().flatten().any(|entry| entry.size == 0),
    };
    if format == Format::Json {
        as_json(&planned)
    } else {
        Ok(as_text(&planned))
    }
}

fn first_samples(run: &Run) -> Result<Vec<FirstSample<'_>>> {
    let mut labels = BTreeMap::new();
    for planned in &run.manifest.cells {
        labels
            .entry(planned.workload)
            .or_insert_with(|| planned.cell.work_label());
    }

    let mut first = Vec::new();
    for (workload, samples) in run.samples.iter().enumerate() {
        // One rung of a ladder shows what all look like.
        let [own, before] = [workload, workload.saturating_sub(1)]
            .map(|place| run.manifest.workloads[place].ladder);
        if workload > 0 && own && before {
            continue;
        }

        for entry in samples
            .iter()
            .filter(|entry| entry.size > 0)
            .take(PROMPTS_SHOWN)
        {
            let work = labels.get(&workload).cloned().unwrap_or_default();
            first.push(FirstSample {
                work,
                id: &entry.id,
                body: Prompts::open(&run.folder)?.read(entry)?,
            });
        }
    }
    Ok(first)
}

fn as_json(planned: &Planned) -> Result<String> {
    let (mut cells, mut samples, mut passes) = (Vec::new(), Vec::new(), Vec::new());
    for (cell, totals) in planned.run.manifest.cells.iter().zip(&planned.cells) {
        cells.push(json!({"cell": cell.cell, "samples": cell.samples, "totals": totals}));
    }
    for FirstSample { work, id, body } in &planned.first {
        let mut shown =
            json!({"work": work, "sample": id, "prompt": body.prompt, "reference": body.reference});
        secret::hide_in_json(&mut shown["prompt"]);
        if let Some(asked) = shown.pointer_mut("/reference/asked") {
            secret::hide_in_json(asked);
        }
        samples.push(shown);
    }
    for (name, totals) in planned.passes {
        passes.push(json!({"pass": name, "totals": totals}));
    }
    pretty_json(&json!({
        "format": FORMAT,
        "totals": Cost::sum(&planned.cells),
        "cells": cells,
        "passes": passes,
        "all_passes": planned.all_passes(),
        "estimated": planned.is_estimate,
        "first_samples": samples
    }))
}

fn as_text(planned: &Planned) -> String {
    let mut sections = Vec::new();
    for FirstSample { work, id, body } in &planned.first {
        if let Some(prompt) = &body.prompt {
            sections.push(section(
                &format!("{work}, sample {id}"),
                &without_middle(&prompt.display(), 1200),
            ));
        }
        let reference = body
            .reference
            .as_ref()
            .map(Reference::display)
            .unwrap_or_default();
        if !reference.is_empty() {
            sections.push(section("reference", &without_middle(&reference, 400)));
        }
    }
    let counts = ["requests", "prompt tokens", "most output tokens"];
    let mut cells = Table::new(&["cell"], &counts);
    for (cell, cost) in planned.run.manifest.cells.iter().zip(&planned.cells) {
        cells.rows.push(row(cell.cell.to_string(), *cost));
    }
    cells
        .rows
        .push(row("total".into(), Cost::sum(&planned.cells)));
    let mut passes = Table::new(&["pass"], &counts);
    for (name, cost) in planned.passes {
        passes.rows.push(row((*name).into(), *cost));
    }
    passes
        .rows
        .push(row("all passes".into(), planned.all_passes()));
    let mut ending = "Nothing was sent.".to_owned();
    if planned.first.is_empty() {
        ending += " The counts are the lengths asked for; --tokenizer shows the prompts too.";
    } else if planned.is_estimate {
        ending += " The counts are estimated from the first few prompts.";
    }
    if planned.run.manifest.has(Pass::KL) {
        ending += " The KL pass also sends short steps that repeat a prompt, and may send one \
                   sample of each cell twice. Those steps, and the questions of a ladder, count \
                   on the server's prefix cache.";
    }
    sections.extend([
        terminal::table(&cells),
        terminal::table(&passes),
        terminal::paragraph("", &ending),
    ]);
    sections.join("\n")
}
