//! A run, read once: its facts, and `summary.json`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::cell::{CellSummary, Latency, RunFacts, batch_times_ms, result_of};
use super::reasons::Warning;
use super::warnings::of_run;
use crate::model::{BackendInfo, FORMAT};
use crate::store::Run;

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub format: u32,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    pub backends: Vec<BackendInfo>,
    /// These are in the order of the manifest's cells.
    pub results: Vec<CellSummary>,
    pub warnings: Vec<Warning>,
}

impl Summary {
    /// Whether every request was sent, answered and scored.
    pub fn is_complete(&self) -> bool {
        self.results.iter().all(CellSummary::is_complete)
    }
}

pub struct Analysis {
    pub(super) facts: RunFacts,
    pub summary: Summary,
}

impl Analysis {
    pub fn open(folder: &Path) -> Result<Analysis> {
        Analysis::of(Run::open(folder)?)
    }

    pub fn of(run: Run) -> Result<Analysis> {
        let facts = RunFacts::read(run)?;
        let results: Vec<CellSummary> = facts.views().map(result_of).collect();
        let summary = Summary {
            format: FORMAT,
            labels: facts.run.manifest.labels.clone(),
            backends: facts.run.manifest.backends.clone(),
            warnings: of_run::of_run(&facts, &results),
            results,
        };
        Ok(Analysis { facts, summary })
    }

    pub fn run(&self) -> &Run {
        &self.facts.run
    }

    /// The values that a cell's distribution was made from, in the order of the requests.
    pub fn latencies(&self, cell: usize, kind: Latency) -> Vec<f64> {
        self.facts.view(cell).facts.latencies(kind)
    }

    pub fn batch_times_ms(&self, cell: usize) -> Vec<f64> {
        batch_times_ms(self.facts.view(cell))
    }
}
