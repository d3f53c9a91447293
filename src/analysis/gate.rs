//! Pass, fail or inconclusive. A check fails when a loss is both significant and over its limit, and passes when
//! even the worse end of its interval is within the limit.

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::comparison::{Comparison, Comparisons, compare};
use super::pairing::{self, Across};
use super::parity::Class;
use super::side::Side;
use super::speed::{OUTPUT_LENGTHS_DIFFER, PACED, Ratio};
use super::warning::Measure;
use super::{scores, some_of};
use crate::record::{Limits, Run};
use crate::stats::{LogRatio, SIGNIFICANCE, holm, least_enough};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Inconclusive,
    Fail,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub subject: String,
    pub measure: Measure,
    pub verdict: Verdict,
    pub message: String,
    /// The samples or rounds that would probably decide an inconclusive check.
    pub needed: Option<u64>,
    /// Its place among the comparisons; floors and missing cells have none.
    pub comparison: Option<usize>,
}

impl Check {
    pub fn is_about_missing_work(&self) -> bool {
        self.measure == Measure::Requests
    }
}

/// A check before the correction for testing many things at once.
enum Finding {
    Skipped(String),
    Settled(Verdict, String),
    Tested(Test),
}

struct Test {
    message: String,
    p: f64,
    over_limit: bool,
    rules_out_limit: bool,
    /// Given a significance level, how many of `unit` would probably decide it.
    needed: Box<dyn Fn(f64) -> Option<u64>>,
    unit: &'static str,
}

fn undecided(message: impl Into<String>) -> Finding {
    Finding::Settled(Verdict::Inconclusive, message.into())
}

/// A lone backend agreeing with its own rounds proves nothing, and one that is held to a floor needs no comparison.
pub fn usual_pairing(run: &Run, has_floor: bool) -> Across {
    Some(pairing::within(run, None).across).filter(|across| *across != Across::Round && !has_floor).unwrap_or_default()
}

pub fn gate(baseline: &Run, candidate: Option<&Run>, across: Option<Across>, limits: Limits) -> Result<Comparisons> {
    let run = candidate.unwrap_or(baseline);
    let has_floor = Side::all(run).any(|side| limits.or(side.workload().limits).min_score.is_some());
    let across = across.or_else(|| candidate.is_none().then(|| usual_pairing(run, has_floor)));
    let mut result = compare(baseline, candidate, across, limits)?;
    ensure!(
        has_floor || !result.comparisons.is_empty(),
        "{} has nothing to compare; give a baseline run before it, or a floor with --min-score PERCENT",
        run.name
    );
    let lone_cell = |side: &Side| {
        result.comparisons.iter().all(|comparison| {
            comparison.context.cells[1] != side.index
                && (candidate.is_some() || comparison.context.cells[0] != side.index)
        })
    };
    let mut others = Vec::new();
    for side in Side::all(run) {
        let subject = side.cell().to_string();
        others.extend(
            limits
                .or(side.workload().limits)
                .min_score
                .map(|floor| (subject.clone(), Measure::Score, floor_check(side, floor))),
        );
        if lone_cell(&side) {
            others.extend(
                requests_check(side.failed(), side.missing() + scores::of(side).unscored)
                    .map(|finding| (subject.clone(), Measure::Requests, finding)),
            );
            others.extend(
                (!result.comparisons.is_empty())
                    .then(|| (subject, Measure::Score, Finding::Skipped("a cell that has no baseline".into()))),
            );
        }
    }
    others.extend(result.missing_cells.iter().map(|cell| {
        (cell.to_string(), Measure::Requests, undecided("the baseline has this cell, and the candidate run lacks it"))
    }));
    for shard in [Some(baseline), candidate].into_iter().flatten().filter(|run| run.shard().count > 1) {
        others.push((shard.name.clone(), Measure::Requests, undecided("this is one shard; gate the merged run")));
    }
    judge(&mut result, others);
    let against_itself = result.across != Across::Backend;
    result.not_checked.extend(
        against_itself.then(|| "any other backend or baseline: each backend was compared only with itself".into()),
    );
    Ok(result)
}

