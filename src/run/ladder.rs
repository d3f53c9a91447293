//! What the rungs of a ladder have in common when they are sent.

use crate::seed;
use crate::store::RunCell;

/// About what a question adds to a prefix that is cached.
pub const QUESTION_TOKENS: u64 = 16;

/// A salt that all rungs of this cell's ladder share, and no other run or backend.
pub fn salt(cell: RunCell, purpose: &str) -> String {
    let (own, manifest) = (cell.cell(), &cell.run.manifest);
    seed::hash(format!(
        "{} {} {} {} {purpose}",
        manifest.salt_seed,
        own.backend,
        own.task,
        own.load_label()
    ))
}

/// The next shorter rung that is on the same document.
pub fn rung_below(cell: RunCell) -> Option<RunCell> {
    let own = cell.cell();
    let earlier = cell.run.cells().take(cell.index);
    earlier
        .filter(|other| {
            let theirs = other.cell();
            other.workload().on_document(0)
                && (&theirs.task, &theirs.backend) == (&own.task, &own.backend)
                && (theirs.load, theirs.cache) == (own.load, own.cache)
        })
        .last()
}

/// The tokens of a request's prompt that no earlier request has left in the cache.
pub fn uncached_tokens(cell: RunCell, request: u64) -> Option<u64> {
    let whole = cell.sample_of(request).prompt_tokens?;
    let index = request % cell.planned().samples;
    if !cell.workload().on_document(index) || cell.planned().cache_missed {
        return Some(whole);
    }
    if request > 0 {
        return Some(QUESTION_TOKENS);
    }
    let cached = rung_below(cell).and_then(|below| below.sample_of(0).prompt_tokens);
    Some(whole.saturating_sub(cached.unwrap_or(0)) + QUESTION_TOKENS)
}
