//! What each limit makes of one comparison, or one cell.

use super::Verdict;
use crate::analysis::comparison::Comparison;
use crate::analysis::pairing::Across;
use crate::analysis::parity::Class;
use crate::analysis::side::Side;
use crate::analysis::speed::{OUTPUT_LENGTHS_DIFFER, PACED, Ratio};
use crate::analysis::warning::Measure;
use crate::analysis::{scores, some_of};
use crate::stats::{LogRatio, least_enough, mean};

/// A check before the correction for testing many things at once.
pub enum Finding {
    Skipped(String),
    Settled(Verdict, String),
    Tested(Test),
}

pub struct Test {
    pub message: String,
    pub p: f64,
    pub over_limit: bool,
    pub rules_out_limit: bool,
    /// Given a significance level, how many of `unit` would probably decide it.
    pub needed: Box<dyn Fn(f64) -> Option<u64>>,
    pub unit: &'static str,
}

pub fn undecided(message: impl Into<String>) -> Finding {
    Finding::Settled(Verdict::Inconclusive, message.into())
}

pub fn findings(comparison: &Comparison, across: Across) -> Vec<(Measure, Finding)> {
    let lost = requests_check(comparison.failed.iter().sum(), comparison.missing.iter().sum());
    let unpaired = (!comparison.unpaired.is_empty() && lost.is_none()).then(|| {
        undecided(format!(
            "{} samples do not pair ({}); `run --baseline` sends the baseline's",
            comparison.unpaired.len(),
            some_of(&comparison.unpaired)
        ))
    });
    let mut found = Vec::from_iter(
        [(Measure::Requests, lost), (Measure::Score, unpaired)]
            .into_iter()
            .filter_map(|(measure, finding)| Some((measure, finding?))),
    );
    found.extend([(Measure::Score, score_check(comparison)), (Measure::Parity, divergence_check(comparison))]);
    found.extend(speed_checks(comparison, across));
    found
}

pub fn requests_check(failed: u64, missing: u64) -> Option<Finding> {
    (failed + missing > 0).then(|| {
        undecided(format!(
            "{failed} requests failed and {missing} are missing; `paribench resume --retry-failed` sends them"
        ))
    })
}

pub fn floor_check(side: Side, floor: f64) -> Finding {
    if side.workload().metrics.is_empty() {
        return Finding::Skipped("the floor on a speed workload, which has no score".into());
    }
    let Some(score) = scores::of(side).score else { return undecided("there is no score to hold to the floor") };
    let answers = side.answers();
    let failed = Vec::from_iter(
        answers.values().flat_map(|answers| &answers.rounds).map(|(record, _)| f64::from(!record.response.is_ok())),
    );
    let at_best = score.mean + mean(&failed).unwrap_or(0.0);
    let reaches = |mean: f64| mean * 100.0 >= floor - 1e-9;
    let message = format!("{} is {:.1}%, against a floor of {floor}%", score.metric, score.mean * 100.0);
    match (reaches(score.mean), reaches(at_best)) {
        (true, _) => Finding::Settled(Verdict::Pass, message),
        (false, false) if side.missing() == 0 => Finding::Settled(Verdict::Fail, message),
        _ => undecided(format!("{message}, but requests failed or are missing")),
    }
}

fn score_check(comparison: &Comparison) -> Finding {
    let context = &comparison.context;
    if !context.is_scored {
        return Finding::Skipped("the score of a speed workload".into());
    }
    let Some(score) = &comparison.score else {
        return undecided(context.score_trouble.as_deref().unwrap_or("no sample was scored on both sides"));
    };
    let limit = context.limits.score_drop();
    let flipped = [("lost", &score.lost), ("gained", &score.gained)]
        .map(|(word, ids)| if ids.is_empty() { String::new() } else { format!("; {word} on {}", some_of(ids)) });
    let message = format!(
        "{} {:.1} to {:.1}, {:+.1} points ({:+.1} to {:+.1}), limit -{}{}",
        score.metric,
        score.baseline * 100.0,
        score.candidate * 100.0,
        score.change * 100.0,
        score.low * 100.0,
        score.high * 100.0,
        context.limits.max_score_drop.unwrap_or(limit * 100.0),
        flipped.concat()
    );
    // Two broken servers agree perfectly.
    if score.baseline <= limit {
        return undecided(format!(
            "{message}; the baseline scores too low to lose that much, so lower the limit, or use a task that it can do"
        ));
    }
    if context.baseline_cut_off > 0.5 {
        return undecided(format!(
            "{message}; {:.0}% of the baseline's answers were cut off, so raise --max-tokens",
            context.baseline_cut_off * 100.0
        ));
    }
    let paired = score.paired.clone();
    let needed = Box::new(move |alpha| paired.pairs_to_decide(limit, alpha));
    Finding::Tested(Test {
        message,
        p: score.p,
        over_limit: -score.change > limit + 1e-12,
        rules_out_limit: -score.low <= limit,
        needed,
        unit: "samples",
    })
}

