//! The sentence that a report opens with.

use super::numbers;
use crate::analysis::{Comparison, Comparisons, Measure, Summary, Verdict};

pub fn of_run(summary: &Summary, compared: &Comparisons) -> String {
    let total = |count: fn(&crate::analysis::CellResult) -> u64| summary.results.iter().map(count).sum::<u64>();
    let (sent, failed, missing) =
        (total(|result| result.requests.total), total(|result| result.requests.failed), total(|result| result.missing));
    let mut sentences = vec![match (failed, missing) {
        (0, 0) => format!("All {sent} requests were answered."),
        (_, 0) => format!("{failed} of {sent} requests failed."),
        _ => format!("The run is incomplete: of {sent} requests sent {failed} failed, and more were never sent."),
    }];
    sentences.extend(changes(compared));
    sentences.join(" ")
}

pub fn of_comparison(compared: &Comparisons) -> String {
    let count = |verdict| compared.checks.iter().filter(|check| check.verdict == verdict).count();
    let all = compared.checks.len();
    let verdict = compared.verdict.map(|verdict| match verdict {
        _ if all == 0 => "The gate is inconclusive: it had nothing to check.".into(),
        Verdict::Pass => format!("The gate passed {all} of {all} checks."),
        Verdict::Fail => format!("The gate failed {} of {all} checks.", count(verdict)),
        Verdict::Inconclusive => format!("The gate is inconclusive on {} of {all} checks.", count(verdict)),
    });
    let incomplete = (!compared.is_complete()).then(|| "Requests failed or are missing.".to_owned());
    let below_floor = compared.checks.iter().find(|check| check.is_floor && check.verdict == Verdict::Fail);
    let below_floor = below_floor.map(|check| format!("For {}, {}.", check.subject, check.message));
    Vec::from_iter(verdict.into_iter().chain(incomplete).chain(below_floor).chain(changes(compared))).join(" ")
}

struct Change {
    /// A failed check outranks a change beyond noise, which outranks a larger one within it.
    rank: (bool, bool, f64),
    has_interval: bool,
    text: String,
}

fn changes(compared: &Comparisons) -> Vec<String> {
    let all = compared.comparisons.iter().enumerate().flat_map(|(place, comparison)| {
        let failed = move |measure| {
            compared.checks.iter().any(|check| {
                (check.comparison, check.measure, check.verdict) == (Some(place), measure, Verdict::Fail)
                    && !check.is_floor
            })
        };
        changes_of(comparison, failed)
    });
    let largest = all.max_by(|a, b| a.rank.partial_cmp(&b.rank).unwrap_or(std::cmp::Ordering::Equal));
    let largest = largest.map(|change| match change.rank {
        (_, true, _) => format!("Largest change: {}.", change.text),
        (.., 0.0) => "No score changed.".into(),
        _ if !change.has_interval => format!("Largest change, which this run cannot tell from noise: {}.", change.text),
        _ => format!("No change is beyond noise; the largest is {}.", change.text),
    });
    let parities = || compared.comparisons.iter().filter_map(|comparison| comparison.parity);
    let pairs: u64 = parities().flat_map(|parity| parity.counts()).map(|(_, count)| count).sum();
    let (identical, diverged) = parities()
        .fold((0, 0), |(identical, diverged), parity| (identical + parity.identical, diverged + parity.diverged));
    let diverged = if diverged > 0 { format!(", and {diverged} diverged") } else { String::new() };
    let parity = (pairs > 0).then(|| format!("{identical} of {pairs} pairs of answers are identical{diverged}."));
    let failed_on_parity =
        compared.checks.iter().any(|check| check.measure == Measure::Parity && check.verdict == Verdict::Fail);
    if failed_on_parity { [parity, largest] } else { [largest, parity] }.into_iter().flatten().collect()
}

fn changes_of(comparison: &Comparison, failed: impl Fn(Measure) -> bool) -> Vec<Change> {
    let subject = comparison.subject();
    let score = comparison.score.iter().map(|score| Change {
        rank: (failed(Measure::Score), score.is_beyond_noise(), score.change.abs()),
        has_interval: true,
        text: format!(
            "{} {} points ({}) on {subject}",
            score.metric,
            numbers::signed(score.change),
            numbers::score_interval(score)
        ),
    });
    let speeds = comparison.speed.iter().flat_map(|speed| speed.measures()).filter_map(|(measure, ratio)| {
        let change = ratio.ratio? - 1.0;
        Some(Change {
            rank: (failed(measure), ratio.is_beyond_noise(), change.abs()),
            has_interval: ratio.low.is_some() && !ratio.may_have_drifted,
            text: format!(
                "{} {}% ({}) on {subject}",
                measure.name(),
                numbers::signed(change),
                numbers::speed_interval(ratio)
            ),
        })
    });
    score.chain(speeds).collect()
}
