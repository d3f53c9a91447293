//! The sentences that a report opens with.

use std::collections::{BTreeSet, HashSet};

use super::blocks::Finding;
use super::entries;
use super::{measures, ranking};
use crate::analysis::{
    Analysis, Check, Comparison, Comparisons, Coverage, Measure, Overall, TwinFinding, Verdict,
    overall,
};
use crate::model::size_label;
use crate::report::wording::{Report, kl, kl_fault, numbers};
use crate::wording::{counted, nats};

/// These are typical of the fault benchmark.
const KL_SCALE: &str = "for scale, rounding to bfloat16 gives a small model about 0.001, a 4-bit \
                        KV cache 0.03, and plain 4-bit weights 0.13";
const MOST_CAUSES: usize = 2;
const MOST_FINDINGS: usize = 20;

fn completeness(run: &Analysis) -> String {
    let (mut sent, mut failed, mut missing, mut untimed) = (0, 0, 0, 0);
    for result in &run.results {
        sent += result.requests.total;
        failed += result.requests.failed;
        missing += result.missing;
        untimed += result.untimed_lost;
    }
    match (failed, missing) {
        (0, 0) if untimed > 0 => format!(
            "The run is incomplete: the logprobs or KL pass lacks {}.",
            counted(untimed, "sample")
        ),
        (0, 0) if sent == 1 => "The one request was answered.".into(),
        (0, 0) => format!("All {sent} requests were answered."),
        (_, 0) => format!("{failed} of {sent} requests failed."),
        _ => format!(
            "The run is incomplete: of {sent} requests sent {failed} failed, and more were never \
             sent."
        ),
    }
}

pub fn of(report: &Report) -> Vec<String> {
    let (findings, compared) = (report.findings, &report.findings.compared);
    let mut sentences = Vec::new();
    if let Some(verdict) = compared.verdict {
        let all = compared.checks.len();
        let count = compared
            .checks
            .iter()
            .filter(|check| check.verdict == verdict)
            .count();
        sentences.push(match verdict {
            _ if all == 0 => "The gate is inconclusive: it had nothing to check.".into(),
            Verdict::Pass => format!(
                "The gate passed {all} of {all} checks{}.",
                on_scores_alone(compared).unwrap_or_default()
            ),
            Verdict::Fail => format!("The gate failed {count} of {all} checks."),
            Verdict::Inconclusive => {
                format!("The gate is inconclusive on {count} of {all} checks.")
            }
        });
    }
    if !findings.is_comparison {
        sentences.push(completeness(&findings.subject));
    } else if !compared.is_complete() {
        sentences.push("Requests failed or are missing.".into());
    }
    let causes = causes(compared);
    for check in &causes {
        sentences.push(format!("For {}: {}.", check.subject, report.message(check)));
    }
    if causes.is_empty() {
        sentences.extend(ranking::fastest(compared));
        sentences.extend(changes(report));
    } else {
        // What the gate did not check can still be the news.
        let change = largest_change(compared).filter(|change| {
            change.beyond_noise && causes.iter().all(|check| check.measure != change.measure)
        });
        sentences.extend(change.map(|change| change.sentence()));
        sentences.extend(largest_kl(report).filter(|_| is_meant_to_differ(compared)));
        sentences.extend(agreement(compared));
    }
    sentences
}

/// The checks that made the verdict: the worst one of each measure, and the most telling first.
pub fn causes(compared: &Comparisons) -> Vec<&Check> {
    const ORDER: [Measure; 8] = [
        Measure::Requests,
        Measure::Kl,
        Measure::Score,
        Measure::Parity,
        Measure::Throughput,
        Measure::Tpot,
        Measure::Ttft,
        Measure::E2e,
    ];
    let mut causes = Vec::new();
    for measure in ORDER {
        let deciding = compared.checks.iter().rev().filter(|check| {
            check.measure == measure
                && Some(check.verdict) == compared.verdict
                && check.verdict != Verdict::Pass
        });
        causes.extend(deciding.max_by(|a, b| loss(compared, a).total_cmp(&loss(compared, b))));
    }
    causes.truncate(MOST_CAUSES);
    causes
}

/// This only orders the checks of one measure.
fn loss(compared: &Comparisons, check: &Check) -> f64 {
    let Some(comparison) = check.comparison.map(|place| &compared.comparisons[place]) else {
        return f64::MAX;
    };
    match check.measure {
        Measure::Kl => comparison.kl().map_or(f64::MAX, |kl| kl.mean),
        Measure::Parity => comparison
            .texts
            .parity
            .map_or(0.0, |own| (own.diverged + own.parser) as f64),
        measure => {
            let own = changes_of(comparison)
                .into_iter()
                .filter(|change| change.measure == measure);
            own.map(|change| change.size).fold(0.0, f64::max)
        }
    }
}

