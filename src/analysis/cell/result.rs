//! What one cell measured, as `summary.json` has it. What was not measured is `null`, never 0.

use std::collections::BTreeMap;

use serde::Serialize;

use super::cache_use::has_unknown_prefill;
use super::distribution::Distribution;
use super::facts::CellFacts;
use super::round::{Latency, Round, cache_hits, total, turns_of};
use super::scores::Scores;
use super::steady::Steady;
use super::traffic::{CacheHits, ChatCounts, TurnResult, by_turn};
use super::view::CellView;
use crate::model::Freshness;
use crate::model::{
    ArrivalClock, Cell, ClientHealth, Drafts, FailureKind, LatencyLimits, Load, Pass, Spent,
    is_default,
};
use crate::pace;
use crate::stats::quantile_of_counts;

impl CellSummary {
    pub fn is_complete(&self) -> bool {
        self.requests.failed + self.missing + self.scores.unscored + self.untimed_lost == 0
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct CellSummary {
    #[serde(flatten)]
    pub cell: Cell,
    pub requests: RequestCounts,
    pub failures: BTreeMap<FailureKind, u64>,
    /// Planned, but not sent.
    pub missing: u64,
    pub retried: u64,
    pub resends: u64,
    #[serde(flatten)]
    pub scores: Scores,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub tokens_estimated: bool,
    pub cached_tokens: Option<u64>,
    pub duration_s: Option<f64>,
    pub requests_per_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
    /// The same while the load held, which leaves out its building up and its draining.
    pub steady: Option<Steady>,
    pub output_tokens_per_s_per_gpu: Option<f64>,
    pub ttft_ms: Option<Distribution>,
    pub tpot_ms: Option<Distribution>,
    pub e2e_ms: Option<Distribution>,
    pub chunk_gap_ms: Option<Distribution>,
    pub queue_ms: Option<Distribution>,
    /// For replies with reasoning.
    pub first_answer_ms: Option<Distribution>,
    /// For replies with tool calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_call_ms: Option<Distribution>,
    /// Under a rate.
    pub e2e_from_due_ms: Option<Distribution>,
    pub batch_ms: Option<Distribution>,
    pub offered_rate: Option<f64>,
    pub concurrency_achieved: Option<Concurrency>,
    pub goodput: Option<Goodput>,
    pub speculation: Option<Speculation>,
    pub preemptions: Option<u64>,
    /// The worst of any round.
    pub client: ClientHealth,
    pub arrival_clock: Option<ArrivalClock>,
    /// These three are for chats and traces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_hits: Option<CacheHits>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chats: Option<ChatCounts>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_turn: Vec<TurnResult>,
    /// Rounds that hit the prefix cache in a cold run, and are left out of the speeds.
    pub warm_rounds: Vec<u32>,
    /// Samples of the logprobs pass or the KL pass that failed or were not sent.
    #[serde(skip_serializing_if = "is_default")]
    pub untimed_lost: u64,
    /// What the KL pass cost, with its floor and any resent sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kl_pass: Option<Spent>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct RequestCounts {
    pub total: u64,
    pub ok: u64,
    pub failed: u64,
}

fn chunk_gaps(rounds: &[&Round]) -> Option<Distribution> {
    let (mut counts, mut sum_ms) = (BTreeMap::new(), 0.0);
    for round in rounds {
        sum_ms += round.gap_sum_ms;
        for (gap_us, count) in &round.gap_counts {
            *counts.entry(*gap_us).or_default() += count;
        }
    }
    let gaps: u64 = counts.values().sum();
    let counts: Vec<(f64, u64)> = counts
        .into_iter()
        .map(|(gap_us, count)| (f64::from(gap_us) / 1000.0, count))
        .collect();
    Distribution::with(sum_ms / gaps as f64, |share| {
        quantile_of_counts(&counts, share)
    })
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Concurrency {
    pub mean: f64,
    pub peak: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Goodput {
    pub limits: LatencyLimits,
    /// Of all requests, failed ones included.
    pub share: f64,
    pub requests_per_s: f64,
    /// Counting only requests whose answer was fully right.
    pub right_per_s: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Speculation {
    pub acceptance_rate: f64,
    /// Tokens a step, the bonus token included.
    pub acceptance_length: Option<f64>,
    pub acceptance_by_position: Vec<f64>,
    pub drafts: Drafts,
}

pub fn result_of(view: CellView) -> CellSummary {
    let (cell, facts) = (view.cell(), view.facts);
    let rounds: Vec<&Round> = facts.timed_rounds().collect();
    let duration_s = seconds(rounds.iter().copied());
    let answered: u64 = rounds.iter().map(|round| round.ok).sum();
    let (mut requests, mut input_tokens, mut output_tokens) = (None, None, None);
    if answered > 0 {
        requests = Some(answered);
        input_tokens = rounds.iter().map(|round| round.prompt_tokens).sum();
        output_tokens = rounds.iter().map(|round| round.output_tokens).sum();
    }
    let has_rates = !resent_chats_under_load(view) && is_known(view, Latency::E2e);
    let per_second = |count: Option<u64>| has_rates.then_some(count? as f64 / duration_s?);
    let is_estimate = |round: &&Round| {
        (output_tokens.is_some() && round.output_by_tokenizer)
            || (input_tokens.is_some() && round.prompt_estimated)
    };
    let latency = |kind| Distribution::of(facts.latencies(kind)).filter(|_| is_known(view, kind));
    let sent = facts.sent;

    CellSummary {
        cell: cell.clone(),
        requests: RequestCounts {
            total: sent,
            ok: sent - facts.failed.count,
            failed: facts.failed.count,
        },
        failures: facts.failure_kinds.clone(),
        missing: facts.missing,
        retried: facts.retried,
        resends: facts.resends,
        scores: facts.scores.clone(),
        input_tokens,
        output_tokens,
        tokens_estimated: rounds.iter().any(is_estimate),
        cached_tokens: total(rounds.iter().map(|round| round.cached_tokens)),
        duration_s,
        requests_per_s: per_second(requests),
        output_tokens_per_s: per_second(output_tokens),
        steady: per_second(output_tokens).and(Steady::of(rounds.iter().map(|round| round.held))),
        output_tokens_per_s_per_gpu: per_second(output_tokens)
            .zip(view.run.manifest.gpus(&cell.backend))
            .map(|(rate, gpus)| rate / gpus as f64),
        arrival_clock: facts.arrival_clock,
        cache_hits: cache_hits(&rounds),
        chats: facts.chats,
        by_turn: by_turn(turns_of(&rounds), view.of, is_known(view, Latency::Ttft)),
        ttft_ms: latency(Latency::Ttft),
        tpot_ms: latency(Latency::Tpot),
        e2e_ms: latency(Latency::E2e),
        chunk_gap_ms: chunk_gaps(&rounds),
        queue_ms: latency(Latency::Queue),
        first_answer_ms: latency(Latency::FirstAnswer),
        first_call_ms: latency(Latency::FirstCall),
        e2e_from_due_ms: latency(Latency::E2eFromDue),
        batch_ms: Distribution::of(batch_times_ms(view)).filter(|_| has_rates),
        offered_rate: offered_rate(view)
            .map(|rate| rate / f64::from(view.run.shard().count.max(1))),
        concurrency_achieved: concurrency(facts),
        goodput: goodput(view, &rounds).filter(|_| has_rates),
        speculation: speculation(facts),
        preemptions: total(facts.logs.iter().map(|log| log.counters.preemptions))
            .or(facts.preemptions),
        client: facts.client_health(),
        untimed_lost: facts.untimed.failed + facts.untimed.missing,
        // A server that gives no usage leaves the cost unknown.
        kl_pass: facts
            .untimed
            .kl_spent
            .filter(|spent| spent.prompt_tokens > 0),
        warm_rounds: facts
            .rounds
            .iter()
            .filter(|round| round.warm)
            .map(|round| round.number)
            .collect(),
    }
}

/// A hit that we cannot see would set the time to the first token. With pictures that is most of a
/// request's time.
pub fn is_known(view: CellView, kind: Latency) -> bool {
    match kind {
        Latency::Tpot | Latency::Queue => true,
        Latency::E2e | Latency::E2eFromDue if view.workload().freshness != Freshness::Pictures => {
            true
        }
        _ => !has_unknown_prefill(view),
    }
}

/// Chats that were interrupted are sent again, so the first part keeps their time but not their
/// tokens.
pub fn resent_chats_under_load(view: CellView) -> bool {
    view.workload().sessions
        && view.cell().load != Load::Concurrent(1)
        && view.facts.timed_rounds().any(|round| round.resumed)
}

/// Arrivals a second, over all shards. Where there are chats, those are what arrives.
fn offered_rate(view: CellView) -> Option<f64> {
    let Some(speedup) = view.cell().load.speedup() else {
        return pace::mean_rate(&view.cell().load);
    };
    let last = view.samples().iter().rfind(|sample| sample.turn() == 0)?;
    let seconds = pace::replayed(last.at_ms()?, speedup).as_secs_f64();
    (seconds > 0.0).then(|| (view.chats().count() - 1) as f64 / seconds)
}

fn seconds<'a>(rounds: impl Iterator<Item = &'a Round>) -> Option<f64> {
    rounds
        .filter_map(|round| round.busy.seconds())
        .reduce(|a, b| a + b)
}

pub fn batch_times_ms(view: CellView) -> Vec<f64> {
    let Load::Batches(size) = view.cell().load else {
        return Vec::new();
    };
    view.facts
        .timed_rounds()
        .flat_map(|round| round.batch_times_ms(size))
        .collect()
}

fn concurrency(facts: &CellFacts) -> Option<Concurrency> {
    Some(Concurrency {
        mean: facts.request_seconds / seconds(facts.rounds.iter())?,
        peak: facts.peak_in_flight?,
    })
}

/// Whether requests were answered, and none has a value for some limit, as when nothing is streamed.
fn is_unmeasured(limits: LatencyLimits, rounds: &[&Round]) -> bool {
    let none_has = |kind| rounds.iter().all(|round| round.latencies(kind).is_empty());
    let longer_than = |tokens: u64| {
        rounds.iter().any(|round| {
            round.ok > 0
                && round
                    .output_tokens
                    .is_none_or(|all| all > tokens * round.ok)
        })
    };
    (limits.ttft_ms.is_some() && none_has(Latency::Ttft) && longer_than(0))
        || (limits.tpot_ms.is_some() && none_has(Latency::Tpot) && longer_than(1))
}

fn goodput(view: CellView, rounds: &[&Round]) -> Option<Goodput> {
    let (limits, seconds) = (view.run.manifest.goodput?, seconds(rounds.iter().copied())?);
    if is_unmeasured(limits, rounds) || (limits.ttft_ms.is_some() && !is_known(view, Latency::Ttft))
    {
        return None;
    }
    let (mut sent, mut good, mut right) = (0, 0, 0);
    for round in rounds {
        sent += round.sent;
        good += round.good;
        right += round.good_and_right;
    }
    let is_scored = view
        .workload()
        .metrics
        .first()
        .is_some_and(|metric| !metric.partial)
        && !view.has(Pass::NATURAL);
    Some(Goodput {
        limits,
        share: good as f64 / sent.max(1) as f64,
        requests_per_s: good as f64 / seconds,
        right_per_s: is_scored.then_some(right as f64 / seconds),
    })
}

/// The replies' counts are preferred, since the server's counters also count other people's
/// requests.
fn speculation(facts: &CellFacts) -> Option<Speculation> {
    let mut by_counter = None;
    for drafts in facts
        .logs
        .iter()
        .filter_map(|log| log.counters.drafts.as_ref())
    {
        Drafts::add_to(&mut by_counter, drafts);
    }
    let drafts = match (facts.drafts.clone(), by_counter) {
        (Some(by_reply), _) if by_reply.steps.is_some() => by_reply,
        (_, Some(by_counter)) if by_counter.proposed > 0 => by_counter,
        (by_reply, _) => by_reply?,
    };
    if drafts.proposed == 0 {
        return None;
    }

    let (mut acceptance_length, mut acceptance_by_position) = (None, Vec::new());
    if let Some(steps @ 1..) = drafts.steps {
        acceptance_length = Some(1.0 + drafts.accepted as f64 / steps as f64);
        for accepted in &drafts.accepted_by_position {
            acceptance_by_position.push(*accepted as f64 / steps as f64);
        }
    }
    let acceptance_rate = drafts.accepted as f64 / drafts.proposed as f64;
    Some(Speculation {
        acceptance_rate,
        acceptance_length,
        acceptance_by_position,
        drafts,
    })
}
