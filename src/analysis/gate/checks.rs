//! What each limit makes of one comparison, or one cell.

use crate::analysis::comparison::Comparison;
use crate::analysis::pairing::Across;
use crate::analysis::parity::Class;
use crate::analysis::ratios::{NotCompared, Ratio};
use crate::analysis::verdict::Verdict;
use crate::analysis::view::CellView;
use crate::analysis::warning::{Measure, WarningKind};
use crate::stats::{LogRatio, least_enough};
use crate::wording::some_of;

/// A check before the correction for testing many things at once.
pub enum Evidence {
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

pub fn undecided(message: impl Into<String>) -> Evidence {
    Evidence::Settled(Verdict::Inconclusive, message.into())
}

pub fn evidence_of(comparison: &Comparison, across: Across) -> Vec<(Measure, Evidence)> {
    let mut found = Vec::new();
    let unpaired = &comparison.unpaired;
    if let Some(lost) = requests_check(
        comparison.failed.iter().sum(),
        comparison.missing.iter().sum(),
    ) {
        found.push((Measure::Requests, lost));
    } else if !unpaired.is_empty() {
        let why = format!(
            "{} samples do not pair ({}); `run --baseline` sends the baseline's",
            unpaired.len(),
            some_of(unpaired)
        );
        found.push((Measure::Score, undecided(why)));
    }
    found.push((Measure::Score, score_check(comparison)));
    found.push((Measure::Parity, divergence_check(comparison)));
    found.extend(speed_checks(comparison, across));
    found
}

pub fn requests_check(failed: u64, missing: u64) -> Option<Evidence> {
    (failed + missing > 0).then(|| {
        undecided(format!(
            "{failed} requests failed and {missing} are missing; `paribench resume \
             --retry-failed` sends them"
        ))
    })
}

pub fn floor_check(side: CellView, floor: f64) -> Evidence {
    if side.workload().metrics.is_empty() {
        return Evidence::Skipped("the floor on a speed workload, which has no score".into());
    }
    let Some(score) = &side.facts.scores.score else {
        return undecided("there is no score to hold to the floor");
    };
    let (mut sent, mut failed) = (0.0, 0.0);
    for request in side.answers().flat_map(|answers| answers.rounds) {
        sent += 1.0;
        failed += f64::from(request.slot.failed);
    }
    let at_best = score.mean + failed / sent;
    let reaches = |mean: f64| mean * 100.0 >= floor - 1e-9;
    let message = format!(
        "{} is {:.1}%, against a floor of {floor}%",
        score.metric,
        score.mean * 100.0
    );
    match (reaches(score.mean), reaches(at_best)) {
        (true, _) => Evidence::Settled(Verdict::Pass, message),
        (false, false) if side.facts.missing == 0 => Evidence::Settled(Verdict::Fail, message),
        _ => undecided(format!("{message}, but requests failed or are missing")),
    }
}

fn score_check(comparison: &Comparison) -> Evidence {
    let context = &comparison.context;
    if !context.is_scored {
        return Evidence::Skipped("the score of a speed workload".into());
    }
    let Some(score) = &comparison.score else {
        return undecided(
            context
                .score_trouble
                .as_deref()
                .unwrap_or("no sample was scored on both sides"),
        );
    };
    let limit = context.limits.score_drop();
    let flipped = [("lost", &score.lost), ("gained", &score.gained)].map(|(word, ids)| {
        if ids.is_empty() {
            String::new()
        } else {
            format!("; {word} on {}", some_of(ids))
        }
    });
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
            "{message}; the baseline scores too low to lose that much, so lower the limit, or use \
             a task that it can do"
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
    Evidence::Tested(Test {
        message,
        p: score.p,
        over_limit: -score.change > limit + 1e-12,
        rules_out_limit: -score.low <= limit,
        needed,
        unit: "samples",
    })
}

fn divergence_check(comparison: &Comparison) -> Evidence {
    let Some(limit) = comparison.context.limits.max_diverged else {
        return Evidence::Skipped("divergence (give --max-diverged)".into());
    };
    if !comparison.context.is_scored {
        return Evidence::Skipped(
            "divergence in a speed workload, whose forced text differs by design".into(),
        );
    }
    let (mut diverged, mut open) = (Vec::new(), Vec::new());
    for pair in &comparison.context.differing {
        let sample = comparison.context.sample_id(pair);
        if pair.class == Class::Diverged {
            diverged.push(sample);
        } else if pair.open {
            open.push(sample);
        }
    }
    let which = if diverged.is_empty() {
        String::new()
    } else {
        format!(" ({})", some_of(&diverged))
    };
    let message = format!(
        "{} of {} samples diverged{which}, limit {limit}",
        diverged.len(),
        comparison.pairs
    );
    let compared = comparison.parity.unwrap_or_default().pairs();
    match &comparison.context.parity_trouble {
        _ if diverged.len() as u64 > limit => Evidence::Settled(Verdict::Fail, message),
        Some(trouble) => undecided(format!("divergence cannot be judged: {trouble}")),
        None if compared == 0 => undecided("no prompt was answered by both sides"),
        None if (diverged.len() + open.len()) as u64 > limit => undecided(format!(
            "{message}; {} more differ unexplained ({}), so run with --logprobs, and --token-ids \
             for `setup` pairs",
            open.len(),
            some_of(&open)
        )),
        None => Evidence::Settled(Verdict::Pass, message),
    }
}

fn speed_checks(comparison: &Comparison, across: Across) -> Vec<(Measure, Evidence)> {
    let only = |finding| vec![(Measure::Throughput, finding)];
    let Some(limit) = comparison.context.limits.max_slowdown else {
        return only(Evidence::Skipped("speed (give --max-slowdown)".into()));
    };
    if across != Across::Backend {
        return only(undecided(
            "speed is checked only against another backend or a baseline, and this compares a \
             backend with itself",
        ));
    }
    let Some(speed) = &comparison.speed else {
        return only(undecided("the two sides have no timed round to compare"));
    };
    let found = Vec::from_iter(
        speed
            .measures()
            .into_iter()
            .filter(|(measure, _)| *measure != Measure::E2e)
            .map(|(measure, ratio)| (measure, speed_check(measure, ratio, limit))),
    );
    if found
        .iter()
        .all(|(_, finding)| matches!(finding, Evidence::Skipped(_)))
    {
        only(undecided("no measure of speed can be compared"))
    } else {
        found
    }
}

fn speed_check(measure: Measure, ratio: &Ratio, limit_percent: f64) -> Evidence {
    let name = measure.name();
    let Some(log) = ratio.log else {
        return match (ratio.not_compared, ratio.baseline.or(ratio.candidate)) {
            (Some(NotCompared::PacedByRate), _) => {
                Evidence::Skipped("throughput under a rate, which the rate sets".into())
            }
            (Some(NotCompared::UnequalWork(WarningKind::OutputLengthsDiffer)), _) => {
                Evidence::Skipped("throughput, since output lengths differ".into())
            }
            (Some(NotCompared::UnequalWork(why)), _) => undecided(format!(
                "{name} is not compared: the work was unequal ({})",
                why.to_string().replace('_', " ")
            )),
            (None, Some(_)) => undecided(format!("{name} is known on one side only")),
            (None, None) => Evidence::Skipped(format!("{name}, which neither side has")),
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
        .map_or_else(String::new, |(low, high)| {
            format!(" ({:+.1} to {:+.1})", percent(low), percent(high))
        });
    let sign = if measure == Measure::Throughput {
        '-'
    } else {
        '+'
    };
    let message = format!(
        "{name} {:+.1}%{interval}, limit {sign}{limit_percent}%",
        percent(log.estimate.exp())
    );
    if ratio.may_have_drifted {
        return undecided(format!(
            "{message}; the runs did not take turns, so state an allowance with --drift PERCENT"
        ));
    }
    let Some(p) = slower.p_above_one() else {
        return undecided(format!(
            "{message}; one round gives no interval, so run both sides with --rounds 5, none of \
             them warm or resumed"
        ));
    };
    let within = move |ratio: LogRatio| {
        ratio
            .interval()
            .is_some_and(|(_, slowest)| slowest <= bound)
    };
    let over_limit = slower.estimate > bound;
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
        message,
        p,
        over_limit,
        rules_out_limit: within(slower),
        needed,
        unit: "rounds",
    })
}