/// Every check that did not pass, every other change beyond noise, and every divergence.
pub fn findings(report: &Report) -> Vec<Finding> {
    let compared = &report.findings.compared;
    let (mut found, mut checked) = (Vec::new(), HashSet::new());
    for verdict in [Verdict::Fail, Verdict::Inconclusive] {
        for check in compared
            .checks
            .iter()
            .filter(|check| check.verdict == verdict)
        {
            checked.insert((check.comparison, check.measure));
            found.push(Finding {
                text: format!("{verdict}: {}: {}", check.subject, report.message(check)),
                row: check.comparison.map(|place| {
                    measures::anchor(compared, place, check.measure, check.metric.as_deref())
                }),
            });
        }
    }
    for (place, comparison) in compared.comparisons.iter().enumerate() {
        let mut add = |measure, metric: Option<&str>, text| {
            if !checked.contains(&(Some(place), measure)) {
                found.push(Finding {
                    text,
                    row: Some(measures::anchor(compared, place, measure, metric)),
                });
            }
        };
        for change in changes_of(comparison) {
            if change.beyond_noise {
                add(change.measure, change.metric.as_deref(), change.text);
            }
        }
        if let Some(parity) = comparison.texts.parity
            && parity.diverged + parity.parser > 0
        {
            let classes = entries::parity(&parity, 1).text;
            add(
                Measure::Parity,
                None,
                format!("{classes} on {}", comparison.subject()),
            );
        }
    }
    found.truncate(MOST_FINDINGS);
    found
}

/// A score can stay as it was while an engine computes something else.
fn on_scores_alone(compared: &Comparisons) -> Option<String> {
    let is_judged = compared
        .checks
        .iter()
        .any(|check| matches!(check.measure, Measure::Kl | Measure::Parity));
    if is_judged || compared.comparisons.iter().any(|own| own.kl().is_some()) {
        return None;
    }
    let mut changed_most = None;
    let (mut pairs, mut changed) = (0, 0);
    for comparison in &compared.comparisons {
        let Some(parity) = comparison.texts.parity else {
            continue;
        };
        let own = parity.pairs() - parity.identical - parity.empty;
        if 2 * own > parity.pairs() {
            changed_most.get_or_insert(format!(
                "{own} of {} texts of {}",
                parity.pairs(),
                comparison.cell.work_label()
            ));
        }
        pairs += parity.pairs();
        changed += own;
    }
    if 2 * changed > pairs {
        changed_most = Some(format!("{changed} of {pairs} texts"));
    }
    Some(format!(
        " on scores alone, but {} changed, and no logprobs tell rounding from a fault",
        changed_most?
    ))
}

fn is_meant_to_differ(compared: &Comparisons) -> bool {
    compared
        .comparisons
        .iter()
        .all(|own| !own.terms.limits.expects_same_model())
}

/// A change that may be noise comes last.
fn changes(report: &Report) -> Vec<String> {
    let compared = &report.findings.compared;
    let mut sentences = Vec::new();
    sentences.extend(bias_or_rounding(compared).filter(|_| !is_meant_to_differ(compared)));
    sentences.extend(largest_kl(report));
    sentences.extend(agreement(compared));
    if let [limit] = &report.speculation()[..] {
        sentences.push(format!("For {limit}."));
    }
    match largest_change(compared) {
        Some(change) if change.beyond_noise => sentences.insert(0, change.sentence()),
        _ => sentences.extend(within_noise(compared)),
    }
    sentences
}

/// What the twins say of all comparisons together, if that is clear.
fn bias_or_rounding(compared: &Comparisons) -> Option<String> {
    let Overall {
        worst,
        twins,
        finding,
    } = overall(&compared.comparisons)?;
    let could_miss = match finding {
        TwinFinding::Rounding { could_miss } => could_miss,
        TwinFinding::Differs(difference) => {
            return Some(format!(
                "On {}, {} {}.",
                worst.cell.conditions_label(),
                worst.labels[1],
                kl::difference(&twins, Some(difference))
            ));
        }
    };

    let (mut names, mut rungs) = (BTreeSet::new(), BTreeSet::new());
    for comparison in &compared.comparisons {
        if comparison.kl().is_some() {
            names.insert(comparison.labels[1].as_str());
            rungs.extend(comparison.cell.length);
        }
    }
    let subject = match Vec::from_iter(names)[..] {
        [name] => name,
        _ => "Each candidate",
    };
    let reach = match rungs.first().zip(rungs.last()) {
        Some((first, last)) if first < last => format!(
            " from {} to {} tokens",
            size_label(*first),
            size_label(*last)
        ),
        _ => String::new(),
    };
    Some(format!(
        "{subject} {}{reach}; a bias under {} could have been missed.",
        kl::difference(&twins, None),
        nats(could_miss)
    ))
}

