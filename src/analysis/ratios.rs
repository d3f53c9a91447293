//! Speed ratios between two cells, given only where the two did equal work.

use serde::Serialize;

use super::comparability::Comparability;
use super::round::{Latency, Round};
use super::warning::{Measure, WarningKind};
use crate::stats::{LogRatio, mean, median};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Speed {
    pub output_tokens_per_s: Ratio,
    pub ttft_ms: Ratio,
    pub tpot_ms: Ratio,
    pub e2e_ms: Ratio,
}

impl Speed {
    pub fn measures(&self) -> [(Measure, &Ratio); 4] {
        [
            (Measure::Throughput, &self.output_tokens_per_s),
            (Measure::Ttft, &self.ttft_ms),
            (Measure::Tpot, &self.tpot_ms),
            (Measure::E2e, &self.e2e_ms),
        ]
    }

    /// By throughput, or where that cannot be compared by TPOT; and whether it is beyond noise.
    pub fn speed_up(&self) -> Option<(f64, bool)> {
        let by_tpot = || Some((1.0 / self.tpot_ms.ratio?, self.tpot_ms.is_beyond_noise()));
        self.output_tokens_per_s
            .ratio
            .map(|ratio| (ratio, self.output_tokens_per_s.is_beyond_noise()))
            .or_else(by_tpot)
    }
}

/// Candidate over baseline. Latencies are the rounds' medians.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Ratio {
    pub ratio: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub baseline: Option<f64>,
    pub candidate: Option<f64>,
    /// Why there is no ratio, though both sides have a value.
    pub not_compared: Option<NotCompared>,
    #[serde(skip)]
    pub log: Option<LogRatio>,
    /// The runs did not take turns, and no `--drift` allows for that.
    #[serde(skip)]
    pub may_have_drifted: bool,
}

impl Ratio {
    pub fn of(log: Option<LogRatio>) -> Ratio {
        let interval = log.and_then(|log| log.interval());
        Ratio {
            ratio: log.map(|log| log.estimate.exp()),
            low: interval.map(|(low, _)| low.exp()),
            high: interval.map(|(_, high)| high.exp()),
            log,
            ..Ratio::default()
        }
    }

    /// Whether the interval leaves out 1.
    pub fn is_beyond_noise(&self) -> bool {
        !self.may_have_drifted
            && (self.low.is_some_and(|low| low > 1.0) || self.high.is_some_and(|high| high < 1.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NotCompared {
    /// The rate sets the throughput.
    PacedByRate,
    #[serde(untagged)]
    UnequalWork(WarningKind),
}

/// `paced` says that both sides were held to one rate, and `drift` is the allowance in percent.
pub fn speed(comparable: &Comparability, paced: bool, drift: Option<f64>) -> Option<Speed> {
    if comparable.rounds.iter().any(Vec::is_empty) {
        return None;
    }
    let ratio = |measure: Measure, of_round: &dyn Fn(&Round) -> Option<f64>| {
        let not_compared = match comparable.unequal_work.on(measure) {
            Some(caveat) => Some(NotCompared::UnequalWork(caveat.kind)),
            None if paced && measure == Measure::Throughput => Some(NotCompared::PacedByRate),
            None => None,
        };
        let [before, after] = comparable
            .rounds
            .each_ref()
            .map(|rounds| values(rounds, of_round));
        let log = match (&before, &after) {
            (Some(before), Some(after)) if not_compared.is_none() => {
                log_ratio(before, after, comparable.interleaved, drift)
            }
            _ => None,
        };
        Ratio {
            baseline: before.as_deref().and_then(geometric_mean),
            candidate: after.as_deref().and_then(geometric_mean),
            not_compared,
            may_have_drifted: !comparable.interleaved && drift.is_none(),
            ..Ratio::of(log)
        }
    };
    let latency = |measure, kind| {
        ratio(measure, &|round| {
            median(round.latencies(kind).iter().copied())
        })
    };
    Some(Speed {
        output_tokens_per_s: ratio(Measure::Throughput, &|round| {
            Some(round.output_tokens? as f64 / round.busy.seconds()?)
        }),
        ttft_ms: latency(Measure::Ttft, Latency::Ttft),
        tpot_ms: latency(Measure::Tpot, Latency::Tpot),
        e2e_ms: latency(Measure::E2e, Latency::E2e),
    })
}

/// Each round's value, if every round has one above 0.
fn values(rounds: &[&Round], of_round: &dyn Fn(&Round) -> Option<f64>) -> Option<Vec<f64>> {
    rounds
        .iter()
        .map(|round| of_round(round).filter(|value| *value > 0.0))
        .collect()
}

fn geometric_mean(values: &[f64]) -> Option<f64> {
    let logs: Vec<f64> = values.iter().map(|value| value.ln()).collect();
    Some(mean(&logs)?.exp())
}

fn log_ratio(
    before: &[f64],
    after: &[f64],
    interleaved: bool,
    drift: Option<f64>,
) -> Option<LogRatio> {
    if interleaved {
        let pairs: Vec<(f64, f64)> = before.iter().copied().zip(after.iter().copied()).collect();
        LogRatio::paired(&pairs)
    } else {
        LogRatio::unpaired(before, after, drift.unwrap_or(0.0) / 100.0)
    }
}
