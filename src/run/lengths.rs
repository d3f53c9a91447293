//! The output lengths to which `--equal-work` forces the timed replies.

use std::collections::HashMap;

use anyhow::Result;

use super::references::nearest;
use crate::store::{Run, RunCell};

/// For each of the cell's samples, the length of the baseline's natural reply. There is none where
/// that request failed.
pub fn of_baseline(cell: RunCell, baseline: Option<&Run>) -> Result<Vec<Option<u64>>> {
    let conditions = cell.cell().conditions();
    let first_backend = cell
        .run
        .cells()
        .find(|other| other.cell().conditions() == conditions);
    let source = nearest(cell, baseline, |_| true)
        .or(first_backend)
        .unwrap_or(cell);
    let mut lengths = HashMap::new();
    for handle in source.handles_in_round(source.answer_pass(), 0) {
        if let Some(sample) = source.samples().get(handle.index as usize)
            && !handle.failed
        {
            // A reply that was not counted is given its limit.
            let tokens = source
                .run
                .response(*handle)?
                .usage
                .output_tokens
                .unwrap_or(sample.max_tokens);
            lengths.insert(&sample.id, tokens.clamp(1, sample.max_tokens.max(1)));
        }
    }
    Ok(cell
        .samples()
        .iter()
        .map(|sample| lengths.get(&sample.id).copied())
        .collect())
}
