//! The KL pass of one cell: a trace of each sample, the noise floor, and a second try at the sample
//! that stands out.

use anyhow::Result;

use super::batch::Batch;
use super::pass::SMALL_WAVE;
use super::references::{Lead, References};
use super::tracer::Tracer;
use super::unsent::Failed;
use crate::executor::Ending;
use crate::model::{KlLimit, Load, TraceKind};
use crate::store::{Run, RunCell, Writer};
use crate::traces;

/// Each of a wave's prompts is held in memory.
const LARGEST_WAVE: u64 = 1024;

/// This shard's samples, among the first `up_to`, that still need a trace of this kind.
fn unsent(cell: RunCell, kind: TraceKind, up_to: u64, failed: Failed) -> Vec<u32> {
    let mut indices = Vec::new();
    for index in 0..cell.planned().samples_due().min(up_to) as u32 {
        let is_done = cell
            .trace_slot(kind, index)
            .is_some_and(|slot| !slot.failed || failed == Failed::Keep);
        if cell.run.shard().owns_trace(index.into()) && !is_done {
            indices.push(index);
        }
    }
    indices
}

/// The samples that have no floor yet, and a text to measure it on.
fn unsent_floors(
    cell: RunCell,
    references: &References,
    up_to: u64,
    failed: Failed,
) -> Result<Vec<u32>> {
    let mut indices = Vec::new();
    if references.wants_floor(cell) {
        for index in unsent(cell, TraceKind::Floor, up_to, failed) {
            if cell
                .trace(TraceKind::Main, index)?
                .is_some_and(|trace| trace.failure.is_none() && !trace.tokens.is_empty())
            {
                indices.push(index);
            }
        }
    }
    Ok(indices)
}

/// The sample that is furthest from its reference, if that is far enough to fail by itself and it
/// has not been resent.
fn outlier(cell: RunCell, references: &References, failed: Failed) -> Result<Vec<u32>> {
    let limit = match cell.workload().limits.max_kl {
        Some(KlLimit::Nats(nats)) => nats,
        _ => KlLimit::LEAST_NATS,
    };
    let (mut worst, mut furthest) = (Vec::new(), KlLimit::OUTLIER * limit);
    for slot in cell.trace_slots(TraceKind::Main) {
        if let Lead::Follow(reference) = references.lead(cell, slot.index)?
            && let Some(own) = cell.trace(TraceKind::Main, slot.index)?
            && traces::same_prompt(&reference, &own)
            && let Some(kl) = traces::compare(&reference, &own).mean()
            && kl > furthest
        {
            (worst, furthest) = (vec![slot.index], kl);
        }
    }
    worst.retain(|index| cell.trace_slot(TraceKind::Resend, *index).is_none());
    for slot in cell.trace_slots(TraceKind::Resend) {
        if slot.failed && failed == Failed::Retry {
            worst.push(slot.index);
        }
    }
    Ok(worst)
}

pub fn has_unsent_traces(
    cell: RunCell,
    baseline: Option<&Run>,
    up_to: u64,
    failed: Failed,
) -> Result<bool> {
    let references = References::of(cell, baseline);
    Ok(!unsent(cell, TraceKind::Main, up_to, failed).is_empty()
        || !unsent_floors(cell, &references, up_to, failed)?.is_empty()
        || !outlier(cell, &references, failed)?.is_empty())
}

/// How many of this shard's samples go side by side.
fn wave_size(cell: RunCell, kind: TraceKind) -> usize {
    let planned = cell.planned();
    let requests = planned.requests.unwrap_or(u64::MAX);
    let of_load = match planned.cell.load {
        Load::AllAtOnce => requests,
        load => requests.min(load.concurrency().unwrap_or(SMALL_WAVE).into()),
    };
    let size = of_load
        .min(LARGEST_WAVE)
        .div_ceil(cell.run.shard().count.max(1).into())
        .max(1);
    match (kind, size) {
        (TraceKind::Floor, 1) => 2,
        (TraceKind::Floor, _) => size as usize / 2,
        _ => size as usize,
    }
}

impl Batch<'_> {
    pub fn send_traces(
        &self,
        baseline: Option<&Run>,
        up_to: u64,
        failed: Failed,
        writer: &mut Writer,
    ) -> Result<Ending> {
        let cell = writer.run().cell(self.step.cell);
        let references = References::of(cell, baseline);
        let mut tracer = Tracer::new(cell, self.backend, self.settings, self.tokenizer)?;
        if let Some(barrier) = self.barrier {
            barrier.wait_to_start(self.step)?;
        }
        for (kind, name) in [
            (TraceKind::Main, "KL"),
            (TraceKind::Floor, "noise floor"),
            (TraceKind::Resend, "the worst sample again"),
        ] {
            let cell = writer.run().cell(self.step.cell);
            let indices = match kind {
                TraceKind::Floor => unsent_floors(cell, &references, up_to, failed)?,
                TraceKind::Resend => outlier(cell, &references, failed)?,
                _ => unsent(cell, kind, up_to, failed),
            };
            if indices.is_empty() {
                continue;
            }
            let mut stage = self.progress.stage(
                format!("{}, {name}", cell.cell()),
                Some(indices.len() as u64),
            );
            let size = wave_size(cell, kind);
            // Only a cell with too few samples for its load is worth the cost of repeats.
            let slots = if kind == TraceKind::Main && size as u64 > cell.planned().samples {
                size
            } else {
                0
            };
            for group in indices.chunks(size) {
                let cell = writer.run().cell(self.step.cell);
                let (mut walkers, mut costs) = (Vec::new(), Vec::new());
                for &index in group {
                    let reference = match references.lead(cell, index)? {
                        _ if kind == TraceKind::Floor => cell.trace(TraceKind::Main, index)?,
                        Lead::Own => None,
                        Lead::Follow(trace) => Some(*trace),
                        Lead::Wait => continue,
                    };
                    walkers.push(tracer.walker(cell, kind, index, reference.as_ref())?);
                    costs.push(cell.sample_of(index.into()).most_tokens());
                }
                let ending = tracer.send(self.step.cell, walkers, slots, writer)?;
                if ending != Ending::Finished {
                    return Ok(ending);
                }
                for tokens in costs {
                    stage.spend(tokens);
                }
            }
        }
        Ok(Ending::Finished)
    }
}
