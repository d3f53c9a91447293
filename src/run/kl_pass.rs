//! The KL pass of one cell: a walk of each sample, the noise floor, and a second try at the sample
//! that stands out.

use anyhow::Result;

use super::batch::Batch;
use super::pass::SMALL_WAVE;
use super::references::{Lead, References};
use super::unsent::Failed;
use super::walk_sender::WalkSender;
use crate::executor::Ending;
use crate::model::{KlLimit, Load, WalkKind};
use crate::store::{Run, RunCell, Writer};
use crate::tokens::kl;

/// Each of a wave's prompts is held in memory.
const LARGEST_WAVE: u64 = 1024;

/// This shard's samples, among the first `up_to`, that still need a walk of this kind.
fn unsent(cell: RunCell, kind: WalkKind, up_to: u64, failed: Failed) -> Vec<u32> {
    let mut indices = Vec::new();
    for index in 0..cell.planned().samples_due().min(up_to) as u32 {
        let is_done = cell
            .walk_handle(kind, index)
            .is_some_and(|handle| !handle.failed || failed == Failed::Keep);
        if cell.run.shard().owns_walk(index.into()) && !is_done {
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
        for index in unsent(cell, WalkKind::Floor, up_to, failed) {
            if cell
                .walk(WalkKind::Main, index)?
                .is_some_and(|walk| walk.failure.is_none() && !walk.tokens.is_empty())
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
    for handle in cell.walk_handles(WalkKind::Main) {
        if let Lead::Follow(reference) = references.lead(cell, handle.index)?
            && let Some(own) = cell.walk(WalkKind::Main, handle.index)?
            && kl::same_prompt(&reference, &own)
            && let Some(kl) = kl::compare(&reference, &own).mean()
            && kl > furthest
        {
            (worst, furthest) = (vec![handle.index], kl);
        }
    }
    worst.retain(|index| cell.walk_handle(WalkKind::Resend, *index).is_none());
    for handle in cell.walk_handles(WalkKind::Resend) {
        if handle.failed && failed == Failed::Retry {
            worst.push(handle.index);
        }
    }
    Ok(worst)
}

pub fn has_unsent_walks(
    cell: RunCell,
    baseline: Option<&Run>,
    up_to: u64,
    failed: Failed,
) -> Result<bool> {
    let references = References::of(cell, baseline);
    Ok(!unsent(cell, WalkKind::Main, up_to, failed).is_empty()
        || !unsent_floors(cell, &references, up_to, failed)?.is_empty()
        || !outlier(cell, &references, failed)?.is_empty())
}

/// How many of this shard's samples go side by side.
fn wave_size(cell: RunCell, kind: WalkKind) -> usize {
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
        (WalkKind::Floor, 1) => 2,
        (WalkKind::Floor, _) => size as usize / 2,
        _ => size as usize,
    }
}

impl Batch<'_> {
    pub fn send_walks(
        &self,
        baseline: Option<&Run>,
        up_to: u64,
        failed: Failed,
        writer: &mut Writer,
    ) -> Result<Ending> {
        let cell = writer.run().cell(self.step.cell);
        let references = References::of(cell, baseline);
        let mut sender = WalkSender::new(cell, self.backend, self.settings, self.tokenizer)?;
        if let Some(barrier) = self.barrier {
            barrier.wait_to_start(self.step)?;
        }
        for (kind, name) in [
            (WalkKind::Main, "KL"),
            (WalkKind::Floor, "noise floor"),
            (WalkKind::Resend, "the worst sample again"),
        ] {
            let cell = writer.run().cell(self.step.cell);
            let indices = match kind {
                WalkKind::Floor => unsent_floors(cell, &references, up_to, failed)?,
                WalkKind::Resend => outlier(cell, &references, failed)?,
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
            let slots = if kind == WalkKind::Main && size as u64 > cell.planned().samples {
                size
            } else {
                0
            };
            for group in indices.chunks(size) {
                let cell = writer.run().cell(self.step.cell);
                let (mut walks, mut costs) = (Vec::new(), Vec::new());
                for &index in group {
                    let reference = match references.lead(cell, index)? {
                        _ if kind == WalkKind::Floor => cell.walk(WalkKind::Main, index)?,
                        Lead::Own => None,
                        Lead::Follow(walk) => Some(*walk),
                        Lead::Wait => continue,
                    };
                    walks.push(sender.sample_walk(cell, kind, index, reference.as_ref())?);
                    costs.push(cell.sample_of(index.into()).most_tokens());
                }
                let ending = sender.send(self.step.cell, walks, slots, writer)?;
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
