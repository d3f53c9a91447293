//! What one timed round of a cell measured, gathered a record at a time.

use std::collections::{BTreeMap, HashMap};

use super::steady::Held;
use super::traffic::{CacheHits, TurnTally};
use crate::model::{BusyTime, CountSource, Load, Record, Response, Timing};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Latency {
    Ttft,
    Tpot,
    E2e,
    Queue,
    FirstAnswer,
    FirstCall,
    TtftFromDue,
    E2eFromDue,
}

impl Latency {
    fn of(self, response: &Response) -> Option<f64> {
        match self {
            Latency::Ttft => response.ttft_ms(),
            Latency::Tpot => response.tpot_ms(),
            Latency::E2e => response.e2e_ms(),
            Latency::Queue => response.queue_ms(),
            Latency::FirstAnswer => response.first_answer_ms(),
            Latency::FirstCall => response.first_call_ms(),
            Latency::TtftFromDue => Some(response.queue_ms()? + response.ttft_ms()?),
            Latency::E2eFromDue => response.e2e_from_due_ms(),
        }
    }
}

#[derive(Default)]
pub struct Round {
    pub number: u32,
    pub sent: u64,
    pub ok: u64,
    /// How many of the answered requests had been retried.
    pub retried: u64,
    pub busy: BusyTime,
    /// These two are known only if they are for every answered request.
    pub prompt_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// The sum of the squares of the replies' lengths.
    pub output_squares: f64,
    pub cached_tokens: Option<u64>,
    /// We counted some prompt, since the server did not.
    pub prompt_estimated: bool,
    pub output_by_tokenizer: bool,

    /// How many requests stayed within the limits for goodput, and how many of those were right.
    pub good: u64,
    pub good_and_right: u64,
    /// It hit the cache clearly more than the coldest round of a cell that should be cold.
    pub warm: bool,
    /// It was sent in several parts.
    pub resumed: bool,
    /// Some or all of it was sent more than once, as after `resume --retry-failed`.
    pub sent_again: bool,
    /// Each kind in the order of the requests, in milliseconds.
    latencies: Vec<(Latency, Vec<f64>)>,
    /// How often each gap between chunks occurred. Gaps are too many to keep, but are whole
    /// microseconds.
    pub gap_counts: HashMap<u32, u64>,
    pub gap_sum_ms: f64,
    batches: Vec<BatchSpan>,
    pub held: Held,
    /// For chats and traces.
    pub turns: BTreeMap<u32, TurnTally>,
}

/// The answered requests of one batch.
struct BatchSpan {
    number: u64,
    epoch_us: u64,
    /// How many were sent in the same part of the pass as the first.
    count: u32,
    start_us: u64,
    end_us: u64,
}

impl Round {
    pub fn new(number: u32, load: &Load) -> Round {
        let mut kinds = vec![
            Latency::Ttft,
            Latency::Tpot,
            Latency::E2e,
            Latency::Queue,
            Latency::FirstAnswer,
            Latency::FirstCall,
        ];
        if load.is_scheduled() {
            kinds.extend([Latency::TtftFromDue, Latency::E2eFromDue]);
        }
        let latencies = kinds.into_iter().map(|kind| (kind, Vec::new())).collect();
        Round {
            number,
            prompt_tokens: Some(0),
            output_tokens: Some(0),
            latencies,
            ..Round::default()
        }
    }

    /// Records must come in the order of their indices. `our_prompt_tokens` stands in for the
    /// server's count.
    pub fn add(&mut self, record: &Record, our_prompt_tokens: Option<u64>) {
        let response = &record.response;
        self.sent += 1;
        if let Some(timing) = &response.timing {
            self.busy.add(timing);
        }
        if !response.is_ok() {
            return;
        }
        self.ok += 1;
        self.retried += u64::from(!response.retried.is_empty());

        let usage = &response.usage;
        self.prompt_tokens = sum_if_both(
            self.prompt_tokens,
            usage.prompt_tokens.or(our_prompt_tokens),
        );
        self.output_tokens = sum_if_both(self.output_tokens, usage.output_tokens);
        self.output_squares += (usage.output_tokens.unwrap_or(0) as f64).powi(2);
        self.cached_tokens = total([self.cached_tokens, usage.cached_tokens]);
        self.prompt_estimated |= usage.prompt_tokens.is_none();
        self.output_by_tokenizer |= usage.output_source == CountSource::Tokenizer;

        let Some(timing) = response.clean_timing() else {
            return;
        };
        for (kind, values) in &mut self.latencies {
            values.extend(kind.of(response));
        }
        for gap in &timing.gaps_us {
            *self.gap_counts.entry(*gap).or_default() += 1;
            self.gap_sum_ms += f64::from(*gap) / 1000.0;
        }
        if let Load::Batches(size) = record.cell.load {
            self.add_to_batch(record.index / u64::from(size.max(1)), timing);
        }
    }

    fn add_to_batch(&mut self, number: u64, timing: &Timing) {
        let end_us = timing.last_token_us.unwrap_or(timing.end_us);
        match self.batches.last_mut() {
            Some(batch) if batch.number == number => {
                batch.count += u32::from(timing.epoch_us == batch.epoch_us);
                batch.start_us = batch.start_us.min(timing.sent_us);
                batch.end_us = batch.end_us.max(end_us);
            }
            _ => self.batches.push(BatchSpan {
                number,
                epoch_us: timing.epoch_us,
                count: 1,
                start_us: timing.sent_us,
                end_us,
            }),
        }
    }

    pub fn latencies(&self, wanted: Latency) -> &[f64] {
        match self.latencies.iter().find(|(kind, _)| *kind == wanted) {
            Some((_, values)) => values,
            None => &[],
        }
    }

    /// The times of the batches that were sent together and wholly succeeded.
    pub fn batch_times_ms(&self, size: u32) -> impl Iterator<Item = f64> {
        let whole = self.batches.iter().filter(move |batch| batch.count == size);
        whole.map(|batch| batch.end_us.saturating_sub(batch.start_us) as f64 / 1000.0)
    }

    pub fn cached_share(&self) -> Option<f64> {
        Some(self.cached_tokens? as f64 / self.prompt_tokens?.max(1) as f64)
    }
}

fn sum_if_both(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    Some(a?.saturating_add(b?))
}

/// The sum of those that are known, if any is.
pub fn total(counts: impl IntoIterator<Item = Option<u64>>) -> Option<u64> {
    counts.into_iter().flatten().reduce(u64::saturating_add)
}

/// Each turn, over all of these rounds.
pub fn turns_of(rounds: &[&Round]) -> BTreeMap<u32, TurnTally> {
    let mut turns: BTreeMap<u32, TurnTally> = BTreeMap::new();
    for (turn, tally) in rounds.iter().flat_map(|round| &round.turns) {
        turns.entry(*turn).or_default().join(tally);
    }
    turns
}

/// `None` unless the rounds are of chats or a trace.
pub fn cache_hits(rounds: &[&Round]) -> Option<CacheHits> {
    let mut turns = turns_of(rounds).into_values();
    let mut all = turns.next()?;
    for turn in turns {
        all.join(&turn);
    }
    Some(all.hits(total(rounds.iter().map(|round| round.cached_tokens))))
}
