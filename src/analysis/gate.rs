//! Pass, fail or inconclusive. A check fails when a loss is both significant and over its limit,
//! and passes when even the worse end of its interval is within the limit.

mod checks;
mod evidence;
mod kl_check;
#[cfg(test)]
mod simulation;
mod speed_checks;
#[cfg(test)]
mod speed_tests;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use anyhow::{Result, ensure};

use self::checks::{evidence_of, label_free_checks, minimum_check, requests_check};
use self::evidence::{Evidence, Test, undecided};
pub use self::kl_check::FEWEST_PROMPTS;
use super::cell::CellView;
use super::compare::{Across, Comparisons, compare, pairing};
use super::reasons::{Check, Measure, Verdict};
use super::summary::Analysis;
use crate::model::Limits;
use crate::stats::{SIGNIFICANCE, holm};
use crate::store::Run;

/// Evidence, and what it is about.
struct Pending {
    subject: String,
    measure: Measure,
    metric: Option<String>,
    evidence: Evidence,
    comparison: Option<usize>,
    /// It concerns one cell, or a whole run, rather than a pair.
    on_its_own: bool,
}

pub fn has_only_a_minimum(run: &Run, limits: Limits) -> bool {
    let all = || run.cells().map(|cell| limits.or(cell.workload().limits));
    all().any(|limits| limits.min_score.is_some()) && !all().any(|limits| limits.need_a_baseline())
}

/// A lone backend agreeing with its own rounds proves nothing, and one that is held only to a floor
/// needs no comparison.
pub fn usual_pairing(run: &Run, limits: Limits) -> Across {
    match pairing::first_useful(run) {
        Across::Round => Across::Backend,
        _ if has_only_a_minimum(run, limits) => Across::Backend,
        across => across,
    }
}

pub fn gate(
    baseline: &Analysis,
    candidate: Option<&Analysis>,
    mut across: Option<Across>,
    limits: Limits,
) -> Result<Comparisons> {
    let subject = candidate.unwrap_or(baseline);
    let run = subject.run();
    if candidate.is_none() {
        across.get_or_insert_with(|| usual_pairing(run, limits));
    }
    let mut result = compare(baseline, candidate, across, limits)?;
    let has_minimum = run
        .cells()
        .any(|cell| limits.or(cell.workload().limits).min_score.is_some());
    ensure!(
        !result.comparisons.is_empty() || has_minimum,
        "{} has nothing to compare; give a baseline run before it, or a floor with --min-score \
         PERCENT",
        run.name()
    );

    // This is the first comparison in which each cell is the baseline, and the first in which it is
    // the candidate.
    let mut roles: HashMap<usize, [Option<usize>; 2]> = HashMap::new();
    for (place, comparison) in result.comparisons.iter().enumerate() {
        let [before, after] = comparison.context.cells;
        roles.entry(after).or_default()[1].get_or_insert(place);
        if candidate.is_none() {
            roles.entry(before).or_default()[0].get_or_insert(place);
        }
    }
    let mut others = Vec::new();
    for view in subject.facts.views() {
        others.extend(of_cell(
            view,
            &result,
            roles.get(&view.index).copied().unwrap_or_default(),
            limits,
        ));
    }
    for cell in &result.missing_cells {
        others.push(work_missing(
            cell.to_string(),
            "the baseline has this cell, and the candidate run lacks it",
        ));
    }
    for run in [Some(baseline), candidate]
        .into_iter()
        .flatten()
        .map(Analysis::run)
    {
        if run.shard().count > 1 {
            others.push(work_missing(
                run.name(),
                "this is one shard; gate the merged run",
            ));
        }
    }

    judge(&mut result, others);
    if candidate.is_none() && (result.across != Across::Backend || result.comparisons.is_empty()) {
        result.not_checked.extend(left_unpaired(run, result.across));
    }
    Ok(result)
}

/// The verdict on one cell of a run that is still being sent.
pub fn verdict_so_far(baseline: &Analysis, run: Run, cell: usize) -> Result<Verdict> {
    let gated = gate(baseline, Some(&Analysis::of(run)?), None, Limits::default())?;
    let own = gated
        .comparisons
        .iter()
        .find(|own| own.context.cells[1] == cell);
    Ok(own
        .and_then(|own| own.verdict)
        .unwrap_or(Verdict::Inconclusive))
}

fn work_missing(subject: String, why: &str) -> Pending {
    Pending {
        subject,
        measure: Measure::Requests,
        metric: None,
        evidence: undecided(why),
        comparison: None,
        on_its_own: true,
    }
}

