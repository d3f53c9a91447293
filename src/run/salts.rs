//! The cache salts of passes and walks. No other run has the same.

use super::pass::Step;
use crate::config::Settings;
use crate::model::WalkKind;
use crate::store::RunCell;
use crate::{runtime, seed};

/// All rungs of this cell's ladder share it, and no other backend.
fn of_ladder(cell: RunCell, purpose: &str) -> String {
    let (own, salt_seed) = (cell.cell(), cell.run.manifest.salt_seed);
    seed::hash(format!(
        "{salt_seed} {} {} {} {purpose}",
        own.backend,
        own.task,
        own.load_label()
    ))
}

/// The shards of a trace have only their folder in common, and must still share its prefixes.
pub fn of_pass(cell: RunCell, step: Step, settings: &Settings) -> String {
    if cell.workload().ladder {
        return of_ladder(cell, &format!("{} {}", step.kind.name, step.round));
    }
    let is_trace = cell
        .samples()
        .first()
        .is_some_and(|sample| sample.at_ms().is_some());
    if is_trace && settings.shard.is_some() {
        return seed::hash(format!("{} {}", of_shards(&cell.run.folder), step.key()));
    }
    seed::hash(format!(
        "{} {} {}",
        runtime::unix_micros(),
        std::process::id(),
        cell.cell()
    ))
}

/// What the shards of one run have in common, given the folder of one.
pub fn of_shards(folder: &std::path::Path) -> String {
    let shared = folder.parent().unwrap_or(folder);
    let made = shared.metadata().and_then(|facts| facts.created()).ok();
    format!("{:?} {made:?}", shared.file_name())
}

/// Whether a sample's prompt is meant to hit the cache entries of others.
pub fn shares_cache(cell: RunCell, index: u32) -> bool {
    let workload = cell.workload();
    if workload.ladder {
        workload.on_document(index.into())
    } else {
        workload.shares_prefix || workload.sessions
    }
}

/// Walks share entries where the workload's own requests do. A reply's walk has the salt of its
/// sample's, so that the prompt is not prefilled again.
pub fn of_walk(cell: RunCell, kind: WalkKind, index: u32) -> String {
    let (workload, is_shared) = (cell.workload(), shares_cache(cell, index));
    let purpose = match kind {
        WalkKind::Twin => "twin",
        WalkKind::Floor if !is_shared => "floor",
        WalkKind::Resend if !is_shared => "resend",
        _ => "walk",
    };
    if workload.on_document(index.into()) {
        return of_ladder(cell, purpose);
    }
    let group = if is_shared && workload.shares_prefix {
        0
    } else {
        cell.chats().of(index.into())
    };
    seed::hash(format!(
        "{} {} {purpose} {group}",
        cell.run.manifest.salt_seed,
        cell.cell()
    ))
}
