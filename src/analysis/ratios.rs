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
    #[serde(flatten)]
    pub under_rate: Option<UnderRate>,
}

/// Under a rate, a server that falls behind shows it in the wait for a slot, and in the rate
/// achieved.
#[derive(Clone, Debug, Serialize)]
pub struct UnderRate {
    pub requests_per_s: Ratio,
    pub ttft_from_due_ms: Ratio,
    /// The mean, so that stalls in a minority of requests count.
    pub mean_e2e_from_due_ms: Ratio,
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

    /// The ratios that tell whether a candidate is slower, with their names. Under a rate, those
    /// count the wait from the due time.
    pub fn judged(&self) -> [(Measure, &'static str, &Ratio); 4] {
        match &self.under_rate {
            Some(paced) => [
                (
                    Measure::Throughput,
                    "the rate achieved",
                    &paced.requests_per_s,
                ),
                (Measure::Ttft, "TTFT from due", &paced.ttft_from_due_ms),
                (Measure::Tpot, "TPOT", &self.tpot_ms),
                (
                    Measure::E2e,
                    "mean E2E from due",
                    &paced.mean_e2e_from_due_ms,
                ),
            ],
            None => self
                .measures()
                .map(|(measure, ratio)| (measure, measure.name(), ratio)),
        }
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
    /// The client may have been the limit. This is the most by which it slowed the candidate, on
    /// the log scale.
    #[serde(skip)]
    pub client_effect: Option<f64>,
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
    let ratio = |measure, of_round: &dyn Fn(&Round) -> Option<f64>| {
        ratio(comparable, measure, of_round, drift)
    };
    let latency = |measure, kind| {
        ratio(measure, &|round| {
            median(round.latencies(kind).iter().copied())
        })
    };
    let mut output_tokens_per_s = ratio(Measure::Throughput, &|round| {
        Some(round.output_tokens? as f64 / round.busy.seconds()?)
    });
    let mut under_rate = None;
    if paced {
        let Ratio {
            baseline,
            candidate,
            not_compared,
            ..
        } = output_tokens_per_s;
        let not_compared = not_compared.or(Some(NotCompared::PacedByRate));
        output_tokens_per_s = Ratio {
            baseline,
            candidate,
            not_compared,
            ..Ratio::default()
        };
        under_rate = Some(UnderRate {
            requests_per_s: ratio(Measure::Throughput, &|round| {
                Some(round.ok as f64 / round.busy.seconds()?)
            }),
            ttft_from_due_ms: latency(Measure::Ttft, Latency::TtftFromDue),
            mean_e2e_from_due_ms: ratio(Measure::E2e, &|round| {
                mean(round.latencies(Latency::E2eFromDue))
            }),
        });
    }
    Some(Speed {
        output_tokens_per_s,
        ttft_ms: latency(Measure::Ttft, Latency::Ttft),
        tpot_ms: latency(Measure::Tpot, Latency::Tpot),
        e2e_ms: latency(Measure::E2e, Latency::E2e),
        under_rate,
    })
}

fn ratio(
    comparable: &Comparability,
    measure: Measure,
    of_round: &dyn Fn(&Round) -> Option<f64>,
    drift: Option<f64>,
) -> Ratio {
    let not_compared = comparable
        .unequal_work
        .on(measure)
        .map(|caveat| NotCompared::UnequalWork(caveat.kind));
    let [before, after] = comparable
        .rounds
        .each_ref()
        .map(|rounds| values(rounds, of_round));
    let mut log = match (&before, &after) {
        (Some(before), Some(after)) if not_compared.is_none() => {
            log_ratio(before, after, comparable.interleaved, drift)
        }
        _ => None,
    };
    if matches!(measure, Measure::Throughput | Measure::E2e) {
        log = log.map(|log| log.widened(comparable.output_inequality));
    }
    Ratio {
        baseline: before.as_deref().and_then(geometric_mean),
        candidate: after.as_deref().and_then(geometric_mean),
        not_compared,
        may_have_drifted: !comparable.interleaved && drift.is_none(),
        client_effect: client_effect(comparable, measure),
        ..Ratio::of(log)
    }
}

/// A client that slowed only the baseline can hide a slowdown, but cannot make one up.
fn client_effect(comparable: &Comparability, measure: Measure) -> Option<f64> {
    let [of_baseline, of_candidate] = comparable.client_limits;
    let Some(limit) = of_candidate else {
        return of_baseline.map(|_| 0.0);
    };
    let mean_ms = |kind| {
        mean(&Vec::from_iter(
            comparable.rounds[1]
                .iter()
                .flat_map(|round| round.latencies(kind))
                .copied(),
        ))
        .unwrap_or(0.0)
    };
    let (ttft, e2e) = (mean_ms(Latency::Ttft), mean_ms(Latency::E2e));
    Some(limit.effect_on(match measure {
        Measure::Ttft => ttft,
        Measure::Tpot => e2e - ttft,
        _ => e2e,
    }))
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