fn largest_kl(report: &Report) -> Option<String> {
    let compared = &report.findings.compared;
    let mut measured = Vec::new();
    for comparison in &compared.comparisons {
        if let Some(fault) = &comparison.distributions.faults[1] {
            return Some(format!(
                "For {}, {}.",
                comparison.subject(),
                kl_fault(fault, &report.advisor)
            ));
        }
        if let Some(kl) = comparison.kl() {
            measured.push((comparison, kl));
        }
    }
    let (comparison, kl) = measured
        .into_iter()
        .max_by(|a, b| a.1.mean.total_cmp(&b.1.mean))?;
    let mut text = format!(
        "The largest KL is {} on {}",
        nats(kl.mean),
        comparison.subject()
    );
    if kl.coverage == Coverage::SharedPrefix {
        text += ", over the shared prefix only";
    }
    if let Some(floor) = kl.floor
        && kl.twins.is_none()
    {
        text += &format!("; the baseline's own noise is {}", nats(floor));
    }
    if !comparison.terms.limits.expects_same_model() {
        text += &format!(
            ", where {} of the next tokens are the same. It is not gated; {KL_SCALE}",
            numbers::percent(kl.top1)
        );
    }
    Some(text + ".")
}

fn agreement(compared: &Comparisons) -> Option<String> {
    let (mut pairs, mut identical, mut diverged, mut parser, mut calls) = (0, 0, 0, 0, 0);
    let mut empty = 0;
    for comparison in &compared.comparisons {
        let parity = comparison.texts.parity.unwrap_or_default();
        pairs += parity.pairs();
        identical += parity.identical;
        diverged += parity.diverged;
        parser += parity.parser;
        empty += parity.empty;
        calls += comparison
            .texts
            .basis
            .differing
            .iter()
            .filter(|pair| pair.calls_differ)
            .count() as u64;
    }
    if pairs == 0 {
        return None;
    }
    let mut text = format!("{identical} of {pairs} pairs of answers are identical");
    if diverged > 0 {
        text += &format!(", and {diverged} diverged");
    }
    if empty > 0 {
        text += &format!("; in {empty} neither side gave an answer");
    }
    if parser > 0 {
        text += &format!("; in {parser} the same tokens were parsed differently");
    }
    if calls > 0 {
        text += &format!("; the tool calls differ in {calls}");
    }
    Some(text + ".")
}

struct Change {
    measure: Measure,
    metric: Option<String>,
    beyond_noise: bool,
    size: f64,
    has_interval: bool,
    text: String,
}

impl Change {
    fn sentence(&self) -> String {
        format!("Largest change: {}.", self.text)
    }
}

/// Speaks only of what was measured, and of which nothing is beyond noise.
fn within_noise(compared: &Comparisons) -> Vec<String> {
    let all = compared.comparisons.iter().flat_map(changes_of);
    let (scores, speeds): (Vec<Change>, Vec<Change>) =
        all.partition(|change| change.measure == Measure::Score);
    let mut sentences = Vec::new();
    if scores.iter().any(|change| change.size > 0.0) {
        sentences.push("No change of score is beyond noise.".into());
    } else if !scores.is_empty() {
        sentences.push("No score changed.".into());
    }
    if speeds.iter().any(|change| !change.has_interval) {
        sentences.push("These rounds cannot tell a change of speed from noise.".into());
    } else if !speeds.is_empty() {
        sentences.push("No speed that could be compared changed beyond noise.".into());
    }
    sentences
}

/// A change beyond noise outranks a larger one within it.
fn largest_change(compared: &Comparisons) -> Option<Change> {
    let all = compared.comparisons.iter().flat_map(changes_of);
    all.max_by(|a, b| {
        a.beyond_noise
            .cmp(&b.beyond_noise)
            .then(a.size.total_cmp(&b.size))
    })
}

fn changes_of(comparison: &Comparison) -> Vec<Change> {
    let subject = comparison.subject();
    let mut changes = Vec::new();
    for score in comparison.scores.all() {
        let (points, interval) = (
            numbers::signed(score.change),
            numbers::score_interval(score),
        );
        changes.push(Change {
            measure: Measure::Score,
            metric: Some(score.metric.clone()),
            beyond_noise: score.is_beyond_noise(),
            size: score.change.abs(),
            has_interval: true,
            text: format!("{} {points} points ({interval}) on {subject}", score.metric),
        });
    }
    let Some(speed) = &comparison.speed else {
        return changes;
    };
    for (measure, ratio) in speed.judged() {
        let name = numbers::speed_name(speed, measure);
        let Some(value) = ratio.ratio else { continue };
        let (percent, interval) = (numbers::signed(value - 1.0), numbers::speed_interval(ratio));
        changes.push(Change {
            measure,
            metric: None,
            beyond_noise: ratio.is_beyond_noise(),
            size: (value - 1.0).abs(),
            has_interval: ratio.low.is_some() && !ratio.may_have_drifted,
            text: format!("{name} {percent}% ({interval}) on {subject}"),
        });
    }
    changes
}
