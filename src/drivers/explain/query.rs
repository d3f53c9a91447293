//! A follow-up question, the ways to send it, and how far apart two answers are.

use crate::backend;
use crate::model::{Response, SampleBody, SampleEntry};
use crate::stats::mean;
use crate::tokens::gap;

pub const BASELINE: usize = 0;
pub const CANDIDATE: usize = 1;
pub const SIDE_NAMES: [&str; 2] = ["baseline", "candidate"];

#[derive(Clone)]
pub struct Query {
    /// Its length and output limit. Our own texts have no id.
    pub sample: SampleEntry,
    pub wording: Wording,
    pub wants: Wanted,
    /// Queries with the same salt share cache entries. Without one it is cold.
    pub salt: Option<String>,
    /// What the baseline answered in the gate, for when it cannot be asked.
    pub stored: Response,
}

#[derive(Clone)]
pub enum Wording {
    Ids(Vec<u32>),
    /// As users send it, on their route.
    AsWritten(Box<SampleBody>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Logprobs,
    Reply,
    UnstreamedReply,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    Alone,
    Cached,
    Batch,
    CachedBatch,
}

#[derive(Clone)]
pub struct Heard {
    pub response: Response,
    /// The commands that send it again. A stored answer has none.
    pub curl: Option<String>,
}

/// Each side's answers to the same queries.
pub type BothHeard = [Vec<Heard>; 2];

impl Query {
    pub fn of_ids(ids: &[u32], max_tokens: u64) -> Query {
        Query {
            sample: SampleEntry {
                prompt_tokens: Some(ids.len() as u64),
                max_tokens,
                ..SampleEntry::default()
            },
            wording: Wording::Ids(ids.to_vec()),
            wants: Wanted::Logprobs,
            salt: None,
            stored: Response::default(),
        }
    }

    pub fn tokens(&self) -> u64 {
        self.sample.prompt_tokens.unwrap_or(0)
    }

    pub fn is_our_own(&self) -> bool {
        self.sample.id.is_empty()
    }
}

pub fn wanting(queries: &[Query], wants: Wanted) -> Vec<Query> {
    queries
        .iter()
        .map(|query| Query {
            wants,
            ..query.clone()
        })
        .collect()
}

impl Condition {
    pub fn is_batch(self) -> bool {
        matches!(self, Condition::Batch | Condition::CachedBatch)
    }

    pub fn is_cached(self) -> bool {
        matches!(self, Condition::Cached | Condition::CachedBatch)
    }

    pub fn in_words(self) -> &'static str {
        match self {
            Condition::Alone => "alone and cold",
            Condition::Cached => "on a cache hit",
            Condition::Batch => "in a batch",
            Condition::CachedBatch => "in a batch of cache hits",
        }
    }
}

/// There is none where a side gave no logprobs.
pub fn gap_between(a: &Heard, b: &Heard) -> Option<f64> {
    let is_broken = |own: &Heard| {
        own.response
            .failure
            .as_ref()
            .is_some_and(backend::is_about_nan)
    };
    if is_broken(a) != is_broken(b) {
        return Some(gap::NOT_A_NUMBER);
    }
    gap::between(&a.response.logprobs, &b.response.logprobs)
}

pub fn gaps(a: &[Heard], b: &[Heard]) -> Vec<f64> {
    a.iter()
        .zip(b)
        .filter_map(|(a, b)| gap_between(a, b))
        .collect()
}

pub fn mean_gap(a: &[Heard], b: &[Heard]) -> Option<f64> {
    mean(&gaps(a, b))
}

/// A gap as people are told it: the root of the mean square, in nats.
pub fn apart(gap: f64) -> String {
    crate::wording::nats(gap.sqrt())
}

/// Whether any of these cold requests was mostly served from a cache.
pub fn any_was_warm(heard: &BothHeard) -> bool {
    // A server may keep a few tokens that all prompts begin with.
    const FEWEST_CACHED: u64 = 8;
    let live = heard.iter().flatten().filter(|own| own.curl.is_some());
    live.map(|own| &own.response.usage).any(|usage| {
        usage.cached_tokens >= Some(FEWEST_CACHED.max(usage.prompt_tokens.unwrap_or(0) / 2))
    })
}

/// The side that passed over its likeliest token, the candidate first.
pub fn side_with_wrong_picks(heard: &BothHeard) -> Option<usize> {
    let has_any = |own: &Heard| gap::wrong_picks(&own.response.logprobs).next().is_some();
    [CANDIDATE, BASELINE]
        .into_iter()
        .find(|side| heard[*side].iter().any(has_any))
}
