//! What a run would send.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::document::{Entry, Table};
use super::format::Format;
use super::terminal;
use super::text::{section, without_middle};
use crate::model::{Extent, FORMAT, SampleBody};
use crate::store::{Prompts, Run, RunCell, pretty_json};

const PROMPTS_SHOWN: usize = 2;

/// These count all rounds, and are unknown where a duration ends a round.
#[derive(Clone, Copy, Default, Serialize)]
struct Totals {
    requests: Option<u64>,
    input_tokens: Option<u64>,
    max_output_tokens: Option<u64>,
}

impl Totals {
    fn of(cell: RunCell) -> Totals {
        let Extent::Requests(requests) = cell.planned().extent() else {
            return Totals::default();
        };
        let rounds = u64::from(cell.run.manifest.rounds);
        let samples = || (0..requests).map(|index| cell.sample_of(index));
        Totals {
            requests: Some(requests * rounds),
            input_tokens: samples()
                .map(|sample| Some(sample.prompt_tokens? * rounds))
                .sum(),
            max_output_tokens: Some(samples().map(|sample| sample.max_tokens * rounds).sum()),
        }
    }

    fn sum(all: &[Totals]) -> Totals {
        Totals {
            requests: all.iter().map(|own| own.requests).sum(),
            input_tokens: all.iter().map(|own| own.input_tokens).sum(),
            max_output_tokens: all.iter().map(|own| own.max_output_tokens).sum(),
        }
    }

    fn row(self, name: String) -> Vec<Entry> {
        let mut row = vec![name.into()];
        for total in [self.requests, self.input_tokens, self.max_output_tokens] {
            row.push(total.map_or("unknown".into(), |total| total.to_string().into()));
        }
        row
    }
}

struct FirstSample<'a> {
    work: String,
    id: &'a str,
    body: SampleBody,
}

pub fn dry_run(run: &Run, format: Format) -> Result<String> {
    let totals: Vec<Totals> = run.cells().map(Totals::of).collect();
    let first = first_samples(run)?;
    if format == Format::Json {
        as_json(run, &totals, &first)
    } else {
        Ok(as_text(run, &totals, &first))
    }
}

fn first_samples(run: &Run) -> Result<Vec<FirstSample<'_>>> {
    let mut labels = BTreeMap::new();
    for planned in &run.manifest.cells {
        labels
            .entry(planned.workload)
            .or_insert_with(|| planned.cell.work_label());
    }
    let prompts = Prompts::open(&run.folder)?;
    let mut first = Vec::new();
    for (workload, samples) in run.samples.iter().enumerate() {
        for entry in samples.iter().take(PROMPTS_SHOWN) {
            let work = labels.get(&workload).cloned().unwrap_or_default();
            first.push(FirstSample {
                work,
                id: &entry.id,
                body: prompts.read(entry)?,
            });
        }
    }
    Ok(first)
}

fn as_json(run: &Run, totals: &[Totals], first: &[FirstSample]) -> Result<String> {
    let (mut cells, mut samples) = (Vec::new(), Vec::new());
    for (planned, totals) in run.manifest.cells.iter().zip(totals) {
        cells.push(json!({"cell": planned.cell, "samples": planned.samples, "totals": totals}));
    }
    for FirstSample { work, id, body } in first {
        samples.push(
            json!({"work": work, "sample": id, "prompt": body.prompt, "reference": body.reference}),
        );
    }
    pretty_json(
        &json!({"format": FORMAT, "totals": Totals::sum(totals), "cells": cells, "first_samples": samples}),
    )
}

fn as_text(run: &Run, totals: &[Totals], first: &[FirstSample]) -> String {
    let mut sections = Vec::new();
    for FirstSample { work, id, body } in first {
        if let Some(prompt) = &body.prompt {
            sections.push(section(
                &format!("{work}, sample {id}"),
                &without_middle(&prompt.display(), 1200),
            ));
        }
        if let Some(reference) = &body.reference {
            sections.push(section(
                "reference",
                &without_middle(&reference.labels().join("\n"), 400),
            ));
        }
    }
    let mut table = Table::new(
        &["cell"],
        &["requests", "prompt tokens", "most output tokens"],
    );
    for (planned, totals) in run.manifest.cells.iter().zip(totals) {
        table.rows.push(totals.row(planned.cell.to_string()));
    }
    table.rows.push(Totals::sum(totals).row("total".into()));
    sections.push(terminal::table(&table));
    sections
        .push("Nothing was sent. Warm-up and untimed passes come on top of these counts.\n".into());
    sections.join("\n")
}
