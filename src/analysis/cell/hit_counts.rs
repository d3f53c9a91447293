//! Whether a server's count of cached tokens means hits at all.

use anyhow::Result;

use super::round::Round;
use crate::model::{Cache, Pass};
use crate::store::RunCell;

/// Where prefill and decoding are split, the decoder counts all that it was handed as cached. That
/// shows on a prompt that cannot have been sent before: a warm-up's, or else a salted one.
pub fn counts_new_prompts_as_cached(cell: RunCell, rounds: &[Round]) -> Result<bool> {
    if rounds.is_empty() || !rounds.iter().all(|round| round.cached_share() >= Some(1.0)) {
        return Ok(false);
    }
    if let Some(handle) = cell
        .handles(Pass::WARM_UP)
        .iter()
        .find(|handle| !handle.failed)
    {
        let usage = cell.run.response(*handle)?.usage;
        return Ok(usage.cached_tokens.is_some() && usage.cached_tokens >= usage.prompt_tokens);
    }
    let has_new_nonces = cell.has_nonces() && !cell.run.manifest.nonces_reused;
    Ok(has_new_nonces || (cell.cell().cache == Cache::Cold && cell.can_be_kept_cold()))
}
