//! What the passes of walks share: which samples are left, and the waves that they go in.

use anyhow::Result;

use super::references::Lead;
use super::sender::WalkSender;
use crate::executor::Ending;
use crate::model::{Load, Walk, WalkKind};
use crate::run::cost::whole_request;
use crate::run::pass::{Batch, Due, Failed, SMALL_WAVE};
use crate::store::{RunCell, Writer};

/// Each of a wave's prompts is held in memory.
const LARGEST_WAVE: u64 = 1024;

/// This shard's samples that still need a walk of this kind.
pub fn unwalked(cell: RunCell, kind: WalkKind, due: Due) -> Result<Vec<u32>> {
    let mut indices = Vec::new();
    for index in cell.walk_order().into_iter().take(due.up_to as usize) {
        let is_done = cell
            .walk_handle(kind, index)
            .is_some_and(|handle| !handle.failed || due.failed == Failed::Keep);
        if is_done || !cell.run.shard().owns_walk(index.into()) {
            continue;
        }
        let may_have_a_text = |main: Option<Walk>| main.is_none_or(|main| main.has_text());
        if kind == WalkKind::Main || may_have_a_text(cell.walk(WalkKind::Main, index)?) {
            indices.push(index);
        }
    }
    Ok(indices)
}

/// Waits for the other shards.
pub fn begin<'a>(batch: &'a Batch, cell: RunCell) -> Result<WalkSender<'a>> {
    let sender = WalkSender::new(cell, batch)?;
    if let Some(barrier) = batch.barrier {
        barrier.wait_to_start(&batch.due.step.key())?;
    }
    Ok(sender)
}

/// How many of this shard's samples go side by side.
pub(super) fn wave_size(cell: RunCell, kind: WalkKind) -> usize {
    let planned = cell.planned();
    let requests = planned.requests.unwrap_or(u64::MAX);
    let of_load = match planned.cell.load {
        Load::AllAtOnce => requests,
        Load::Concurrent(slots) | Load::Batches(slots) => slots.into(),
        load => requests.min(load.concurrency().unwrap_or(SMALL_WAVE).into()),
    };
    let size = of_load
        .min(LARGEST_WAVE)
        .div_ceil(cell.run.shard().count.max(1).into())
        .max(1);
    match (kind, size) {
        (WalkKind::Floor, 1) => 2,
        (WalkKind::Floor, _) => size as usize / 2,
        _ => size as usize,
    }
}

impl WalkSender<'_> {
    /// Walks these samples, each along the text that `lead` gives for it.
    pub fn walk_all(
        &mut self,
        writer: &mut Writer,
        kind: WalkKind,
        name: &str,
        indices: &[u32],
        lead: impl Fn(RunCell, u32) -> Result<Lead>,
    ) -> Result<Ending> {
        if indices.is_empty() {
            return Ok(Ending::Finished);
        }
        let place = self.batch.due.step.cell;
        let cell = writer.run().cell(place);
        let label = format!("{}, {name}", cell.cell());
        let mut stage = self.batch.progress.stage(label, Some(indices.len() as u64));
        let (size, planned) = (wave_size(cell, kind), cell.planned());
        let is_judged = matches!(kind, WalkKind::Main | WalkKind::Twin);

        let slots = if is_judged && !planned.cache_missed {
            size
        } else {
            0
        };
        if is_judged && cell.workload().on_document(0) && !planned.cache_missed {
            self.prefill_document(cell, kind)?;
        }

        for group in indices.chunks(size) {
            let cell = writer.run().cell(place);
            let (mut walks, mut costs) = (Vec::new(), Vec::new());
            for &index in group {
                let reference = match lead(cell, index)? {
                    Lead::Own => None,
                    Lead::Follow(walk) => Some(*walk),
                    Lead::Wait => continue,
                };
                walks.push(self.sample_walk(cell, kind, index, reference.as_ref())?);
                let (input, output) = whole_request(cell, index.into());
                costs.push(input.unwrap_or(0) + output);
            }
            self.prime(cell, &walks)?;
            let ending = self.send(walks, slots, writer)?;
            if ending != Ending::Finished {
                return Ok(ending);
            }
            for tokens in costs {
                stage.spend(tokens);
            }
        }
        Ok(Ending::Finished)
    }
}
