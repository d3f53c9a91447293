//! Speed ratios between two cells, given only where the two did equal work.

use serde::Serialize;

use super::differ;
use super::pairing::Across;
use super::side::{Round, Side, WARM_SHARE};
use super::warning::{Finding, Measure};
use crate::model::{CountSource, Load, Response};
use crate::stats::{LogRatio, median};

#[derive(Clone, Debug, Serialize)]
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
        self.output_tokens_per_s.ratio.map(|ratio| (ratio, self.output_tokens_per_s.is_beyond_noise())).or_else(by_tpot)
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
    pub not_compared: Option<&'static str>,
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
        !self.may_have_drifted && (self.low.is_some_and(|low| low > 1.0) || self.high.is_some_and(|high| high < 1.0))
    }
}

pub const OUTPUT_LENGTHS_DIFFER: &str = "output_lengths_differ";
pub const PACED: &str = "paced_by_rate";

pub fn compare(
    sides: [Side; 2],
    across: Across,
    drift: Option<f64>,
    same_samples: bool,
) -> (Option<Speed>, Vec<Finding>) {
    // The parts of a resumed round each met a lighter load, unless requests went one by one anyway.
    let is_fair = |side: Side, round: &Round| {
        !round.warm && round.seconds.is_some() && (!round.resumed || side.cell().load == Load::concurrent(1))
    };
    let mut rounds = sides.map(|side| Vec::from_iter(side.rounds().into_iter().filter(|round| is_fair(side, round))));
    let interleaved = std::ptr::eq(sides[0].run, sides[1].run) && sides[0].run.manifest.interleaved;
    if interleaved && across != Across::Round {
        let numbers = [0, 1].map(|side| Vec::from_iter(rounds[side].iter().map(|round| round.number)));
        (0..2).for_each(|side| rounds[side].retain(|round| numbers[1 - side].contains(&round.number)));
    }
    if rounds.iter().any(Vec::is_empty) {
        return (None, Vec::new());
    }
    let unequal = inequalities(sides, &rounds, across, same_samples);
    let paced = across != Across::Load && sides[1].cell().load.rate.is_some();
    let ratio = |measure: Measure, of_round: &dyn Fn(&Round) -> Option<f64>| {
        let [before, after] = [0, 1].map(|side| {
            rounds[side].iter().map(|round| of_round(round).filter(|value| *value > 0.0)).collect::<Option<Vec<f64>>>()
        });
        let typical = |values: &Option<Vec<f64>>| {
            Some(crate::stats::mean(&Vec::from_iter(values.as_ref()?.iter().map(|value| value.ln())))?.exp())
        };
        let spoiled =
            unequal.iter().find(|Finding(_, spoils, _)| spoils.contains(&measure)).map(|Finding(kind, ..)| *kind);
        let not_compared = spoiled.or((paced && measure == Measure::Throughput).then_some(PACED));
        let log = before.as_ref().zip(after.as_ref()).filter(|_| not_compared.is_none()).and_then(|(before, after)| {
            match interleaved {
                true => LogRatio::paired(&Vec::from_iter(before.iter().copied().zip(after.iter().copied()))),
                false => LogRatio::unpaired(before, after, drift.unwrap_or(0.0) / 100.0),
            }
        });
        Ratio {
            baseline: typical(&before),
            candidate: typical(&after),
            not_compared,
            may_have_drifted: !interleaved && drift.is_none(),
            ..Ratio::of(log)
        }
    };
    let latency = |measure, value: fn(&Response) -> Option<f64>| ratio(measure, &|round| median(round.values(value)));
    let speed = Speed {
        output_tokens_per_s: ratio(Measure::Throughput, &|round| Some(round.output_tokens? as f64 / round.seconds?)),
        ttft_ms: latency(Measure::Ttft, Response::ttft_ms),
        tpot_ms: latency(Measure::Tpot, Response::tpot_ms),
        e2e_ms: latency(Measure::E2e, Response::e2e_ms),
    };
    (Some(speed), unequal)
}

