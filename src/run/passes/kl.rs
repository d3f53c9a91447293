//! The KL pass of one cell: a walk of each sample, the noise floor, and a second try at the sample
//! that stands out.

use anyhow::Result;

use crate::executor::Ending;
use crate::model::{Extent, KlLimit, Manifest, Pass, WalkKind, ladder};
use crate::run::cost::{Cost, Costs, whole_request};
use crate::run::ladder::{QUESTION_TOKENS, rung_below};
use crate::run::pass::{Batch, Due, Failed, PassKind, When};
use crate::run::plain;
use crate::run::plain::PLAIN;
use crate::run::walks;
use crate::run::walks::WalkSender;
use crate::run::walks::references::{Lead, References, leaders};
use crate::store::{Run, RunCell, Writer};
use crate::tokens::kl;

pub const KIND: PassKind = PassKind {
    pass: Pass::KL,
    name: "KL",
    is_planned: |settings, workload, _| settings.kl || !workload.drawn_for_kl.is_empty(),
    // Only in the first round is the first backend sure to come before those that follow its text.
    when: When::FirstRound,
    arrange: leaders_first,
    extent: |planned, _| Extent::Requests(planned.walks_due()),
    unsent,
    costs,
    send,
    ..PLAIN
};

const KINDS_OF_WALK: [(WalkKind, &str); 3] = [
    (WalkKind::Main, KIND.name),
    (WalkKind::Floor, NOISE_FLOOR),
    (WalkKind::Resend, "the worst sample again"),
];

const NOISE_FLOOR: &str = "noise floor";

/// `auto` does not use the floor. These few serve a later gate that asks for `floor`.
const FLOORS_UNDER_AUTO: u64 = 4;

/// Some engines cache only blocks of thousands of tokens, so a miss is tried again up to here.
const LONGEST_SECOND_CHANCE: u64 = 8 << 10;

/// Within each workload, the cell that writes the text goes first.
fn leaders_first(manifest: &Manifest, cells: &mut [usize]) {
    let leaders = leaders(manifest);
    cells.sort_by_key(|cell| {
        let workload = manifest.cells[*cell].workload;
        (workload, leaders[&workload] != *cell)
    });
}

/// How many samples get a walk for the floor.
fn floors(cell: RunCell, references: &References) -> u64 {
    let planned = cell.planned();
    if !references.wants_floor(cell) || planned.cache_missed {
        0
    } else if cell.workload().limits.max_kl == Some(KlLimit::Auto)
        || !cell.workload().drawn_for_kl.is_empty()
    {
        planned.walks_due().min(FLOORS_UNDER_AUTO)
    } else {
        planned.walks_due()
    }
}

/// Each prompt is counted once: the requests that put a server back on the text repeat it, and are
/// meant to hit the cache.
fn costs(run: &Run, due: Due) -> Costs {
    let (cell, mut costs) = (run.cell(due.step.cell), plain::costs(run, due));
    let floors = floors(cell, &References::of(cell, due.baseline));
    let floor = Cost::of(Extent::Requests(floors), |index| {
        let (input, output) = whole_request(cell, index);
        if cell.workload().on_document(index) {
            (Some(QUESTION_TOKENS), output)
        } else {
            (input, output)
        }
    });
    costs.push((NOISE_FLOOR, floor));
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

fn unwalked(cell: RunCell, kind: WalkKind, references: &References, due: Due) -> Result<Vec<u32>> {
    match kind {
        WalkKind::Resend => outlier(cell, references, due.failed),
        WalkKind::Floor => {
            let up_to = due.up_to.min(floors(cell, references));
            walks::unwalked(cell, kind, Due { up_to, ..due })
        }
        _ => walks::unwalked(cell, kind, due),
    }
}

/// The sample that is furthest from its reference, if that is far enough to fail by itself and it
/// has not been resent.
fn outlier(cell: RunCell, references: &References, failed: Failed) -> Result<Vec<u32>> {
    let (mut kls, mut worst, mut furthest) = (Vec::new(), Vec::new(), 0.0);
    for handle in cell.walk_handles(WalkKind::Main) {
        if let Lead::Follow(reference) = references.lead(cell, handle.index)?
            && let Some(own) = cell.walk(WalkKind::Main, handle.index)?
            && kl::same_prompt(&reference, &own)
            && let Some(kl) = kl::compare(&reference.tokens, &own.tokens).mean()
        {
            kls.push(kl);
            if kl > furthest {
                (worst, furthest) = (vec![handle.index], kl);
            }
        }
    }
    let far_over = kl::far_over(cell.workload().limits.max_kl, &mut kls);
    worst.retain(|index| {
        furthest > far_over && cell.walk_handle(WalkKind::Resend, *index).is_none()
    });
    for handle in cell.walk_handles(WalkKind::Resend) {
        if handle.failed && failed == Failed::Retry {
            worst.push(handle.index);
        }
    }
    Ok(worst)
}

fn send(batch: &Batch, writer: &mut Writer) -> Result<Ending> {
    let (due, cell) = (batch.due, writer.run().cell(batch.due.step.cell));
    let references = References::of(cell, due.baseline);
    let mut sender = walks::begin(batch, cell)?;
    watch_cache(&mut sender, writer, due.step.cell)?;

    for (kind, name) in KINDS_OF_WALK {
        let indices = unwalked(writer.run().cell(due.step.cell), kind, &references, due)?;
        let lead = |cell: RunCell, index| match kind {
            WalkKind::Floor => Lead::along_main(cell, index),
            _ => references.lead(cell, index),
        };
        let ending = sender.walk_all(writer, kind, name, &indices, lead)?;
        if ending != Ending::Finished {
            return Ok(ending);
        }
    }
    Ok(Ending::Finished)
}

/// Cuts a rung down to a few questions if each would prefill the whole document.
fn watch_cache(sender: &mut WalkSender, writer: &mut Writer, place: usize) -> Result<()> {
    let cell = writer.run().cell(place);
    let (planned, length) = (cell.planned(), cell.cell().length.unwrap_or(0));
    let questions = ladder::questions_without_cache(length, planned.samples);
    let has_begun = planned.cache_missed || cell.walk_handles(WalkKind::Main).next().is_some();
    if !cell.workload().on_document(0)
        || !cell.workload().drawn_for_kl.is_empty()
        || questions == planned.samples
        || has_begun
    {
        return Ok(());
    }
    let is_known = length > LONGEST_SECOND_CHANCE
        && rung_below(cell).is_some_and(|below| below.planned().cache_missed);
    if !is_known && !sender.misses_cache(cell)? {
        return Ok(());
    }
    writer.update_manifest(|manifest| manifest.cells[place].miss_cache(questions))
}
