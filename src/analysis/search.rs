//! What a search found, and whether one of its trials holds.

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::cell::Latency;
use super::compare::compare;
use super::reasons::WarningKind;
use super::summary::{Analysis, Summary};
use crate::model::{FORMAT, FailureKind, Limits};
use crate::stats::{SIGNIFICANCE, quantile};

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
pub fn judge_load(trial: &Analysis, value: f64, attainment: f64) -> Result<Trial> {
    let (summary, run) = (&trial.summary, folder_name(trial));
    let warns = |kind| summary.warnings.iter().any(|warning| warning.kind == kind);
    let result = summary.results.first().context("the trial has no result")?;
    ensure!(
        result.missing == 0,
        "the server stopped answering at {value}"
    );
    ensure!(
        !warns(WarningKind::LoadNotReached),
        "there were too few requests to reach {value}; leave out --requests"
    );
    let is_shed =
        |kind: &FailureKind| matches!(kind, FailureKind::Overloaded | FailureKind::Timeout);
    ensure!(
        result.requests.ok > 0 || result.failures.keys().any(is_shed),
        "{}",
        trouble(summary)
    );
    ensure!(
        result.goodput.is_some() || result.requests.ok == 0,
        "the server did not stream, so TTFT and TPOT cannot be held to limits; use --goodput \
         e2e:MS"
    );
    let share = result.goodput.map_or(0.0, |goodput| goodput.share);
    let mut finding = format!(
        "{:.1}% of {} requests within the limits",
        share * 100.0,
        result.requests.total
    );
    if let Some(rate) = result.output_tokens_per_s {
        finding += &format!(", {rate:.0} tokens/s");
    }
    if result.requests.failed > 0 {
        finding += &format!(", {} failed", result.requests.failed);
    }
    if warns(WarningKind::ClientLimited) {
        finding += "; the client may have been the limit";
    }
    let falls_behind = falls_behind(trial).unwrap_or(false);
    if falls_behind {
        finding += "; latency kept growing, so the rate is not sustained";
    }
    Ok(Trial {
        value,
        holds: share >= attainment - 1e-9 && !falls_behind,
        doubtful: false,
        finding,
        run,
    })
}

/// Whether latency grew by over a tenth of the time that passed, as it does when a queue builds up,
/// and clearly more than it scatters. The first quarter is left out, since a server's batches are
/// still filling then.
fn falls_behind(trial: &Analysis) -> Option<bool> {
    let result = trial.summary.results.first()?;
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
    let later_tokens =
        trial.summary.results.first()?.output_tokens? as f64 / queue.len() as f64 - 1.0;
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

fn folder_name(trial: &Analysis) -> String {
    trial
        .run()
        .folder
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

fn trouble(summary: &Summary) -> &str {
    let failed = summary
        .warnings
        .iter()
        .find(|warning| warning.kind == WarningKind::RequestsFailed);
    failed.map_or("requests are missing", |warning| {
        warning.message.trim_end_matches('.')
    })
}

/// Against `baseline` if there is one, else against the floor. A failed request says nothing about
/// accuracy.
pub fn judge_length(
    trial: &Analysis,
    baseline: Option<&Analysis>,
    limits: Limits,
    value: f64,
) -> Result<Trial> {
    let (summary, run) = (&trial.summary, folder_name(trial));
    ensure!(summary.is_complete(), "{}", trouble(summary));
    let Some(baseline) = baseline else {
        let score = summary
            .results
            .first()
            .and_then(|result| result.scores.score.as_ref())
            .context("the trial has no score")?;
        let floor = limits.min_score.unwrap_or(0.0) / 100.0;
        let holds = score.mean >= floor - 1e-9;
        let doubtful = (score.low..score.high).contains(&floor);
        let finding = format!(
            "{} {:.0}% ({:.0} to {:.0})",
            score.metric,
            score.mean * 100.0,
            score.low * 100.0,
            score.high * 100.0
        );
        return Ok(Trial {
            value,
            holds,
            doubtful,
            finding,
            run,
        });
    };
    let compared = compare(baseline, Some(trial), None, limits)?;
    let comparison = compared
        .comparisons
        .first()
        .filter(|comparison| compared.is_complete() && comparison.unpaired.is_empty());
    let score = comparison
        .and_then(|comparison| comparison.score.as_ref())
        .context("the baseline's requests failed, or its samples do not pair; pass --tokenizer")?;
    ensure!(
        score.baseline > limits.score_drop(),
        "the baseline itself scores {:.0}% at {value} tokens",
        score.baseline * 100.0
    );
    let holds = -score.change <= limits.score_drop() + 1e-9;
    let doubtful = if holds {
        -score.low > limits.score_drop()
    } else {
        score.p > SIGNIFICANCE
    };
    let finding = format!(
        "{} {:.0}% against {:.0}%, {:+.0} points ({:+.0} to {:+.0})",
        score.metric,
        score.candidate * 100.0,
        score.baseline * 100.0,
        score.change * 100.0,
        score.low * 100.0,
        score.high * 100.0
    );
    Ok(Trial {
        value,
        holds,
        doubtful,
        finding,
        run,
    })
}
