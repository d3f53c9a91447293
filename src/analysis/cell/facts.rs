//! All that is known of one cell. Of each request only a few numbers are kept.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU32;

use super::round::{Latency, Round};
use super::scores::Scores;
use super::traffic::ChatCounts;
use super::untimed::Untimed;
use crate::model::{ArrivalClock, ClientHealth, Drafts, FailureKind, PassLog};
use crate::seed::Fingerprint;
use crate::store::Handle;

/// A share of cached prompt tokens below this is a chat template's opening, not a warm cache.
pub const WARM_SHARE: f64 = 0.1;

/// What comparisons need of one request. The rest is read from its record on demand.
#[derive(Clone, Copy)]
pub struct RequestFacts {
    pub handle: Handle,
    pub prompt_hash: Option<Fingerprint>,
    /// The server's count.
    pub prompt_tokens: Option<u32>,
    /// This is equal for equal messages, reasoning and calls included.
    pub text_hash: u64,
    /// This is equal for equal tool calls.
    pub calls_hash: Option<NonZeroU32>,
    pub has_reasoning: bool,
    /// It is empty, or holds nothing but reasoning.
    pub lacks_an_answer: bool,
    /// By the headline scorer.
    pub score: Option<f64>,
}

/// How often something happened, and the one case that a warning quotes.
pub struct Occurrences<Case> {
    pub count: u64,
    pub case: Option<Case>,
}

impl<Case> Default for Occurrences<Case> {
    fn default() -> Self {
        Occurrences {
            count: 0,
            case: None,
        }
    }
}

impl<Case> Occurrences<Case> {
    /// The quoted case is the one whose `rank` is least.
    pub fn add<Rank: Ord>(&mut self, case: Case, rank: impl Fn(&Case) -> Rank) {
        self.count += 1;
        if self
            .case
            .as_ref()
            .is_none_or(|known| rank(&case) < rank(known))
        {
            self.case = Some(case);
        }
    }
}

pub struct FailedRequest {
    pub handle: Handle,
    pub message: String,
}

/// The server counted a prompt differently from us.
pub struct Miscount {
    pub handle: Handle,
    pub sample: String,
    pub theirs: u64,
    pub ours: u64,
}

#[derive(Default)]
pub struct CellFacts {
    /// These are in the order of index and round, so that a sample's rounds stand together.
    pub requests: Vec<RequestFacts>,
    /// The values of each further metric, by the line of their record.
    pub other_scores: HashMap<String, HashMap<u32, f64>>,
    /// Answers that reached their output limit.
    pub reached_limit: u64,
    /// How many requests have a record.
    pub sent: u64,
    pub rounds: Vec<Round>,
    pub logs: Vec<PassLog>,
    pub scores: Scores,
    /// Requests that were planned and have no record. A round with a duration that did not end
    /// counts as one.
    pub missing: u64,
    pub failed: Occurrences<FailedRequest>,
    pub failure_kinds: BTreeMap<FailureKind, u64>,
    pub retried: u64,
    pub resends: u64,
    /// Prompts whose tokens both the server and we counted.
    pub counted_by_both: u64,
    pub miscounted: Occurrences<Miscount>,
    /// Replies that should have reached their limit and did not, with the tokens given and those
    /// asked for.
    pub short: Occurrences<(u64, u64)>,
    /// These two are the sums of what the replies told.
    pub drafts: Option<Drafts>,
    pub preemptions: Option<u64>,
    /// The time that all requests were in flight, added up, and the most that were at once.
    pub request_seconds: f64,
    pub peak_in_flight: Option<u64>,
    pub untimed: Untimed,
    pub chats: Option<ChatCounts>,
    /// The least exact that any reply's instants come from.
    pub arrival_clock: Option<ArrivalClock>,
}

impl CellFacts {
    /// How many requests of any pass failed, and how many were not sent or not scored.
    pub fn lost(&self) -> (u64, u64) {
        let missing = self.missing.max(self.untimed.missing) + self.scores.unscored;
        (self.failed.count + self.untimed.failed, missing)
    }

    /// The rounds that speeds are taken from.
    pub fn timed_rounds(&self) -> impl Iterator<Item = &Round> {
        self.rounds.iter().filter(|round| !round.warm)
    }

    /// The values of the timed rounds, in the order of the requests.
    pub fn latencies(&self, kind: Latency) -> Vec<f64> {
        Vec::from_iter(self.timed_rounds().map(|round| round.latencies(kind))).concat()
    }

    /// The worst of any round.
    pub fn client_health(&self) -> ClientHealth {
        let worst = |measure: fn(&ClientHealth) -> Option<f64>| {
            self.logs
                .iter()
                .filter_map(|log| measure(&log.client))
                .reduce(f64::max)
        };
        ClientHealth {
            dispatch_lag_p99_ms: worst(|client| client.dispatch_lag_p99_ms),
            loop_lag_p99_ms: worst(|client| client.loop_lag_p99_ms),
            cpu_share: worst(|client| client.cpu_share),
        }
    }

    /// Each round's request at this place in the pass.
    pub fn requests_at(&self, index: usize) -> &[RequestFacts] {
        let start = self
            .requests
            .partition_point(|request| (request.handle.index as usize) < index);
        let count = self.requests[start..]
            .iter()
            .take_while(|request| request.handle.index as usize == index)
            .count();
        &self.requests[start..start + count]
    }
}

/// The mean over the rounds that were answered and scored.
pub fn mean_score(rounds: &[RequestFacts]) -> Option<f64> {
    let scores: Vec<f64> = rounds.iter().filter_map(|request| request.score).collect();
    crate::stats::mean(&scores)
}
