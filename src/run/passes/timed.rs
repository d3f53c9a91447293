//! The pass whose speed is measured, and whose replies are usually the answers.

use std::collections::HashMap;

use anyhow::Result;

use super::leftovers;
use crate::backend;
use crate::executor::Ending;
use crate::model::{Counters, Pass, PassLog};
use crate::run::pass::{Batch, PassKind, When};
use crate::run::plain;
use crate::run::plain::PLAIN;
use crate::run::walks::references::nearest;
use crate::store::{Run, RunCell, Writer};

pub const KIND: PassKind = PassKind {
    pass: Pass::TIMED,
    name: "timed",
    is_planned: |settings, workload, planned| {
        !(leftovers::KIND.is_planned)(settings, workload, planned)
    },
    when: When::EachRound,
    extent: |planned, _| planned.extent(),
    send,
    ..PLAIN
};

fn send(batch: &Batch, writer: &mut Writer) -> Result<Ending> {
    let step = batch.due.step;
    let (cell, mut lengths, mut before) = (writer.run().cell(step.cell), None, None);
    if cell.has(Pass::NATURAL) {
        lengths = Some(forced_lengths(cell, batch.due.baseline)?);
    }
    let (ending, client) = plain::send(batch, writer, lengths, || {
        before = batch.backend.counters();
        Ok(())
    })?;
    let mut counters = Counters::default();
    if let Some(before) = before
        && let Some(after) = batch.backend.counters()
    {
        counters = backend::growth(&before, &after);
    }
    writer.add_pass(PassLog {
        cell: writer.run().cell(step.cell).cell().clone(),
        round: step.round,
        complete: ending == Ending::Finished,
        client,
        counters,
    })?;
    Ok(ending)
}

/// For each of the cell's samples, the length of the baseline's natural reply. There is none where
/// that request failed.
fn forced_lengths(cell: RunCell, baseline: Option<&Run>) -> Result<Vec<Option<u64>>> {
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
            lengths.insert(&sample.id, tokens.max(1));
        }
    }
    Ok(cell
        .samples()
        .iter()
        .map(|sample| lengths.get(&sample.id).copied())
        .collect())
}