/// The ways in which the two sides' work differed, each with the measures that it spoils.
fn inequalities(sides: [Side; 2], rounds: &[Vec<Round>; 2], across: Across, same_samples: bool) -> Vec<Finding> {
    use Measure::{E2e, Throughput, Tpot, Ttft};
    let mut found = Vec::new();
    let mut add = |kind, spoils: &'static [Measure], message| found.push(Finding(kind, spoils, message));
    let ok = |side: usize| rounds[side].iter().flat_map(|round| &round.ok).map(|record| &record.response);
    let per_request = |count: fn(&Round) -> Option<u64>| {
        let mean = |side: usize| {
            Some(rounds[side].iter().map(count).sum::<Option<u64>>()? as f64 / ok(side).count().max(1) as f64)
        };
        [mean(0), mean(1)]
    };
    let [lost_a, lost_b] = [0, 1].map(|side| {
        sides[side].failed()
            + sides[side].missing()
            + ok(side).filter(|response| !response.retried.is_empty()).count() as u64
    });
    if lost_a + lost_b > 0 {
        // A server that sheds load answers the rest faster.
        add(
            "requests_failed",
            &[Throughput, Ttft, Tpot, E2e],
            format!(
                "requests failed, were retried or are missing ({lost_a} against {lost_b}), so speed is not compared"
            ),
        );
        return found;
    }
    if sides.iter().any(|side| side.run.manifest.shards_apart) {
        add(
            "shards_apart",
            &[Throughput, Ttft, Tpot, E2e],
            "shards did not send together, so speed is not compared".into(),
        );
    }
    if sides.iter().any(|side| side.may_have_hit_the_cache_unseen()) && across != Across::Cache {
        add(
            "cache_unknown",
            &[Throughput, Ttft, E2e],
            "repeated prompts may have hit a cache, so only TPOT is compared".into(),
        );
    }
    if !same_samples {
        add(
            "samples_differ",
            &[Throughput, Ttft, Tpot, E2e],
            "the two sides were sent different samples, so speed is not compared".into(),
        );
    }
    let prompts = per_request(|round| round.prompt_tokens);
    if let [Some(a), Some(b)] = prompts
        && differ(a, b)
    {
        add(
            "prompt_tokens_differ",
            &[Throughput, Ttft, E2e],
            format!("prompts averaged {a:.1} tokens against {b:.1}, so only TPOT is compared"),
        );
    }
    let cached = |side: usize| {
        Some(
            rounds[side].iter().filter_map(|round| round.cached_tokens).sum::<u64>() as f64
                / ok(side).count().max(1) as f64
                / prompts[side]?.max(1.0),
        )
    };
    let [a, b] = [0, 1].map(|side| cached(side).unwrap_or(0.0));
    if (a - b).abs() > WARM_SHARE && across != Across::Cache && !sides[0].workload().shares_prefix {
        add(
            "cache_hits_differ",
            &[Throughput, Ttft, E2e],
            format!(
                "{:.0}% of prompt tokens were cached against {:.0}%, so only TPOT is compared",
                a * 100.0,
                b * 100.0
            ),
        );
    }
    if let [Some(a), Some(b)] = per_request(|round| round.output_tokens)
        && differ(a, b)
    {
        let by_chunks = (0..2).flat_map(ok).any(|response| response.usage.output_source == CountSource::Chunks);
        let lengths = format!("replies averaged {a:.1} tokens against {b:.1}");
        match by_chunks {
            true => add(
                "tokens_estimated",
                &[Throughput, Tpot, E2e],
                format!("{lengths}, but a side's are only chunks, so only TTFT is compared; pass --tokenizer"),
            ),
            false => add(
                OUTPUT_LENGTHS_DIFFER,
                &[Throughput, E2e],
                format!("{lengths}, so throughput and E2E are not compared; TPOT is"),
            ),
        }
    }
    found
}
