//! One pass of one cell: which requests are left, and their records.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::bodies::{Bodies, Tag};
use super::order::Step;
use super::session::Session;
use crate::backend::{self, Backend, Timeouts};
use crate::config::Settings;
use crate::executor::{self, Ending, Pacing};
use crate::model::{Cache, CountSource, Pass, PassLog, PlannedCell, Record, Response};
use crate::store::Prompts;
use crate::{analysis, pace, runtime, seed};

const DEFAULT_FIRST_TOKEN_TIMEOUT_S: f64 = 1800.0;
const DEFAULT_SILENCE_TIMEOUT_S: f64 = 600.0;
const MOST_WARM_UPS: u32 = 8;
/// Where a timed run's indices end, so that it cannot go on for ever.
const MOST_REQUESTS: u64 = 10_000_000;

/// Requests by their place in the pass, each with its due time under a rate.
type Requests = Box<dyn Iterator<Item = (u64, Option<Duration>)> + Send>;

impl Session<'_> {
    fn planned(&self, step: Step) -> &PlannedCell {
        &self.writer.run.manifest.cells[step.cell]
    }

    /// This shard's requests of the step; `None` for a pass that a duration ends.
    fn owned(&self, step: Step) -> Option<Vec<u64>> {
        let planned = self.planned(step);
        let load = &planned.cell.load;
        let wave = load.concurrency.unwrap_or(if load.rate.is_some() { 1 } else { MOST_WARM_UPS });
        let count = match step.pass {
            Pass::Warmup => self.settings.warmup.unwrap_or(wave.min(MOST_WARM_UPS)).into(),
            Pass::Timed => planned.requests?,
            Pass::Prime => planned.samples,
            // At least a full wave, since answers depend on the batch.
            Pass::Logprobs => planned.samples.max(planned.requests.unwrap_or(u64::MAX).min(wave.into())),
            Pass::Profile => planned.requests.unwrap_or(u64::MAX).min(load.concurrency.unwrap_or(MOST_WARM_UPS).into()),
        };
        Some((0..count).filter(|index| self.writer.run.shard().owns(*index, load)).collect())
    }

    fn is_left(&self, step: Step, index: u64) -> bool {
        let record = self.writer.run.record(step.cell, step.pass, step.round, index);
        matches!(step.pass, Pass::Warmup | Pass::Prime)
            || record.is_none_or(|record| self.retry_failed && !record.response.is_ok())
    }

    /// The requests still to send and, for a timed run, how long it has left.
    fn left(&self, step: Step) -> (Requests, Option<Duration>) {
        let (run, planned) = (&self.writer.run, self.planned(step));
        let (load, shard) = (planned.cell.load, run.shard());
        let Some(owned) = self.owned(step) else {
            let sent: Vec<&Record> = run
                .lines(step.cell, step.pass)
                .map(|(_, record)| record)
                .filter(|record| record.round == step.round)
                .collect();
            let next = sent.last().map_or(0, |record| record.index + 1);
            let again =
                Vec::from_iter((0..next).filter(|index| shard.owns(*index, &load) && self.is_left(step, *index)));
            if run.round_is_complete(&planned.cell, step.round) || shard.slots(&load) == Some(0) {
                let failed =
                    again.into_iter().filter(|index| run.record(step.cell, step.pass, step.round, *index).is_some());
                return (Box::new(Vec::from_iter(failed).into_iter().map(|index| (index, None))), None);
            }
            let seconds_left =
                planned.duration_s.unwrap_or(0.0) - analysis::busy_seconds(sent.into_iter()).unwrap_or(0.0);
            let indices = again.into_iter().chain((next..MOST_REQUESTS).filter(move |index| shard.owns(*index, &load)));
            return (
                Box::new(indices.map(|index| (index, None))),
                Some(Duration::try_from_secs_f64(seconds_left).unwrap_or_default()),
            );
        };
        let requests = planned.requests.unwrap_or(0).max(owned.last().map_or(0, |last| last + 1));
        let schedule = pace::schedule(&load, requests, run.manifest.seed, step.round)
            .filter(|_| !matches!(step.pass, Pass::Warmup | Pass::Prime));
        // Requests that are done give up their gaps, so that the rest go at the same rate.
        let (mut previous, mut skipped, mut left) = (Duration::ZERO, Duration::ZERO, Vec::new());
        for index in owned {
            let due = schedule.as_ref().map(|times| times[index as usize]);
            let gap = due.map_or(Duration::ZERO, |due| due - std::mem::replace(&mut previous, due));
            if self.is_left(step, index) {
                left.push((index, due.map(|due| due - skipped)));
            } else {
                skipped += gap;
            }
        }
        (Box::new(left.into_iter()), None)
    }

    pub fn is_done(&self, step: Step) -> bool {
        self.left(step).0.next().is_none()
    }

    pub fn send(&mut self, step: Step, backend: &Arc<Backend>) -> Result<Ending> {
        let (left, duration) = self.left(step);
        let planned = self.planned(step).clone();
        let (run, load) = (&self.writer.run, planned.cell.load);
        let bodies = Bodies {
            backend,
            settings: self.settings,
            step,
            prompts: Prompts::open(self.writer.folder())?,
            workload: run.manifest.workloads[planned.workload].clone(),
            samples: run.samples[planned.workload][..planned.samples as usize].to_vec(),
            salt: seed::hash(format!("{} {} {}", runtime::unix_micros(), std::process::id(), planned.cell)),
            planned: planned.clone(),
        };
        let untimed_slots =
            (load.rate.is_some() && matches!(step.pass, Pass::Warmup | Pass::Prime)).then_some(MOST_WARM_UPS as usize);
        let plan = Pacing {
            slots: run.shard().slots(&load).or(untimed_slots),
            in_batches: load.is_batch(),
            stagger: Duration::from_secs_f64(
                self.settings.stagger.filter(|_| !load.is_batch()).unwrap_or(0.0) / 1000.0,
            ),
            duration,
            timeouts: patience(self.settings),
        };
        let total = left.size_hint().1.filter(|_| duration.is_none()).map(|total| total as u64);
        let mut stage =
            (total != Some(0)).then(|| self.progress.stage(label(&planned, step, run.manifest.rounds), total));

        let (mut counters_before, mut profiling) = (None, false);
        let leads = run.shard().index == 0;
        let on_ready = || {
            if !matches!(step.pass, Pass::Warmup | Pass::Prime) {
                if planned.cell.cache == Cache::Flush {
                    self.barrier.iter().try_for_each(|barrier| barrier.wait_to_flush(step))?;
                    leads.then(|| backend.flush_cache()).transpose()?;
                }
                counters_before = backend.counters().filter(|_| step.pass == Pass::Timed);
                self.barrier.iter().try_for_each(|barrier| barrier.wait_to_start(step))?;
            }
            if step.pass == Pass::Profile {
                backend.start_profile(self.settings.profile_dir.as_deref())?;
                profiling = true;
            }
            Ok(())
        };
        let local_tokenizer = self.tokenizer.as_ref().and_then(|tokenizer| tokenizer.local());
        let store = |(index, sample, prompt_hash): Tag, mut response: Response| {
            if let Some(tokenizer) = local_tokenizer {
                estimate_output_tokens(&mut response, |text| Some(tokenizer.encode(text, false).ok()?.len() as u64));
            }
            stage.iter_mut().for_each(|stage| stage.advance());
            self.writer
                .add_record(Record {
                    cell: planned.cell.clone(),
                    round: step.round,
                    pass: step.pass,
                    index,
                    sample,
                    prompt_hash,
                    response,
                })
                .map(drop)
        };
        let executed =
            executor::execute(backend, plan, left.map(|(index, due)| bodies.job(index, due)), on_ready, store);
        drop(stage);
        if profiling {
            let _stage = self.progress.stage(format!("{} is writing its profile", backend.name()), None);
            backend.stop_profile()?;
        }
        let (ending, client) = executed?;
        if step.pass == Pass::Timed {
            let counters =
                counters_before.zip(backend.counters()).map(|(before, after)| backend::growth(&before, &after));
            let log = PassLog {
                cell: planned.cell,
                round: step.round,
                complete: ending == Ending::Finished,
                client,
                counters: counters.unwrap_or_default(),
            };
            self.writer.add_pass(log)?;
        }
        Ok(ending)
    }
}

