//! The one scan of a cell's timed records, which gathers its facts.

use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hasher};
use std::num::NonZeroU32;

use anyhow::Result;

use super::facts::{CellFacts, FailedRequest, Miscount, RequestFacts, WARM_SHARE};
use super::hit_counts::counts_new_prompts_as_cached;
use super::round::{Round, total};
use super::scores::ScoreTally;
use super::steady::{PlannedTimes, Timeline};
use super::traffic::ChatCounts;
use super::untimed::Untimed;
use crate::model::{
    Cache, CountSource, Drafts, Extent, Finish, LatencyLimits, Origin, Pass, Record, Response,
    Score, with_calls,
};
use crate::store::{Handle, RunCell};

impl CellFacts {
    /// Reads all of a cell's rounds, or only one of them.
    pub fn read(cell: RunCell, only_round: Option<u32>) -> Result<CellFacts> {
        let mut scan = Scan::new(cell, cell.handles(Pass::TIMED).len());
        let timed = scan.add_pass(Pass::TIMED, only_round)?;
        let chats = ChatCounts::of(cell, only_round);
        let mut missing = missing(
            cell,
            only_round,
            timed + chats.map_or(0, |chats| chats.turns_not_sent),
        );
        if cell.has(Pass::NATURAL) {
            scan.add_pass(Pass::NATURAL, only_round)?;
            for index in 0..cell.planned().samples {
                let is_ours = cell.owns(index);
                missing += u64::from(is_ours && cell.handle(Pass::NATURAL, 0, index).is_none());
            }
        }
        let mut facts = scan.finish();

        facts.logs = cell.logs().to_vec();
        facts
            .logs
            .retain(|log| only_round.is_none_or(|round| round == log.round));
        facts.missing = missing;
        facts.chats = chats;
        facts.untimed = Untimed::read(cell)?;
        let counts_transfers = counts_new_prompts_as_cached(cell, &facts.rounds)?;
        facts.judge_rounds(cell, counts_transfers);
        Ok(facts)
    }

    fn judge_rounds(&mut self, cell: RunCell, counts_transfers: bool) {
        let mut coldest = 1.0_f64;
        for round in &mut self.rounds {
            if counts_transfers {
                round.cached_tokens = None;
            } else if round.cached_tokens.is_none() && cell.run.shard().count <= 1 {
                // A server's counter also counts the other shards' hits.
                let logs = self.logs.iter().filter(|log| log.round == round.number);
                round.cached_tokens = total(logs.map(|log| log.counters.cached_tokens));
            }
            // Each shard has a start of its own; `shards_apart` tells of a resumed one.
            let is_one_client = !cell.run.manifest.was_sharded();
            round.resumed = round.busy.parts.len() > 1 && is_one_client;
            // A trace that is resumed has lost the prefixes that it had cached.
            if round.resumed && cell.cell().load.speedup().is_some() {
                for turn in round.turns.values_mut() {
                    turn.lacks_prediction = true;
                }
            }
            round.sent_again = self
                .logs
                .iter()
                .filter(|log| log.round == round.number)
                .count()
                > 1
                && is_one_client;
            if round.ok > 0 {
                coldest = coldest.min(round.cached_share().unwrap_or(0.0));
            }
        }
        if cell.cell().cache != Cache::Warm {
            for round in &mut self.rounds {
                round.warm = round
                    .cached_share()
                    .is_some_and(|share| share > coldest + WARM_SHARE);
            }
        }
    }
}

struct Scan<'a> {
    cell: RunCell<'a>,
    facts: CellFacts,
    rounds: BTreeMap<u32, Round>,
    timelines: BTreeMap<u32, Timeline>,
    scores: ScoreTally<'a>,
    /// Each sample's right answers, for goodput: a repeat is not scored, and is right if it repeats
    /// one of these.
    right_answers: HashSet<(u64, u64)>,
    starts_us: Vec<u64>,
    ends_us: Vec<u64>,
}

