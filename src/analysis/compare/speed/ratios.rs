//! Speed ratios between two cells, given only where the two did equal work.

use serde::Serialize;

use super::comparability::{Comparability, spoiling};
use crate::analysis::cell::is_known;
use crate::analysis::cell::{Latency, Round};
use crate::analysis::reasons::Measure;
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

    /// The ratios that tell whether a candidate is slower. Under a rate, those count the wait from
    /// the due time.
    pub fn judged(&self) -> [(Measure, &Ratio); 4] {
        match &self.under_rate {
            Some(paced) => [
                (Measure::Throughput, &paced.requests_per_s),
                (Measure::Ttft, &paced.ttft_from_due_ms),
                (Measure::Tpot, &self.tpot_ms),
                (Measure::E2e, &paced.mean_e2e_from_due_ms),
            ],
            None => self.measures(),
        }
    }

    pub fn judged_as(&self, measure: Measure) -> Option<&Ratio> {
        Some(self.judged().into_iter().find(|own| own.0 == measure)?.1)
    }

    /// Throughput, or where that cannot be compared, TPOT.
    pub fn speed_up(&self) -> Option<SpeedGain> {
        let (measure, ratio) = match self.output_tokens_per_s.ratio {
            Some(_) => (Measure::Throughput, &self.output_tokens_per_s),
            None => (Measure::Tpot, &self.tpot_ms),
        };
        Some(SpeedGain {
            measure,
            ratio: ratio.ratio?,
            is_beyond_noise: ratio.is_beyond_noise(),
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SpeedGain {
    pub measure: Measure,
    pub ratio: f64,
    pub is_beyond_noise: bool,
}

impl SpeedGain {
    pub fn is_faster(&self) -> bool {
        match self.measure {
            Measure::Throughput => self.ratio > 1.0,
            _ => self.ratio < 1.0,
        }
    }
}

/// Candidate over baseline. Each side's value is over all its rounds, as in its own result, and the
/// interval comes from the rounds' own ratios.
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
    /// This has the kind of the warning that says how.
    #[serde(untagged)]
    UnequalWork(&'static str),
}

/// `paced` says that both sides were held to one rate, and `drift` is the allowance in percent.
pub fn speed(comparable: &Comparability, paced: bool, drift: Option<f64>) -> Option<Speed> {
    if comparable.rounds.iter().any(Vec::is_empty) {
        return None;
    }
    let ratio = |measure, value: &ValueOfRounds| ratio(comparable, measure, value, drift);
    let latency = |measure, kind| ratio(measure, &move |rounds| median(pooled(rounds, kind)));
    let mut output_tokens_per_s = ratio(Measure::Throughput, &|rounds| {
        per_second(rounds, |round| round.output_tokens)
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
            requests_per_s: ratio(Measure::Throughput, &|rounds| {
                per_second(rounds, |round| Some(round.ok))
            }),
            ttft_from_due_ms: latency(Measure::Ttft, Latency::TtftFromDue),
            mean_e2e_from_due_ms: ratio(Measure::E2e, &|rounds| {
                mean(&pooled(rounds, Latency::E2eFromDue))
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

type ValueOfRounds = dyn Fn(&[&Round]) -> Option<f64>;

fn pooled(rounds: &[&Round], kind: Latency) -> Vec<f64> {
    let mut all = Vec::new();
    for round in rounds {
        all.extend(round.latencies(kind));
    }
    all
}

fn per_second(rounds: &[&Round], count: fn(&Round) -> Option<u64>) -> Option<f64> {
    let (mut total, mut seconds) = (0, 0.0);
    for round in rounds {
        total += count(round)?;
        seconds += round.busy.seconds().unwrap_or(0.0);
    }
    (seconds > 0.0).then(|| total as f64 / seconds)
}

fn ratio(
    comparable: &Comparability,
    measure: Measure,
    value: &ValueOfRounds,
    drift: Option<f64>,
) -> Ratio {
    let not_compared = spoiling(&comparable.unequal_work, measure)
        .map(|concern| NotCompared::UnequalWork(concern.kind()));
    let [before, after] = comparable
        .rounds
        .each_ref()
        .map(|rounds| values(rounds, value));
    let mut log = match (&before, &after) {
        (Some(before), Some(after)) if not_compared.is_none() => {
            log_ratio(before, after, comparable.interleaved, drift)
        }
        _ => None,
    };
    if matches!(measure, Measure::Throughput | Measure::E2e) {
        log = log.map(|log| log.widened(comparable.output_inequality));
    }
    let kind = match measure {
        Measure::Ttft => Latency::Ttft,
        Measure::Tpot => Latency::Tpot,
        _ => Latency::E2e,
    };
    let own = |side: usize| {
        value(&comparable.rounds[side]).filter(|_| is_known(comparable.sides[side], kind))
    };
    let (baseline, candidate) = (before.and(own(0)), after.and(own(1)));
    let ratio = log
        .and(candidate)
        .zip(baseline)
        .map(|(after, before)| after / before);
    Ratio {
        ratio,
        baseline,
        candidate,
        not_compared,
        may_have_drifted: !comparable.interleaved && drift.is_none(),
        client_effect: client_effect(comparable, measure),
        ..Ratio::of(log.zip(ratio).map(|(log, ratio)| log.reaching(ratio.ln())))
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
fn values(rounds: &[&Round], value: &ValueOfRounds) -> Option<Vec<f64>> {
    rounds
        .iter()
        .map(|round| value(&[round]).filter(|value| *value > 0.0))
        .collect()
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
