//! Walks a server along those of its replies that are unlike the baseline's. They came without
//! logprobs, so only this tells a tie from a fault.

use std::collections::HashMap;

use anyhow::Result;

use crate::executor::Ending;
use crate::model::{Extent, Pass, Response, WalkKind};
use crate::run::pass::{Batch, Due, Failed, PassKind};
use crate::run::plain::PLAIN;
use crate::run::walks::{self, references};
use crate::store::{Handle, Run, RunCell, Writer};
use crate::tokens::common_prefix;

pub const KIND: PassKind = PassKind {
    pass: Pass::REPLIES,
    name: "replies that differ",
    is_planned: |settings, workload, _| {
        settings.traces_replies(workload.limits) && !workload.forced
    },
    extent: |_, _| Extent::Requests(0),
    unsent,
    send,
    ..PLAIN
};

/// Those that part soonest are walked, since a tie can come anywhere and a fault seldom waits.
const MOST_WALKED: usize = 32;

/// What is to be walked is known only when the answers are in.
fn unsent(run: &Run, due: Due) -> Result<Option<u64>> {
    let cell = run.cell(due.step.cell);
    let is_to_retry = due.failed == Failed::Retry
        && cell
            .walk_handles(WalkKind::Reply)
            .any(|handle| handle.failed);
    let is_due = cell.planned().has_new_replies && cell.planned().samples_due() > 0;
    Ok(Some(u64::from(is_due || is_to_retry)))
}

fn answered<'a>(cell: RunCell<'a>) -> impl Iterator<Item = &'a Handle> {
    cell.handles(cell.answer_pass())
        .iter()
        .filter(|handle| !handle.failed)
}

/// For each sample that needs a walk, the reply that leaves the other side's soonest.
fn unlike(cell: RunCell, other: RunCell, failed: Failed) -> Result<Vec<(u32, Response)>> {
    let mut theirs: HashMap<&str, Vec<Handle>> = HashMap::new();
    for handle in answered(other) {
        theirs
            .entry(&other.sample_of(handle.index.into()).id)
            .or_default()
            .push(*handle);
    }
    let mut soonest: HashMap<u32, (usize, Handle)> = HashMap::new();
    let mut known: HashMap<&str, Vec<String>> = HashMap::new();
    for handle in answered(cell) {
        let index = handle.index % cell.planned().samples as u32;
        let id = &*cell.sample_of(index.into()).id;
        let is_done = cell
            .walk_handle(WalkKind::Reply, index)
            .is_some_and(|walk| !walk.failed || failed == Failed::Keep);
        for handle in theirs.remove(id).unwrap_or_default() {
            let (text, texts) = (
                other.run.response(handle)?.full_text(),
                known.entry(id).or_default(),
            );
            if !texts.contains(&text) {
                texts.push(text);
            }
        }
        let (text, texts) = (
            cell.run.response(*handle)?.full_text(),
            known.entry(id).or_default(),
        );
        let shared = texts.iter().map(|own| common_prefix(own, &text)).max();
        if let Some(shared) = shared.filter(|_| !is_done && !texts.contains(&text))
            && soonest.get(&index).is_none_or(|(least, _)| shared < *least)
        {
            soonest.insert(index, (shared, *handle));
        }
    }
    let mut ranked = Vec::from_iter(soonest);
    ranked.sort_by_key(|(index, (shared, _))| (*shared, *index));
    let mut replies = Vec::new();
    for (index, (_, handle)) in ranked.into_iter().take(MOST_WALKED) {
        replies.push((index, cell.run.response(handle)?));
    }
    Ok(replies)
}

fn send(batch: &Batch, writer: &mut Writer) -> Result<Ending> {
    let (due, cell) = (batch.due, writer.run().cell(batch.due.step.cell));
    let mut sender = walks::begin(batch, cell)?;
    // A walk has no nonce; and without a cache each of its steps would prefill the document.
    let can_walk = !cell.planned().cache_missed && (!cell.has_nonces() || cell.has(Pass::NATURAL));
    if let Some(other) = references::counterpart(cell, due.baseline).filter(|_| can_walk) {
        let replies = unlike(cell, other, due.failed)?;
        let ending = sender.trace_all(writer, KIND.name, replies)?;
        if ending != Ending::Finished {
            return Ok(ending);
        }
    }
    writer.update_manifest(|manifest| manifest.cells[due.step.cell].has_new_replies = false)?;
    Ok(Ending::Finished)
}
