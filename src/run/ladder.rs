//! What the rungs of a ladder have in common when they are sent.

use crate::store::RunCell;

/// About what a question adds to a prefix that is cached.
pub const QUESTION_TOKENS: u64 = 16;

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
    let sample = cell.sample_of(request);
    // A ladder's cost can be told without a tokenizer, and the few chats beside it should not hide it.
    let has_ladder = cell.run.manifest.workloads.iter().any(|own| own.ladder);
    let whole = sample
        .prompt_tokens
        .or(has_ladder.then_some(sample.size / 3))?;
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
