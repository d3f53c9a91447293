//! A run's KL where nobody has said what to compare it with.

use std::collections::HashMap;

use anyhow::Result;

use crate::analysis::compare::{Across, Kl, compare, pairing};
use crate::analysis::summary::Analysis;
use crate::model::{Limits, Pass};

pub struct CellKl {
    pub kl: Kl,
    /// The backend that it is measured from.
    pub reference: String,
}

/// The run that `--baseline` named, if it is still there.
pub fn own_baseline(run: &Analysis) -> Option<Analysis> {
    let manifest = &run.run().manifest;
    let baseline = Analysis::open(manifest.suite["baseline"].as_str()?.as_ref()).ok()?;
    // A later one has been recorded in its place.
    (baseline.run().manifest.created <= manifest.created).then_some(baseline)
}

/// The KL of each cell, by its place: from `baseline`, or else from the run's first backend. One
/// that covers only some of its samples is left out.
pub fn kl_by_cell(run: &Analysis, baseline: Option<&Analysis>) -> Result<HashMap<usize, CellKl>> {
    let mut found = HashMap::new();
    let compared = match baseline {
        _ if !run.run().manifest.has(Pass::KL) => return Ok(found),
        Some(baseline) if pairing::between(baseline.run(), run.run()).is_err() => return Ok(found),
        Some(baseline) => compare(baseline, Some(run), None, Limits::default())?,
        None => compare(run, None, Some(Across::Backend), Limits::default())?,
    };
    for comparison in compared.comparisons {
        if let (Some(kl), None) = (comparison.kl, comparison.context.kl_doubts.incomplete) {
            let reference = comparison.baseline;
            found.insert(comparison.context.cells[1], CellKl { kl, reference });
        }
    }
    Ok(found)
}
