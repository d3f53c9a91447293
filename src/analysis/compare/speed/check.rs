//! What the limits on speed make of one comparison. A measure that could not be compared on equal
//! work never passes.

use super::ratios::{NotCompared, Ratio, Speed};
use crate::analysis::compare::evidence::{Evidence, Terms, Test, doubted, undecided};
use crate::analysis::compare::pairing::Across;
use crate::analysis::reasons::{Cause, Concern, Measure, Qualifier, Unchecked};
use crate::stats::{LogRatio, least_enough};

pub fn speed_checks(speed: Option<&Speed>, terms: Terms) -> Vec<(Measure, Evidence)> {
    let only = |evidence| vec![(Measure::Throughput, evidence)];
    if !terms.limits.checks_speed() {
        return only(Evidence::Skipped(Unchecked::Speed));
    }
    if terms.across != Across::Backend {
        return only(undecided(Cause::ComparedWithItself));
    }
    let Some(speed) = speed else {
        return only(undecided(Cause::NoTimedRound));
    };
    let mut found = Vec::new();
    for (measure, ratio) in speed.judged() {
        // Without a rate, throughput already tells of every request's whole time.
        if measure == Measure::E2e && speed.under_rate.is_none() {
            continue;
        }
        let limit = match (terms.limits.min_speedup, terms.limits.max_slowdown) {
            (Some(gain), _) if measure == Measure::Throughput => -gain,
            (_, Some(loss)) => loss,
            _ => continue,
        };
        found.push((measure, speed_check(measure, ratio, limit)));
    }
    found
}

fn without_a_ratio(measure: Measure, ratio: &Ratio) -> Evidence {
    match (ratio.not_compared, ratio.baseline.or(ratio.candidate)) {
        (Some(NotCompared::UnequalWork(kind)), _) if kind == Concern::SpreadDiffers.kind() => {
            undecided(Cause::RepliesOfOtherLengths)
        }
        (Some(NotCompared::UnequalWork(kind)), _) => undecided(Cause::UnequalWork(kind)),
        (_, Some(_)) => undecided(Cause::KnownOnOneSide),
        (_, None) if measure == Measure::Throughput => undecided(Cause::OutputUncounted),
        (_, None) => Evidence::Skipped(Unchecked::Unmeasured(measure)),
    }
}

/// `limit` is the loss that is allowed, in percent. One that is negative asks for a gain.
fn speed_check(measure: Measure, ratio: &Ratio, limit: f64) -> Evidence {
    let Some(log) = ratio.log else {
        return without_a_ratio(measure, ratio);
    };
    if ratio.may_have_drifted {
        return doubted(limit, Qualifier::MayHaveDrifted);
    }
    // On this scale more is slower, for throughput and latency alike.
    let (slower, bound) = match measure {
        Measure::Throughput => (log.inverse(), -(-limit.min(99.999) / 100.0).ln_1p()),
        _ => (log, (limit / 100.0).ln_1p()),
    };
    // A failure needs a loss that is significant, and a gain that is asked for counts as one if it is missed.
    let (slower, bound) = (slower.less(bound.min(0.0)), bound.max(0.0));
    let effect = ratio.client_effect.unwrap_or(0.0);
    let over_limit = slower.estimate - effect > bound;
    if ratio.client_effect.is_some() && !over_limit {
        return doubted(limit, Qualifier::ClientLimited);
    }
    let slower = slower.widened(effect);
    let Some(p) = slower.p_above_one() else {
        return doubted(limit, Qualifier::OneRound);
    };
    let within = move |ratio: LogRatio| {
        ratio
            .interval()
            .is_some_and(|(_, slowest)| slowest <= bound)
    };
    let needed = Box::new(move |alpha| {
        let decides = |ratio: LogRatio| {
            if over_limit {
                ratio.p_above_one().is_some_and(|p| p <= alpha)
            } else {
                within(ratio)
            }
        };
        least_enough(slower.rounds, |rounds| decides(slower.with_rounds(rounds)))
            .filter(|rounds| *rounds <= 1000)
    });
    Evidence::Tested(Test {
        limit,
        p,
        over_limit,
        rules_out_limit: within(slower),
        needed,
    })
}