fn label(planned: &PlannedCell, step: Step, rounds: u32) -> String {
    let pass = match step.pass {
        Pass::Timed if rounds == 1 => String::new(),
        Pass::Timed => format!(", round {} of {rounds}", step.round + 1),
        Pass::Warmup => ", warm-up".into(),
        Pass::Prime => ", priming the cache".into(),
        Pass::Logprobs => ", logprobs".into(),
        Pass::Profile => ", profiled".into(),
    };
    format!("{}{pass}", planned.cell)
}

fn patience(settings: &Settings) -> Timeouts {
    // A long --timeout is not cut short by the usual limits.
    let wait = |own: Option<f64>, usual: f64| {
        Duration::from_secs_f64(own.unwrap_or(usual.max(settings.timeout.unwrap_or(0.0) + 1.0)))
    };
    Timeouts {
        first_token: wait(settings.first_token_timeout, DEFAULT_FIRST_TOKEN_TIMEOUT_S),
        silence: wait(settings.silence_timeout, DEFAULT_SILENCE_TIMEOUT_S),
        total: settings.timeout.map(Duration::from_secs_f64),
        retries: settings.retries.unwrap_or(0),
    }
}

/// Each chunk holds at least one token, and text can be encoded in fewer tokens than it was generated in. So both
/// are lower bounds, and the greater is the better estimate.
fn estimate_output_tokens(response: &mut Response, count: impl Fn(&str) -> Option<u64>) {
    if response.usage.output_source == CountSource::Chunks {
        let counted = count(&response.full_text());
        if counted > response.usage.output_tokens {
            (response.usage.output_tokens, response.usage.output_source) = (counted, CountSource::Tokenizer);
        }
    }
}