fn of_cell(
    view: CellView,
    result: &Comparisons,
    [as_baseline, comparison]: [Option<usize>; 2],
    limits: Limits,
) -> Vec<Pending> {
    let limits = match comparison {
        // Those of a comparison include the baseline's.
        Some(place) => result.comparisons[place].context.limits,
        None => limits.or(view.workload().limits),
    };
    let mut found = Vec::new();
    let mut add = |measure, evidence| {
        found.push(Pending {
            subject: view.cell().to_string(),
            measure,
            metric: None,
            evidence,
            comparison,
            on_its_own: true,
        });
    };
    if let Some(floor) = limits.min_score {
        add(Measure::Score, minimum_check(view, floor));
    }
    if comparison.is_none() && as_baseline.is_none() {
        let facts = view.facts;
        if let Some(lost) = requests_check(
            facts.failed.count + facts.untimed.failed,
            facts.missing.max(facts.untimed.missing) + facts.scores.unscored,
        ) {
            add(Measure::Requests, lost);
        }
        if !result.comparisons.is_empty() {
            add(
                Measure::Score,
                Evidence::Skipped("a cell that has no baseline".into()),
            );
        } else if limits.need_a_baseline() {
            add(
                Measure::Score,
                undecided("its other limits need a baseline; give that run before this one"),
            );
        }
    }
    found
}

/// What a gate on one run, with no other backend in it, has not looked at.
fn left_unpaired(run: &Run, done: Across) -> Vec<String> {
    let how = if done == Across::Backend {
        ""
    } else {
        ": each backend was compared only with itself"
    };
    let mut left = vec![format!("any other backend or baseline{how}")];
    for (way, what, flag) in [
        (Across::Load, "loads", "load"),
        (Across::Cache, "cache modes", "cache"),
    ] {
        if way != done && !pairing::within(run, way).pairs.is_empty() {
            left.push(format!(
                "a backend's {what} against each other (give --across {flag})"
            ));
        }
    }
    left
}

/// Something that was not checked, and for which cells or pairs.
struct Skipped {
    why: String,
    on_its_own: bool,
    subjects: Vec<String>,
}

/// How many tests a gate has if every cell is sent to its end.
fn planned_tests(result: &Comparisons) -> usize {
    let mut tests = 0;
    for comparison in &result.comparisons {
        let context = &comparison.context;
        tests += usize::from(context.is_scored && context.limits.checks_score())
            + usize::from(context.limits.checks_kl())
            + comparison.other_scores.len();
    }
    tests.max(1)
}

fn judge(result: &mut Comparisons, others: Vec<Pending>) {
    let planned = planned_tests(result);
    let mut all = Vec::new();
    for (place, comparison) in result.comparisons.iter().enumerate() {
        let mut add = |measure, metric, evidence| {
            all.push(Pending {
                subject: comparison.subject(),
                measure,
                metric,
                evidence,
                comparison: Some(place),
                on_its_own: false,
            });
        };
        for (metric, evidence) in label_free_checks(comparison, planned) {
            add(Measure::Score, metric, evidence);
        }
        for (measure, evidence) in evidence_of(comparison, result.across, planned) {
            add(measure, None, evidence);
        }
    }
    all.extend(others);

    let mut p_values = Vec::new();
    for pending in &all {
        if let Evidence::Tested(test) = &pending.evidence {
            p_values.push(test.p);
        }
    }
    let mut significant = holm(&p_values);
    // A run that stops early judges a cell before the others are known, so each test has a fixed
    // share.
    if result
        .comparisons
        .iter()
        .any(|own| own.context.sequence.is_some())
    {
        significant = p_values
            .iter()
            .map(|p| *p <= SIGNIFICANCE / planned as f64)
            .collect();
    }
    let mut significant = significant.into_iter();
    let strictest_level = SIGNIFICANCE / p_values.len() as f64;

    let mut skipped: Vec<Skipped> = Vec::new();
    for Pending {
        subject,
        measure,
        metric,
        evidence,
        comparison,
        on_its_own,
    } in all
    {
        let (verdict, message, needed) = match evidence {
            Evidence::Settled(verdict, message) => (verdict, message, None),
            Evidence::Tested(test) => {
                decide(test, significant.next().unwrap_or(false), strictest_level)
            }
            Evidence::Skipped(why) => {
                match skipped.iter_mut().find(|known| known.why == why) {
                    Some(known) => known.subjects.push(subject),
                    None => skipped.push(Skipped {
                        why,
                        on_its_own,
                        subjects: vec![subject],
                    }),
                }
                continue;
            }
        };
        if let Some(place) = comparison {
            let own = &mut result.comparisons[place].verdict;
            *own = (*own).max(Some(verdict));
        }

        result.checks.push(Check {
            subject,
            measure,
            metric,
            verdict,
            message,
            needed,
            comparison,
        });
    }

    for Skipped {
        why,
        on_its_own,
        subjects,
    } in skipped
    {
        let is_everywhere = subjects.len() == result.comparisons.len() && !on_its_own;
        result.not_checked.push(if is_everywhere {
            why
        } else {
            format!("{why}, for {}", subjects.join("; "))
        });
    }
    // A gate that checked nothing has shown nothing.
    result.verdict = Some(
        result
            .checks
            .iter()
            .map(|check| check.verdict)
            .max()
            .unwrap_or(Verdict::Inconclusive),
    );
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
        None => format!(
            "no practical number of {} would decide it at this limit",
            test.unit
        ),
    };
    (
        Verdict::Inconclusive,
        format!("{}; {advice}", test.message),
        needed,
    )
}
