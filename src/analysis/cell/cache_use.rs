//! Whether a cell's timed prompts may have come from a cache without our seeing it.

use super::view::CellView;
use crate::backend;
use crate::model::Freshness;
use crate::model::{Cache, Pass};

fn tells_hits(side: CellView) -> bool {
    side.facts
        .rounds
        .iter()
        .any(|round| round.cached_tokens.is_some())
}

/// Nothing kept the timed prompts from a cache that may have had them, and no hits are told.
pub fn may_have_hit_the_cache_unseen(side: CellView) -> bool {
    let (rounds, freshness) = (&side.facts.rounds, side.workload().freshness);
    let sent_again = rounds
        .iter()
        .any(|round| round.sent_again || (round.resumed && !side.has_nonces()));
    let repeats_samples = rounds
        .iter()
        .any(|round| round.sent > side.planned().samples);
    let is_launched = side.run.manifest.launches(&side.cell().backend);
    // A server that we did not start may have had these prompts from anyone.
    let were_sent_before = (!is_launched && freshness != Freshness::NotNeeded)
        || sent_again
        || repeats_samples
        || rounds.iter().any(|round| round.number > 0)
        || side.has(Pass::NATURAL)
        || shares_prompts(side);
    match side.cell().cache {
        Cache::Warm | Cache::Unknown => false,
        _ if freshness == Freshness::Pictures => were_sent_before,
        _ if freshness == Freshness::Retouched => sent_again || side.run.manifest.nonces_reused,
        _ if tells_hits(side) => false,
        Cache::Cold | Cache::Flush if side.can_be_kept_cold() => false,
        Cache::Flush => repeats_samples,
        // A nonce is the same on every backend.
        _ if side.has_nonces() => {
            sent_again || side.run.manifest.nonces_reused || shares_prompts(side)
        }
        _ => were_sent_before,
    }
}

/// Whether its time to the first token may be that of a cache, and so is not given.
pub fn has_unknown_prefill(side: CellView) -> bool {
    side.workload().freshness != Freshness::NotNeeded && may_have_hit_the_cache_unseen(side)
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
            && (!side.has_nonces() || own.load == theirs.load)
        {
            return true;
        }
    }
    false
}