fn judge(result: &mut Comparisons, others: Vec<(String, Measure, Finding)>) {
    let of_comparisons = result.comparisons.iter().enumerate().flat_map(|(place, comparison)| {
        findings(comparison, result.across)
            .into_iter()
            .map(move |(measure, finding)| (Some(place), comparison.subject(), measure, finding))
    });
    let findings = Vec::from_iter(
        of_comparisons.chain(others.into_iter().map(|(subject, measure, finding)| (None, subject, measure, finding))),
    );
    let p_values = Vec::from_iter(
        findings
            .iter()
            .filter_map(|(.., finding)| if let Finding::Tested(test) = finding { Some(test.p) } else { None }),
    );
    let mut significant = holm(&p_values).into_iter();
    let mut skipped: Vec<(String, Vec<String>)> = Vec::new();
    for (comparison, subject, measure, finding) in findings {
        let (verdict, message, needed) = match finding {
            Finding::Skipped(why) => {
                match skipped.iter_mut().find(|(known, _)| *known == why) {
                    Some((_, subjects)) => subjects.push(subject),
                    None => skipped.push((why, vec![subject])),
                }
                continue;
            }
            Finding::Settled(verdict, message) => (verdict, message, None),
            Finding::Tested(test) => {
                decide(test, significant.next().unwrap_or(false), SIGNIFICANCE / p_values.len() as f64)
            }
        };
        if let Some(own) = comparison.map(|place| &mut result.comparisons[place].verdict) {
            *own = (*own).max(Some(verdict));
        }
        result.checks.push(Check { subject, measure, verdict, message, needed, comparison });
    }
    let everywhere = result.comparisons.len();
    let listed = |(why, subjects): (String, Vec<String>)| {
        if subjects.len() == everywhere { why } else { format!("{why}, for {}", subjects.join("; ")) }
    };
    result.not_checked = skipped.into_iter().map(listed).collect();
    // A gate that checked nothing has shown nothing.
    result.verdict = Some(result.checks.iter().map(|check| check.verdict).max().unwrap_or(Verdict::Inconclusive));
}

fn decide(test: Test, significant: bool, alpha: f64) -> (Verdict, String, Option<u64>) {
    if significant && test.over_limit {
        return (Verdict::Fail, test.message, None);
    }
    if test.rules_out_limit {
        return (Verdict::Pass, test.message, None);
    }
    let needed = (test.needed)(alpha);
    let advice = match needed {
        Some(needed) => format!("about {needed} {} would decide it", test.unit),
        None => format!("no practical number of {} would decide it at this limit", test.unit),
    };
    (Verdict::Inconclusive, format!("{}; {advice}", test.message), needed)
}

fn findings(comparison: &Comparison, across: Across) -> Vec<(Measure, Finding)> {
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

fn requests_check(failed: u64, missing: u64) -> Option<Finding> {
    (failed + missing > 0).then(|| {
        undecided(format!(
            "{failed} requests failed and {missing} are missing; `paribench resume --retry-failed` sends them"
        ))
    })
}

fn floor_check(side: Side, floor: f64) -> Finding {
    if side.workload().metrics.is_empty() {
        return Finding::Skipped("the floor on a speed workload, which has no score".into());
    }
    let scores = scores::of(side);
    let Some((score, of_answered)) = scores.score.zip(scores.mean_of_answered) else {
        return undecided("there is no score to hold to the floor");
    };
    let reaches = |mean: f64| mean * 100.0 >= floor - 1e-9;
    let message = format!("{} is {:.1}%, against a floor of {floor}%", score.metric, score.mean * 100.0);
    match (reaches(score.mean), reaches(of_answered)) {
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
        return undecided(format!("{message}; one round gives no interval, so run both sides with --rounds 5"));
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
