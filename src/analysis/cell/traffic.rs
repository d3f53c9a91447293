//! What chats and traces measure beyond any other pass: each turn apart, and the cache hits beside
//! those that the traffic allows.

use std::collections::BTreeMap;

use serde::Serialize;

use super::distribution::Distribution;
use crate::model::{Pass, Response, Traffic};
use crate::store::RunCell;

/// The answered requests at one turn of their chats.
#[derive(Clone, Debug, Default)]
pub struct TurnTally {
    requests: u64,
    ttfts_ms: Vec<f64>,
    prompt_tokens: u64,
    cached_tokens: Option<u64>,
    reusable_tokens: u64,
    /// The hits that the traffic allows are unknown, as when a prompt could not be tokenized.
    pub lacks_prediction: bool,
}

impl TurnTally {
    pub fn add(&mut self, response: &Response, traffic: &Traffic, our_prompt_tokens: Option<u64>) {
        let mut reusable_tokens = traffic.reusable_tokens.unwrap_or(0);
        // Shares are of the server's count, which may not be ours.
        if let (Some(theirs), Some(ours @ 1..)) = (response.usage.prompt_tokens, our_prompt_tokens)
        {
            reusable_tokens = (reusable_tokens as f64 * theirs as f64 / ours as f64).round() as u64;
        }
        self.join(&TurnTally {
            requests: 1,
            ttfts_ms: Vec::from_iter(response.ttft_ms()),
            prompt_tokens: response
                .usage
                .prompt_tokens
                .or(our_prompt_tokens)
                .unwrap_or(0),
            cached_tokens: response.usage.cached_tokens,
            reusable_tokens,
            lacks_prediction: traffic.reusable_tokens.is_none(),
        });
    }

    pub fn join(&mut self, other: &TurnTally) {
        self.requests += other.requests;
        self.ttfts_ms.extend(&other.ttfts_ms);
        self.prompt_tokens = self.prompt_tokens.saturating_add(other.prompt_tokens);
        if let Some(cached) = other.cached_tokens {
            self.cached_tokens = Some(cached.saturating_add(self.cached_tokens.unwrap_or(0)));
        }
        self.reusable_tokens = self.reusable_tokens.saturating_add(other.reusable_tokens);
        self.lacks_prediction |= other.lacks_prediction;
    }

    /// `cached_tokens` may be the server's counter, where its replies tell none.
    pub fn hits(&self, cached_tokens: Option<u64>) -> CacheHits {
        let share = |tokens: u64| {
            (self.prompt_tokens > 0).then(|| tokens as f64 / self.prompt_tokens as f64)
        };
        CacheHits {
            achieved: cached_tokens.and_then(share),
            allowed: if self.lacks_prediction {
                None
            } else {
                share(self.reusable_tokens)
            },
        }
    }
}

/// Shares of the prompt tokens.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct CacheHits {
    pub achieved: Option<f64>,
    /// What a cache that forgets nothing would have given.
    pub allowed: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TurnResult {
    /// From 1.
    pub turn: u32,
    pub requests: u64,
    pub ttft_ms: Option<Distribution>,
    pub input_tokens: u64,
    pub cached_tokens: Option<u64>,
    pub cache_hits: CacheHits,
}

/// Nothing for traffic in which no chat has a second turn.
pub fn by_turn(
    tallies: BTreeMap<u32, TurnTally>,
    cell: RunCell,
    is_ttft_known: bool,
) -> Vec<TurnResult> {
    let mut results = Vec::new();
    if !has_chats(cell) {
        return results;
    }
    for (turn, tally) in tallies {
        results.push(TurnResult {
            turn: turn + 1,
            requests: tally.requests,
            input_tokens: tally.prompt_tokens,
            cached_tokens: tally.cached_tokens,
            cache_hits: tally.hits(tally.cached_tokens),
            ttft_ms: Distribution::of(tally.ttfts_ms).filter(|_| is_ttft_known),
        });
    }
    results
}

fn has_chats(cell: RunCell) -> bool {
    cell.workload().sessions || cell.chats().count() < cell.planned().samples
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ChatCounts {
    pub begun: u64,
    /// A turn failed, which ends its chat.
    pub failed: u64,
    /// The turns that would have followed those.
    pub turns_not_sent: u64,
}

impl ChatCounts {
    pub fn of(cell: RunCell, only_round: Option<u32>) -> Option<ChatCounts> {
        if !has_chats(cell) {
            return None;
        }
        let (chats, mut counts, mut last_failed) = (cell.chats(), ChatCounts::default(), None);
        for handle in cell.handles(Pass::TIMED) {
            if only_round.is_some_and(|round| round != handle.round) {
                continue;
            }
            let index = u64::from(handle.index);
            let chat = Some((handle.round, chats.of(index)));
            counts.begun += u64::from(chats.opens(index));
            if handle.failed && chat != last_failed {
                last_failed = chat;
                counts.failed += 1;
                for later in index + 1..chats.around(index).end {
                    counts.turns_not_sent +=
                        u64::from(cell.handle(Pass::TIMED, handle.round, later).is_none());
                }
            }
        }
        Some(counts)
    }
}