impl<'a> Scan<'a> {
    fn new(cell: RunCell<'a>, requests: usize) -> Scan<'a> {
        Scan {
            cell,
            facts: CellFacts {
                requests: Vec::with_capacity(requests),
                ..CellFacts::default()
            },
            rounds: BTreeMap::new(),
            timelines: BTreeMap::new(),
            scores: ScoreTally::new(&cell.workload().metrics),
            right_answers: HashSet::new(),
            starts_us: Vec::with_capacity(requests),
            ends_us: Vec::with_capacity(requests),
        }
    }

    /// Returns how many requests it has.
    fn add_pass(&mut self, pass: Pass, only_round: Option<u32>) -> Result<u64> {
        let mut handles = match only_round {
            Some(round) => self.cell.handles_in_round(pass, round).to_vec(),
            None => self.cell.handles(pass).to_vec(),
        };
        handles.sort_unstable_by_key(|handle| (handle.index, handle.round));
        for rounds in handles.chunk_by(|a, b| a.index == b.index) {
            self.add_place(pass, rounds)?;
        }
        self.facts.sent += handles.len() as u64;
        Ok(handles.len() as u64)
    }

    /// Adds each round's request at one place in the pass.
    fn add_place(&mut self, pass: Pass, handles: &[Handle]) -> Result<()> {
        let (run, gives_answers) = (self.cell.run, pass == self.cell.answer_pass());
        let mut scored = Vec::new();
        for &handle in handles {
            let record = run.record(handle)?;
            let score = run.score(handle, &record)?;
            self.note_failure(handle, &record.response);
            if gives_answers {
                self.add_answer(handle, &record, score.as_ref());
            }
            if pass == Pass::TIMED {
                self.add_to_round(handle, &record);
            }
            scored.push((handle.failed, score));
        }
        // Repeats that only fill a load are no part of the score.
        if let Some(sample) = self.cell.samples().get(handles[0].index as usize)
            && gives_answers
        {
            self.scores.add_sample(sample.depth, &scored);
        }
        Ok(())
    }

    fn add_answer(&mut self, handle: Handle, record: &Record, score: Option<&Score>) {
        let response = &record.response;
        let workload = self.cell.workload();
        if let Some(score) = score {
            for metric in workload.metrics.iter().skip(1) {
                let values = self
                    .facts
                    .other_scores
                    .entry(metric.name.clone())
                    .or_default();
                values.extend(
                    score
                        .values
                        .get(&metric.name)
                        .map(|value| (handle.line, *value)),
                );
            }
        }
        self.facts.reached_limit += u64::from(response.finish == Some(Finish::Length));
        let score = match (score, workload.metrics.first()) {
            (Some(score), Some(headline)) => score.values.get(&headline.name).copied(),
            _ => None,
        };
        self.facts.requests.push(RequestFacts {
            handle,
            prompt_hash: record.prompt_hash,
            prompt_tokens: response
                .usage
                .prompt_tokens
                .and_then(|count| count.try_into().ok()),
            text_hash: text_hash(&response.message(workload.whole_messages)),
            calls_hash: calls_hash(response),
            lacks_an_answer: response.lacks_an_answer(),
            has_reasoning: !response.reasoning.trim().is_empty(),
            score,
        });
        if response.is_ok() {
            self.note_counts(handle, record);
        }
        if self.cell.run.manifest.goodput.is_some() && score >= Some(1.0) {
            self.right_answers.insert(self.answer_of(record));
        }
    }

    fn answer_of(&self, record: &Record) -> (u64, u64) {
        (
            record.index % self.cell.planned().samples,
            text_hash(&record.response.answer()),
        )
    }

    fn add_to_round(&mut self, handle: Handle, record: &Record) {
        self.note_delivery(&record.response);
        let is_good = self
            .cell
            .run
            .manifest
            .goodput
            .is_some_and(|limits| is_good(record, limits));
        let is_right = is_good && self.right_answers.contains(&self.answer_of(record));
        let round = self
            .rounds
            .entry(handle.round)
            .or_insert_with(|| Round::new(handle.round, &record.cell.load));
        let (sample, chats) = (self.cell.sample_of(record.index), self.cell.chats());
        round.add(record, sample.prompt_tokens);
        if let Some(traffic) = &sample.traffic
            && record.response.is_ok()
        {
            let turn = round.turns.entry(traffic.turn).or_default();
            turn.add(&record.response, traffic, sample.prompt_tokens);
        }
        let timeline = self.timelines.entry(handle.round).or_default();
        timeline.add(
            &record.response,
            chats.opens(record.index),
            chats.opens(record.index + 1),
        );
        round.good += u64::from(is_good);
        round.good_and_right += u64::from(is_right);
    }

    fn note_failure(&mut self, handle: Handle, response: &Response) {
        let facts = &mut self.facts;
        if let Some(failure) = &response.failure {
            let failed = FailedRequest {
                handle,
                message: failure.message.clone(),
            };
            facts
                .failed
                .add(failed, |failed| (failed.handle.round, failed.handle.index));
            *facts.failure_kinds.entry(failure.kind).or_default() += 1;
        }
    }

    fn note_delivery(&mut self, response: &Response) {
        let facts = &mut self.facts;
        facts.retried += u64::from(!response.retried.is_empty());
        facts.resends += u64::from(response.resends);
        facts.preemptions = total([facts.preemptions, response.usage.preemptions]);
        if let Some(drafts) = &response.usage.drafts {
            Drafts::add_to(&mut facts.drafts, drafts);
        }
        if let Some(timing) = &response.timing {
            if response.is_ok() {
                facts.arrival_clock = facts.arrival_clock.max(Some(timing.arrival_clock));
            }
            self.starts_us
                .push(timing.epoch_us.saturating_add(timing.sent_us));
            self.ends_us
                .push(timing.epoch_us.saturating_add(timing.end_us));
            facts.request_seconds += timing.end_us.saturating_sub(timing.sent_us) as f64 / 1e6;
        }
    }

    fn note_counts(&mut self, handle: Handle, record: &Record) {
        let (sample, usage) = (self.cell.sample_of(record.index), &record.response.usage);
        let counts = usage.prompt_tokens.zip(sample.prompt_tokens);
        self.facts.counted_by_both += u64::from(counts.is_some());
        if let Some((theirs, ours)) = counts
            && theirs != ours
        {
            let miscount = Miscount {
                handle,
                sample: record.sample.clone(),
                theirs,
                ours,
            };
            let worst_first = |case: &Miscount| {
                std::cmp::Reverse((
                    case.theirs.abs_diff(case.ours),
                    case.handle.round,
                    case.handle.index,
                ))
            };
            self.facts.miscounted.add(miscount, worst_first);
        }

        let reached_limit = record.response.finish == Some(Finish::Length)
            && usage.output_source == CountSource::Server;
        let should_be_full = (self.cell.workload().forced || reached_limit)
            && self.cell.run.manifest.origin != Origin::Imported;
        if let Some(given) = usage.output_tokens
            && should_be_full
            && given < sample.max_tokens
        {
            self.facts
                .short
                .add((given, sample.max_tokens), |case| *case);
        }
    }

    fn finish(mut self) -> CellFacts {
        let (run, load) = (self.cell.run, &self.cell.cell().load);
        let planned = PlannedTimes {
            stagger: run.manifest.stagger_s,
            duration: self.cell.planned().duration_s,
        };
        for (round, timeline) in self.rounds.values_mut().zip(self.timelines.into_values()) {
            round.held = if run.manifest.was_sharded() {
                timeline.held_by_shards(load, planned)
            } else {
                timeline.held_by_one_client(load, run.shard().slots(load), planned)
            };
        }
        CellFacts {
            rounds: self.rounds.into_values().collect(),
            scores: self.scores.finish(),
            peak_in_flight: peak_in_flight(self.starts_us, self.ends_us),
            ..self.facts
        }
    }
}

fn text_hash(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(text.as_bytes());
    hasher.finish()
}

fn calls_hash(response: &Response) -> Option<NonZeroU32> {
    if response.tool_calls.is_empty() {
        return None;
    }
    NonZeroU32::new(text_hash(&with_calls(String::new(), &response.tool_calls)) as u32 | 1)
}

fn is_good(record: &Record, limits: LatencyLimits) -> bool {
    let response = &record.response;
    let Some(queue_ms) = response.queue_ms() else {
        return false;
    };
    // A user under a rate waits from the due time, whether in the server's queue or in ours.
    let waited = if record.cell.load.is_scheduled() {
        queue_ms
    } else {
        0.0
    };
    let within = |value: Option<f64>, limit: Option<f64>| {
        limit.is_none_or(|limit| value.is_some_and(|value| value <= limit))
    };
    let tpot = match response.usage.output_tokens {
        Some(0 | 1) => Some(0.0),
        _ => response.tpot_ms(),
    };
    within(response.ttft_ms().map(|ms| ms + waited), limits.ttft_ms)
        && within(tpot, limits.tpot_ms)
        && within(response.e2e_ms().map(|ms| ms + waited), limits.e2e_ms)
}

fn peak_in_flight(mut starts_us: Vec<u64>, mut ends_us: Vec<u64>) -> Option<u64> {
    starts_us.sort_unstable();
    ends_us.sort_unstable();
    let (mut peak, mut ended) = (None, 0);
    for (place, start) in starts_us.iter().enumerate() {
        while ends_us.get(ended).is_some_and(|end| end <= start) {
            ended += 1;
        }
        peak = peak.max(Some((place + 1).saturating_sub(ended) as u64));
    }
    peak
}

fn missing(cell: RunCell, only_round: Option<u32>, sent: u64) -> u64 {
    /// This bounds the counting for a manifest that was edited by hand.
    const MOST_REQUESTS: u64 = 1 << 24;

    let (manifest, load) = (&cell.run.manifest, &cell.cell().load);
    let rounds = match only_round {
        Some(round) => round..round + 1,
        None => 0..manifest.rounds,
    };
    match cell.planned().extent() {
        Extent::Requests(requests) => {
            let owned = match manifest.shard {
                Some(_) => (0..requests.min(MOST_REQUESTS))
                    .filter(|index| cell.owns(*index))
                    .count() as u64,
                None => requests,
            };
            owned
                .saturating_mul(rounds.len() as u64)
                .saturating_sub(sent)
        }
        Extent::Seconds(_) if cell.run.shard().slots(load) != Some(0) => rounds
            .filter(|round| !cell.round_is_complete(*round))
            .count()
            as u64,
        Extent::Seconds(_) | Extent::Unplanned => 0,
    }
}
