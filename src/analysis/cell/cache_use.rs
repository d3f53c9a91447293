//! Whether a cell's timed prompts may have come from a cache without our seeing it.

use super::view::CellView;
use crate::backend;
use crate::model::{Api, Cache, ColdCache, Pass};

fn tells_hits(side: CellView) -> bool {
    side.facts
        .rounds
        .iter()
        .any(|round| round.cached_tokens.is_some())
}

/// Whether a request can keep this server from using its cache.
fn has_means(side: CellView) -> bool {
    let sends_chat = side.workload().api == Api::Chat && !side.run.manifest.token_ids;
    match side.backend().map(|info| info.can().cold_cache) {
        Some(ColdCache::Unsupported) => false,
        Some(ColdCache::SaltOnChat) => sends_chat,
        _ => true,
    }
}

/// The server tells no hits and cannot be kept from them, and it had been sent some of the timed
/// prompts before.
pub fn may_have_hit_the_cache_unseen(side: CellView) -> bool {
    if tells_hits(side) {
        return false;
    }
    let sent_again = side
        .facts
        .rounds
        .iter()
        .any(|round| round.sent_again || round.resumed);
    let repeats_samples = side
        .facts
        .rounds
        .iter()
        .any(|round| round.sent > side.planned().samples);
    match side.cell().cache {
        Cache::Cold => {
            !has_means(side)
                && (sent_again
                    || repeats_samples
                    || side.facts.rounds.iter().any(|round| round.number > 0)
                    || side.has(Pass::NATURAL)
                    || shares_prompts(side))
        }
        Cache::Flush => !has_means(side) && repeats_samples,
        // A nonce comes with no salt, and is the same on every backend.
        Cache::Nonce => sent_again || side.run.manifest.nonces_reused || shares_prompts(side),
        Cache::Warm | Cache::Unknown => false,
    }
}

/// Whether another cell sent the same prompts to the same server: at another load, or under another
/// name.
fn shares_prompts(side: CellView) -> bool {
    let manifest = &side.run.manifest;
    let url = side.backend().and_then(|info| info.url.as_deref());

    // The cells of one workload stand together.
    let earlier = manifest.cells[..side.index]
        .iter()
        .rev()
        .take_while(|other| other.workload == side.planned().workload);
    for other in earlier {
        let (own, theirs) = (side.cell(), &other.cell);
        let their_url = manifest
            .backend(&theirs.backend)
            .and_then(|info| info.url.as_deref());
        let is_alias = !manifest.launches(&own.backend)
            && url
                .zip(their_url)
                .is_some_and(|(a, b)| backend::is_same_server(a, b));
        if (own.backend == theirs.backend || is_alias)
            && (own.cache != Cache::Nonce || own.load == theirs.load)
        {
            return true;
        }
    }
    false
}