fn divergence_check(comparison: &Comparison) -> Finding {
    let Some(limit) = comparison.context.limits.max_diverged else {
        return Finding::Skipped("divergence (give --max-diverged)".into());
    };
    if !comparison.context.is_scored {
        return Finding::Skipped("divergence in a speed workload, whose forced text differs by design".into());
    }
    let diverged =
        Vec::from_iter(comparison.parted.iter().filter(|pair| pair.class == Class::Diverged).map(|pair| &pair.sample));
    let open = Vec::from_iter(comparison.parted.iter().filter(|pair| pair.open).map(|pair| &pair.sample));
    let which = if diverged.is_empty() { String::new() } else { format!(" ({})", some_of(&diverged)) };
    let message = format!("{} of {} samples diverged{which}, limit {limit}", diverged.len(), comparison.pairs);
    let compared: u64 = comparison.parity.iter().flat_map(|parity| parity.counts()).map(|(_, count)| count).sum();
    match &comparison.context.parity_trouble {
        _ if diverged.len() as u64 > limit => Finding::Settled(Verdict::Fail, message),
        Some(trouble) => undecided(format!("divergence cannot be judged: {trouble}")),
        None if compared == 0 => undecided("no prompt was answered by both sides"),
        None if (diverged.len() + open.len()) as u64 > limit => undecided(format!(
            "{message}; {} more differ unexplained ({}), so run with --logprobs, and --token-ids for `setup` pairs",
            open.len(),
            some_of(&open)
        )),
        None => Finding::Settled(Verdict::Pass, message),
    }
}

fn speed_checks(comparison: &Comparison, across: Across) -> Vec<(Measure, Finding)> {
    let only = |finding| vec![(Measure::Throughput, finding)];
    let Some(limit) = comparison.context.limits.max_slowdown else {
        return only(Finding::Skipped("speed (give --max-slowdown)".into()));
    };
    if across != Across::Backend {
        return only(undecided(
            "speed is checked only against another backend or a baseline, and this compares a backend with itself",
        ));
    }
    let Some(speed) = &comparison.speed else { return only(undecided("the two sides have no timed round to compare")) };
    let found = Vec::from_iter(
        speed
            .measures()
            .into_iter()
            .filter(|(measure, _)| *measure != Measure::E2e)
            .map(|(measure, ratio)| (measure, speed_check(measure, ratio, limit))),
    );
    if found.iter().all(|(_, finding)| matches!(finding, Finding::Skipped(_))) {
        only(undecided("no measure of speed can be compared"))
    } else {
        found
    }
}

fn speed_check(measure: Measure, ratio: &Ratio, limit_percent: f64) -> Finding {
    let name = measure.name();
    let Some(log) = ratio.log else {
        return match (ratio.not_compared, ratio.baseline.or(ratio.candidate)) {
            (Some(PACED), _) => Finding::Skipped("throughput under a rate, which the rate sets".into()),
            (Some(OUTPUT_LENGTHS_DIFFER), _) => Finding::Skipped("throughput, since output lengths differ".into()),
            (Some(why), _) => {
                undecided(format!("{name} is not compared: the work was unequal ({})", why.replace('_', " ")))
            }
            (None, Some(_)) => undecided(format!("{name} is known on one side only")),
            (None, None) => Finding::Skipped(format!("{name}, which neither side has")),
        };
    };
    // On this scale more is slower, for throughput and latency alike.
    let (slower, bound) = match measure {
        Measure::Throughput => (log.inverse(), -(-limit_percent.min(99.999) / 100.0).ln_1p()),
        _ => (log, (limit_percent / 100.0).ln_1p()),
    };
    let percent = |ratio: f64| (ratio - 1.0) * 100.0;
    let interval = ratio
        .low
        .zip(ratio.high)
        .map_or_else(String::new, |(low, high)| format!(" ({:+.1} to {:+.1})", percent(low), percent(high)));
    let sign = if measure == Measure::Throughput { '-' } else { '+' };
    let message = format!("{name} {:+.1}%{interval}, limit {sign}{limit_percent}%", percent(log.estimate.exp()));
    if ratio.may_have_drifted {
        return undecided(format!(
            "{message}; the runs did not take turns, so state an allowance with --drift PERCENT"
        ));
    }
    let Some(p) = slower.p_above_one() else {
        return undecided(format!(
            "{message}; one round gives no interval, so run both sides with --rounds 5, none of them warm or resumed"
        ));
    };
    let within = move |ratio: LogRatio| ratio.interval().is_some_and(|(_, slowest)| slowest <= bound);
    let over_limit = slower.estimate > bound;
    let needed = Box::new(move |alpha| {
        let decides =
            |ratio: LogRatio| if over_limit { ratio.p_above_one().is_some_and(|p| p <= alpha) } else { within(ratio) };
        least_enough(slower.rounds, |rounds| decides(slower.with_rounds(rounds))).filter(|rounds| *rounds <= 1000)
    });
    Finding::Tested(Test { message, p, over_limit, rules_out_limit: within(slower), needed, unit: "rounds" })
}
