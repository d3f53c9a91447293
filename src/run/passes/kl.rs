//! The KL pass of one cell: a walk of each sample, the noise floor, and a second try at the sample
//! that stands out.

use anyhow::Result;

use crate::executor::Ending;
use crate::model::{KlLimit, Load, Manifest, Pass, Walk, WalkKind};
use crate::run::cost::Costs;
use crate::run::pass::{Batch, Due, Failed, PassKind, SMALL_WAVE, When};
use crate::run::plain;
use crate::run::plain::PLAIN;
use crate::run::references::{Lead, References, leaders};
use crate::run::walk_sender::WalkSender;
use crate::store::{Run, RunCell, Writer};
use crate::tokens::kl;

pub const KIND: PassKind = PassKind {
    pass: Pass::KL,
    name: "KL",
    is_planned: |settings, _, _| settings.kl,
    // Only in the first round is the first backend sure to come before those that follow its text.
    when: When::FirstRound,
    arrange: leaders_first,
    unsent,
    costs,
    send,
    ..PLAIN
};

/// Each of a wave's prompts is held in memory.
const LARGEST_WAVE: u64 = 1024;

const KINDS_OF_WALK: [(WalkKind, &str); 3] = [
    (WalkKind::Main, KIND.name),
    (WalkKind::Floor, NOISE_FLOOR),
    (WalkKind::Resend, "the worst sample again"),
];
const NOISE_FLOOR: &str = "noise floor";

/// Within each workload, the cell that writes the text goes first.
fn leaders_first(manifest: &Manifest, cells: &mut [usize]) {
    let leaders = leaders(manifest);
    cells.sort_by_key(|cell| {
        let workload = manifest.cells[*cell].workload;
        (workload, leaders[&workload] != *cell)
    });
}

/// Each prompt is counted once: the requests that put a server back on the text repeat it, and are
/// meant to hit the cache.
fn costs(run: &Run, due: Due) -> Costs {
    let (cell, mut costs) = (run.cell(due.step.cell), plain::costs(run, due));
    if References::of(cell, due.baseline).wants_floor(cell) {
        costs.push((NOISE_FLOOR, costs[0].1));
    }
    costs
}

fn unsent(run: &Run, due: Due) -> Result<Option<u64>> {
    let (cell, mut count) = (run.cell(due.step.cell), 0);
    let references = References::of(cell, due.baseline);
    for (kind, _) in KINDS_OF_WALK {
        count += unwalked(cell, kind, &references, due)?.len() as u64;
    }
    Ok(Some(count))
}

/// This shard's samples that still need a walk of this kind.
fn unwalked(cell: RunCell, kind: WalkKind, references: &References, due: Due) -> Result<Vec<u32>> {
    match kind {
        WalkKind::Resend => return outlier(cell, references, due.failed),
        WalkKind::Floor if !references.wants_floor(cell) => return Ok(Vec::new()),
        _ => {}
    }
    let mut indices = Vec::new();
    for index in 0..cell.planned().samples_due().min(due.up_to) as u32 {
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
            && let Some(kl) = kl::compare(&reference.tokens, &own.tokens).mean()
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

fn send(batch: &Batch, writer: &mut Writer) -> Result<Ending> {
    let (due, cell) = (batch.due, writer.run().cell(batch.due.step.cell));
    let references = References::of(cell, due.baseline);
    let mut sender = WalkSender::new(cell, batch.backend, due.settings, batch.tokenizer)?;
    if let Some(barrier) = batch.barrier {
        barrier.wait_to_start(&due.step.key())?;
    }
    for (kind, name) in KINDS_OF_WALK {
        let cell = writer.run().cell(due.step.cell);
        let indices = unwalked(cell, kind, &references, due)?;
        if indices.is_empty() {
            continue;
        }
        let mut stage = batch.progress.stage(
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
            let cell = writer.run().cell(due.step.cell);
            let (mut walks, mut costs) = (Vec::new(), Vec::new());
            for &index in group {
                let reference = match references.lead(cell, index)? {
                    _ if kind == WalkKind::Floor => match cell.walk(WalkKind::Main, index)? {
                        None => continue,
                        main => main,
                    },
                    Lead::Own => None,
                    Lead::Follow(walk) => Some(*walk),
                    Lead::Wait => continue,
                };
                walks.push(sender.sample_walk(cell, kind, index, reference.as_ref())?);
                costs.push(cell.sample_of(index.into()).most_tokens());
            }
            let ending = sender.send(due.step.cell, walks, slots, writer)?;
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
