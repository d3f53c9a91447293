//! The sentences that a report opens with.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::numbers;
use crate::analysis::{Comparison, Comparisons, Coverage, Measure, Summary, Verdict};
use crate::wording::{counted, nats};

pub fn of_run(summary: &Summary, compared: &Comparisons) -> Vec<String> {
    let (mut sent, mut failed, mut missing) = (0, 0, 0);
    for result in &summary.results {
        sent += result.requests.total;
        failed += result.requests.failed;
        missing += result.missing;
    }
    let untimed: u64 = summary
        .results
        .iter()
        .map(|result| result.untimed_lost)
        .sum();
    let mut sentences = vec![match (failed, missing) {
        (0, 0) if untimed > 0 => format!(
            "The run is incomplete: the logprobs or KL pass lacks {}.",
            counted(untimed, "sample")
        ),
        (0, 0) => format!("All {sent} requests were answered."),
        (_, 0) => format!("{failed} of {sent} requests failed."),
        _ => format!(
            "The run is incomplete: of {sent} requests sent {failed} failed, and more were never \
             sent."
        ),
    }];
    sentences.extend(changes(compared));
    sentences
}

pub fn of_comparison(compared: &Comparisons) -> Vec<String> {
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
    if !compared.is_complete() {
        sentences.push("Requests failed or are missing.".into());
    }
    if let Some(check) = compared
        .checks
        .iter()
        .find(|check| check.is_floor && check.verdict == Verdict::Fail)
    {
        sentences.push(format!("For {}, {}.", check.subject, check.message));
    }
    sentences.extend(changes(compared));
    sentences
}

/// A score can stay as it was while an engine computes something else.
fn on_scores_alone(compared: &Comparisons) -> Option<String> {
    if compared
        .checks
        .iter()
        .any(|check| matches!(check.measure, Measure::Kl | Measure::Parity))
    {
        return None;
    }
    let mut changed_most = None;
    let (mut pairs, mut changed) = (0, 0);
    for comparison in &compared.comparisons {
        let Some(parity) = comparison.parity else {
            continue;
        };
        let own = parity.pairs() - parity.identical;
        if 2 * own > parity.pairs() {
            changed_most.get_or_insert(format!(
                "{own} of {} texts of {}",
                parity.pairs(),
                comparison.context.cell.work_label()
            ));
        }
        pairs += parity.pairs();
        changed += own;
    }
    if 2 * changed > pairs {
        changed_most = Some(format!("{changed} of {pairs} texts"));
    }
    Some(format!(
        " on scores alone, but {} changed; --max-kl would tell rounding from a fault",
        changed_most?
    ))
}

fn changes(compared: &Comparisons) -> Vec<String> {
    let failed = |measure| {
        compared
            .checks
            .iter()
            .any(|check| check.measure == measure && check.verdict == Verdict::Fail)
    };
    let mut sentences = vec![largest_change(compared), agreement(compared)];
    let has_labels = compared
        .comparisons
        .iter()
        .any(|own| !own.context.label_free);
    if failed(Measure::Parity) || !(has_labels || compared.verdict == Some(Verdict::Fail)) {
        sentences.reverse();
    }
    let another_failed = compared.verdict == Some(Verdict::Fail) && !failed(Measure::Kl);
    sentences.insert(if another_failed { 2 } else { 0 }, largest_kl(compared));
    sentences.into_iter().flatten().collect()
}

fn largest_kl(compared: &Comparisons) -> Option<String> {
    let mut ranked = Vec::new();
    for (place, comparison) in compared.comparisons.iter().enumerate() {
        if let Some(fault) = &comparison.context.kl_doubts.faults[1] {
            return Some(format!("For {}, {fault}.", comparison.subject()));
        }
        if let Some(kl) = &comparison.kl {
            ranked.push((place, comparison, kl));
        }
    }
    let failed: HashSet<Option<usize>> = compared
        .checks
        .iter()
        .filter(|check| check.measure == Measure::Kl && check.verdict == Verdict::Fail)
        .map(|check| check.comparison)
        .collect();
    let rank = |place: usize| failed.contains(&Some(place));
    let (_, comparison, kl) = ranked.into_iter().max_by(|a, b| {
        rank(a.0)
            .cmp(&rank(b.0))
            .then(a.2.mean.total_cmp(&b.2.mean))
    })?;
    let which = if failed.is_empty() {
        "The largest KL is"
    } else {
        "KL is"
    };
    let mut text = format!("{which} {} on {}", nats(kl.mean), comparison.subject());
    if kl.coverage == Coverage::SharedPrefix {
        text += ", over the shared prefix only";
    }
    if let Some(floor) = kl.floor {
        text += &format!("; the baseline's own noise is {}", nats(floor));
    }
    Some(text + ".")
}

fn agreement(compared: &Comparisons) -> Option<String> {
    let (mut pairs, mut identical, mut diverged, mut parser, mut calls) = (0, 0, 0, 0, 0);
    for comparison in &compared.comparisons {
        let parity = comparison.parity.unwrap_or_default();
        pairs += parity.pairs();
        identical += parity.identical;
        diverged += parity.diverged;
        parser += parity.parser;
        calls += comparison
            .context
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
    beyond_noise: bool,
    size: f64,
    has_interval: bool,
    text: String,
}

fn largest_change(compared: &Comparisons) -> Option<String> {
    let mut failed = HashSet::new();
    for check in &compared.checks {
        if check.verdict == Verdict::Fail && !check.is_floor {
            failed.insert((check.comparison, check.measure));
        }
    }
    let mut ranked = Vec::new();
    for (place, comparison) in compared.comparisons.iter().enumerate() {
        for change in changes_of(comparison) {
            // A failed check outranks a change beyond noise, which outranks a larger one within it.
            ranked.push((
                (
                    failed.contains(&(Some(place), change.measure)),
                    change.beyond_noise,
                    change.size,
                ),
                change,
            ));
        }
    }
    let (_, change) = ranked
        .into_iter()
        .max_by(|a, b| a.0.partial_cmp(&b.0).unwrap_or(Ordering::Equal))?;
    Some(if change.beyond_noise {
        format!("Largest change: {}.", change.text)
    } else if change.size == 0.0 {
        "No score changed.".into()
    } else if change.has_interval {
        format!("No change is beyond noise; the largest is {}.", change.text)
    } else {
        format!(
            "Largest change, which this run cannot tell from noise: {}.",
            change.text
        )
    })
}

fn changes_of(comparison: &Comparison) -> Vec<Change> {
    let subject = comparison.subject();
    let mut changes = Vec::new();
    for score in comparison.scores().chain(&comparison.context.repeats.score) {
        let (points, interval) = (
            numbers::signed(score.change),
            numbers::score_interval(score),
        );
        changes.push(Change {
            measure: Measure::Score,
            beyond_noise: score.is_beyond_noise(),
            size: score.change.abs(),
            has_interval: true,
            text: format!("{} {points} points ({interval}) on {subject}", score.metric),
        });
    }
    for (measure, name, ratio) in comparison.speed.iter().flat_map(|speed| speed.judged()) {
        let Some(value) = ratio.ratio else { continue };
        let (percent, interval) = (numbers::signed(value - 1.0), numbers::speed_interval(ratio));
        changes.push(Change {
            measure,
            beyond_noise: ratio.is_beyond_noise(),
            size: (value - 1.0).abs(),
            has_interval: ratio.low.is_some() && !ratio.may_have_drifted,
            text: format!("{name} {percent}% ({interval}) on {subject}"),
        });
    }
    changes
}
