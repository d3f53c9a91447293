//! What a search found, and whether one of its trials holds.

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::cell::Latency;
use super::findings::Findings;
use super::reasons::{Cause, Check, Concern, Qualifier, Verdict, Warning};
use super::summary::Analysis;
use crate::model::FORMAT;
use crate::stats::quantile;

#[derive(Debug, Serialize)]
pub struct SearchResult {
    pub format: u32,
    /// `rate`, `concurrency` or `length`.
    pub over: &'static str,
    pub backends: Vec<Boundary>,
}

impl SearchResult {
    pub fn new(over: &'static str) -> SearchResult {
        SearchResult {
            format: FORMAT,
            over,
            backends: Vec::new(),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Boundary {
    pub backend: String,
    /// The highest value that held, and the lowest that did not.
    pub holds_at: Option<f64>,
    pub breaks_at: Option<f64>,
    /// Why the search ended early.
    pub stopped: Option<String>,
    pub trials: Vec<Trial>,
}

#[derive(Debug, Serialize)]
pub struct Trial {
    pub value: f64,
    pub holds: bool,
    /// There were too few samples to be sure of that.
    pub doubtful: bool,
    pub finding: String,
    /// Its folder, within the search's.
    pub run: String,
}

impl Boundary {
    pub fn new(backend: &str) -> Boundary {
        Boundary {
            backend: backend.into(),
            holds_at: None,
            breaks_at: None,
            stopped: None,
            trials: Vec::new(),
        }
    }

    pub fn add(&mut self, trial: Trial) {
        if trial.holds {
            self.holds_at = Some(trial.value);
        } else {
            self.breaks_at = Some(trial.value);
        }
        self.trials.push(trial);
    }
}

/// Failed requests count against a load, since shedding them is how some servers break.
pub fn holds_load(trial: &Analysis, value: f64, attainment: f64) -> Result<bool> {
    let result = trial.results.first().context("the trial has no result")?;
    ensure!(
        result.missing == 0,
        "the server stopped answering at {value}"
    );
    let is_too_light =
        |warning: &Warning| matches!(warning.concern, Concern::LoadNotReached { .. });
    ensure!(
        !trial.warnings.iter().any(is_too_light),
        "there were too few requests to reach {value}; leave out --requests"
    );
    ensure!(
        result.goodput.is_some() || result.requests.ok == 0,
        "the server did not stream, or its cache hides the time of a prefill, so these limits \
         cannot be judged; use --goodput e2e:MS, or --cache warm"
    );
    let share = result.goodput.map_or(0.0, |goodput| goodput.share);
    Ok(share >= attainment - 1e-9 && falls_behind(trial) != Some(true))
}

/// Whether latency grew by over a tenth of the time that passed, as it does when a queue builds up,
/// and clearly more than it scatters. The first quarter is left out, since a server's batches are
/// still filling then.
pub fn falls_behind(trial: &Analysis) -> Option<bool> {
    let result = trial.results.first()?;
    let latencies =
        at_average_length(trial).unwrap_or_else(|| trial.latencies(0, Latency::E2eFromDue));
    let quarter = latencies.len() / 4;
    let at = |first: usize, share| quantile(&mut latencies[first..first + quarter].to_vec(), share);
    let between_ms = 2.0 * quarter as f64 / result.offered_rate? * 1000.0;
    let growth_ms = at(3 * quarter, 0.5)? - at(quarter, 0.5)?;
    Some(growth_ms > 0.1 * between_ms && at(3 * quarter, 0.25)? > at(quarter, 0.75)?)
}

/// Each request's time from due to end, had its reply been of average length: long replies are no
/// sign of a queue.
fn at_average_length(trial: &Analysis) -> Option<Vec<f64>> {
    let [queue, ttft, tpot] =
        [Latency::Queue, Latency::Ttft, Latency::Tpot].map(|kind| trial.latencies(0, kind));
    if ttft.len() != queue.len() {
        return None;
    }
    let later_tokens = trial.results.first()?.output_tokens? as f64 / queue.len() as f64 - 1.0;
    let mut latencies = Vec::new();
    for place in 0..queue.len() {
        let decoding = if tpot.len() == queue.len() {
            tpot[place] * later_tokens
        } else {
            0.0
        };
        latencies.push(queue[place] + ttft[place] + decoding);
    }
    Some(latencies)
}

/// Whether a gated trial holds, and whether that is in doubt. A check that only lacks samples goes by
/// its estimate; any other that is undecided is the error.
pub fn holds_length(trial: &Findings) -> Result<(bool, bool), &Check> {
    let (mut holds, mut doubtful, mut surely_breaks) = (true, false, false);
    for check in &trial.compared.checks {
        let (is_over, is_sure) = match (&check.cause, check.verdict) {
            (Cause::Measured(_, Some(Qualifier::TooFew { is_over })), _) => (*is_over, false),
            (
                Cause::Minimum {
                    mean,
                    minimum,
                    needed: Some(_),
                    ..
                },
                _,
            ) => (100.0 * mean < *minimum, false),
            (_, Verdict::Inconclusive) => return Err(check),
            (_, verdict) => (verdict == Verdict::Fail, true),
        };
        holds &= !is_over;
        doubtful |= !is_sure;
        surely_breaks |= is_over && is_sure;
    }
    Ok((holds, doubtful && !surely_breaks))
}
