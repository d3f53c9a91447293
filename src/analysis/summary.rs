//! A run, read once: its facts, its results and its warnings.

use std::path::Path;

use anyhow::Result;

use super::cell::is_known;
use super::cell::{CellSummary, Latency, RunFacts, batch_times_ms, result_of};
use super::reasons::Warning;
use super::warnings::warnings_of_run;
use crate::model::Manifest;
use crate::store::Run;

pub struct Analysis {
    pub(super) facts: RunFacts,
    /// These are in the order of the manifest's cells.
    pub results: Vec<CellSummary>,
    pub warnings: Vec<Warning>,
}

impl Analysis {
    /// Whether any reply of this backend had reasoning.
    pub fn has_reasoning(&self, backend: &str) -> bool {
        let mut cells = self
            .run()
            .cells()
            .filter(|cell| cell.cell().backend == backend);
        cells.any(|cell| {
            self.facts
                .view(cell.index)
                .facts
                .requests
                .iter()
                .any(|own| own.has_reasoning)
        })
    }

    pub fn open(folder: &Path) -> Result<Analysis> {
        Analysis::of(Run::open(folder)?)
    }

    pub fn of(run: Run) -> Result<Analysis> {
        let facts = RunFacts::read(run)?;
        let results: Vec<CellSummary> = facts.views().map(result_of).collect();
        Ok(Analysis {
            warnings: warnings_of_run(&facts, &results),
            results,
            facts,
        })
    }

    /// Whether every request was sent, answered and scored.
    pub fn is_complete(&self) -> bool {
        self.results.iter().all(CellSummary::is_complete)
    }

    pub fn manifest(&self) -> &Manifest {
        &self.facts.run.manifest
    }

    pub fn run(&self) -> &Run {
        &self.facts.run
    }

    /// The values that a cell's distribution was made from, in the order of the requests.
    pub fn latencies(&self, cell: usize, kind: Latency) -> Vec<f64> {
        let view = self.facts.view(cell);
        if is_known(view, kind) {
            view.facts.latencies(kind)
        } else {
            Vec::new()
        }
    }

    pub fn batch_times_ms(&self, cell: usize) -> Vec<f64> {
        batch_times_ms(self.facts.view(cell))
    }
}
