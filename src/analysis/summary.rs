//! `summary.json`: what each cell measured. What was not measured is `null`, never 0.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::Serialize;

use super::caveats;
use super::scores::{self, Scores};
use super::side::{Round, Side, total};
use super::warning::Warning;
use crate::model::{
    BackendInfo, Cell, ClientHealth, CountSource, Drafts, FORMAT, FailureKind, LatencyLimits, Record, Response, Run,
};
use crate::pace;
use crate::stats::{mean, quantile};

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub format: u32,
    pub backends: Vec<BackendInfo>,
    /// In the order of the manifest's cells.
    pub results: Vec<CellResult>,
    pub warnings: Vec<Warning>,
}

impl Summary {
    /// Whether every request was sent, answered and scored.
    pub fn is_complete(&self) -> bool {
        self.results.iter().all(CellResult::is_complete)
    }
}

impl CellResult {
    pub fn is_complete(&self) -> bool {
        self.requests.failed + self.missing + self.scores.unscored == 0
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct CellResult {
    #[serde(flatten)]
    pub cell: Cell,
    pub requests: Requests,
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
    pub ttft_ms: Option<Distribution>,
    pub tpot_ms: Option<Distribution>,
    pub e2e_ms: Option<Distribution>,
    pub chunk_gap_ms: Option<Distribution>,
    pub queue_ms: Option<Distribution>,
    /// For replies with reasoning.
    pub first_answer_ms: Option<Distribution>,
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
    /// Rounds that hit the prefix cache in a cold run, and are left out of the speeds.
    pub warm_rounds: Vec<u32>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Requests {
    pub total: u64,
    pub ok: u64,
    pub failed: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Distribution {
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
    /// The values themselves, for charts and other percentiles. Chunk gaps are too many to keep.
    #[serde(skip)]
    pub values: Vec<f64>,
}

impl Distribution {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Distribution> {
        let values = Vec::from_iter(values);
        let (mean, mut reordered) = (mean(&values)?, values.clone());
        let [p50, p90, p99, max] = [0.5, 0.9, 0.99, 1.0].map(|share| quantile(&mut reordered, share).unwrap_or(mean));
        Some(Distribution { mean, p50, p90, p99, max, values })
    }

    /// The value at each of `shares`.
    pub fn quantiles(&self, shares: &[f64]) -> Vec<f64> {
        let mut values = self.values.clone();
        shares.iter().filter_map(|share| quantile(&mut values, *share)).collect()
    }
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

pub fn summarize(run: &Run) -> Summary {
    let results: Vec<_> = Vec::from_iter(Side::all(run)).into_par_iter().map(result_of).collect();
    Summary {
        format: FORMAT,
        backends: run.manifest.backends.clone(),
        warnings: caveats::of_run(run, &results),
        results,
    }
}

fn result_of(side: Side) -> CellResult {
    let (cell, rounds) = (side.cell(), side.rounds());
    let responses = || side.records().map(|record| &record.response);
    let mut failures = BTreeMap::new();
    responses()
        .filter_map(|response| response.failure.as_ref())
        .for_each(|failure| *failures.entry(failure.kind).or_default() += 1);
    let (total_requests, failed) = (responses().count() as u64, side.failed());

    let (warm, timed): (Vec<&Round>, Vec<&Round>) = rounds.iter().partition(|round| round.warm);
    let ok = || timed.iter().flat_map(|round| round.ok.iter().copied());
    let spread =
        |measure: fn(&Response) -> Option<f64>| Distribution::of(timed.iter().flat_map(|round| round.values(measure)));
    let gaps = ok().filter_map(|record| record.response.clean_timing()).flat_map(|timing| &timing.gaps_us);
    let duration_s = timed.iter().filter_map(|round| round.seconds).reduce(|a, b| a + b);
    let any_ok = ok().next().is_some();
    let sum = |count: fn(&Round) -> Option<u64>| {
        timed.iter().map(|round| count(round)).sum::<Option<u64>>().filter(|_| any_ok)
    };
    let per_second = |count: Option<u64>| Some(count.filter(|_| any_ok)? as f64 / duration_s?);
    let (input_tokens, output_tokens) = (sum(|round| round.prompt_tokens), sum(|round| round.output_tokens));
    let is_estimate = |record: &Record| {
        let usage = &record.response.usage;
        (output_tokens.is_some() && usage.output_source != CountSource::Server)
            || (input_tokens.is_some() && usage.prompt_tokens.is_none())
    };
    let worst =
        |measure: fn(&ClientHealth) -> Option<f64>| side.logs().filter_map(|log| measure(&log.client)).reduce(f64::max);
    CellResult {
        cell: cell.clone(),
        requests: Requests { total: total_requests, ok: total_requests - failed, failed },
        failures,
        missing: side.missing(),
        retried: responses().filter(|response| !response.retried.is_empty()).count() as u64,
        resends: responses().map(|response| u64::from(response.resends)).sum(),
        scores: scores::of(side),
        input_tokens,
        output_tokens,
        tokens_estimated: ok().any(is_estimate),
        cached_tokens: total(timed.iter().map(|round| round.cached_tokens)),
        duration_s,
        requests_per_s: per_second(Some(ok().count() as u64)),
        output_tokens_per_s: per_second(output_tokens),
        ttft_ms: spread(Response::ttft_ms),
        tpot_ms: spread(Response::tpot_ms),
        e2e_ms: spread(Response::e2e_ms),
        chunk_gap_ms: Distribution::of(gaps.map(|gap| f64::from(*gap) / 1000.0))
            .map(|gaps| Distribution { values: Vec::new(), ..gaps }),
        queue_ms: spread(Response::queue_ms),
        first_answer_ms: spread(Response::first_answer_ms),
        e2e_from_due_ms: cell.load.rate.and_then(|_| spread(Response::e2e_from_due_ms)),
        batch_ms: batch_times(side, &timed),
        offered_rate: pace::mean_rate(&cell.load).map(|rate| rate / f64::from(side.run.shard().count.max(1))),
        concurrency_achieved: concurrency(side, rounds.iter().filter_map(|round| round.seconds).sum()),
        goodput: side
            .run
            .manifest
            .goodput
            .zip(duration_s)
            .map(|(limits, seconds)| goodput(side, &timed, limits, seconds)),
        speculation: speculation(side),
        preemptions: total(side.logs().map(|log| log.counters.preemptions))
            .or_else(|| total(responses().map(|response| response.usage.preemptions))),
        client: ClientHealth {
            dispatch_lag_p99_ms: worst(|client| client.dispatch_lag_p99_ms),
            loop_lag_p99_ms: worst(|client| client.loop_lag_p99_ms),
            cpu_share: worst(|client| client.cpu_share),
        },
        warm_rounds: warm.iter().map(|round| round.number).collect(),
    }
}

/// Of batches that were sent together and wholly succeeded.
fn batch_times(side: Side, rounds: &[&Round]) -> Option<Distribution> {
    let load = side.cell().load;
    let size = u64::from(load.concurrency.filter(|size| load.is_batch() && *size > 0)?);
    let time_of = |batch: &[&Record]| {
        let timings = batch.iter().map(|record| record.response.clean_timing()).collect::<Option<Vec<_>>>()?;
        let together =
            batch.len() as u64 == size && timings.iter().all(|timing| timing.epoch_us == timings[0].epoch_us);
        let end = timings.iter().map(|timing| timing.last_token_us.unwrap_or(timing.end_us)).max()?;
        let start = timings.iter().map(|timing| timing.sent_us).min()?;
        together.then(|| end.saturating_sub(start) as f64 / 1000.0)
    };
    Distribution::of(
        rounds.iter().flat_map(|round| round.ok.chunk_by(|a, b| a.index / size == b.index / size)).filter_map(time_of),
    )
}

/// In the fullest whole second of a pass, as vLLM's client counts its peak.
pub fn most_chunks_in_a_second(records: &[&Record]) -> Option<u64> {
    let mut seconds: BTreeMap<u64, u64> = BTreeMap::new();
    for timing in records.iter().filter_map(|record| record.response.clean_timing()) {
        let Some(mut at_us) = timing.first_token_us else { continue };
        for gap in [0].iter().chain(&timing.gaps_us) {
            at_us += u64::from(*gap);
            *seconds.entry(at_us / 1_000_000).or_default() += 1;
        }
    }
    seconds.into_values().max()
}

fn concurrency(side: Side, seconds: f64) -> Option<Concurrency> {
    let timings = Vec::from_iter(side.records().filter_map(|record| record.response.timing.as_ref()));
    let mut changes = Vec::from_iter(timings.iter().flat_map(|timing| {
        [(timing.sent_us, 1), (timing.end_us, -1)].map(|(at, change)| (timing.epoch_us.saturating_add(at), change))
    }));
    changes.sort_unstable();
    let in_flight = changes.iter().scan(0i64, |open, (_, change)| {
        *open += change;
        Some(*open)
    });
    let busy: f64 = timings.iter().map(|timing| timing.end_us.saturating_sub(timing.sent_us) as f64 / 1e6).sum();
    Some(Concurrency { mean: busy / seconds, peak: in_flight.max().filter(|_| seconds > 0.0)?.max(0) as u64 })
}

fn goodput(side: Side, rounds: &[&Round], limits: LatencyLimits, seconds: f64) -> Goodput {
    let is_good = |record: &&Record| {
        let response = &record.response;
        // A user under a rate waits from the due time, whether in the server's queue or in ours.
        let waited = response.queue_ms().filter(|_| side.cell().load.rate.is_some()).unwrap_or(0.0);
        let within = |value: Option<f64>, limit: Option<f64>| {
            limit.is_none_or(|limit| value.is_some_and(|value| value <= limit))
        };
        let tpot = response.tpot_ms().or(response.usage.output_tokens.is_some_and(|tokens| tokens <= 1).then_some(0.0));
        response.clean_timing().is_some()
            && within(response.ttft_ms().map(|ms| ms + waited), limits.ttft_ms)
            && within(tpot, limits.tpot_ms)
            && within(response.e2e_ms().map(|ms| ms + waited), limits.e2e_ms)
    };
    let good = Vec::from_iter(rounds.iter().flat_map(|round| round.ok.iter().copied()).filter(is_good));
    let sent = side.records().filter(|record| rounds.iter().any(|round| round.number == record.round)).count();
    let right_per_s = side.workload().metrics.first().map(|headline| {
        let answers = side.answers();
        // A repeat is not scored; it is right if it repeats a right answer.
        let is_right = |record: &&&Record| {
            let mut scored =
                answers.get(&(record.index % side.planned().samples)).into_iter().flat_map(|answers| &answers.rounds);
            scored.any(|(first, score)| {
                first.response.output == record.response.output
                    && score.and_then(|score| score.values.get(&headline.name)).is_some_and(|value| *value >= 1.0)
            })
        };
        good.iter().filter(is_right).count() as f64 / seconds
    });
    Goodput {
        limits,
        share: good.len() as f64 / sent.max(1) as f64,
        requests_per_s: good.len() as f64 / seconds,
        right_per_s,
    }
}

/// From the replies if they tell it, since the server's counters also count other people's requests.
fn speculation(side: Side) -> Option<Speculation> {
    let add = |mut sum: Drafts, more: Drafts| {
        sum.accepted_by_position.resize(sum.accepted_by_position.len().max(more.accepted_by_position.len()), 0);
        sum.accepted_by_position
            .iter_mut()
            .zip(more.accepted_by_position)
            .for_each(|(sum, more)| *sum = sum.saturating_add(more));
        let steps = sum.steps.zip(more.steps).map(|(a, b)| a.saturating_add(b));
        Drafts {
            steps,
            proposed: sum.proposed.saturating_add(more.proposed),
            accepted: sum.accepted.saturating_add(more.accepted),
            ..sum
        }
    };
    let by_reply = side.records().filter_map(|record| record.response.usage.drafts.clone()).reduce(add);
    let by_counter = side.logs().filter_map(|log| log.counters.drafts.clone()).reduce(add);
    let drafts = match by_reply {
        Some(drafts) if drafts.steps.is_some() => drafts,
        fewer_facts => by_counter.filter(|drafts| drafts.proposed > 0).or(fewer_facts)?,
    };
    let steps = drafts.steps.filter(|steps| *steps > 0).map(|steps| steps as f64);
    (drafts.proposed > 0).then(|| Speculation {
        acceptance_rate: drafts.accepted as f64 / drafts.proposed as f64,
        acceptance_length: steps.map(|steps| 1.0 + drafts.accepted as f64 / steps),
        acceptance_by_position: drafts
            .accepted_by_position
            .iter()
            .filter_map(|accepted| Some(*accepted as f64 / steps?))
            .collect(),
        drafts,
    })
}
