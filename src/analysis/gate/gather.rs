//! Gathers the evidence on every comparison, and on the cells and runs that are in none.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};

use super::correction::{Pending, judge, planned_tests};
use crate::analysis::cell::RunFacts;
use crate::analysis::compare::{
    Across, Comparisons, Evidence, Terms, minimum_check, pairing, speed_checks, undecided,
};
use crate::analysis::reasons::{Cause, Measure, NotChecked, Unchecked};
use crate::model::Limits;
use crate::store::{Run, RunCell};

pub fn has_only_a_minimum(run: &Run, limits: Limits) -> bool {
    let all = || run.cells().map(|cell| limits.or(cell.workload().limits));
    all().any(|limits| limits.min_score.is_some()) && !all().any(|limits| limits.need_a_baseline())
}

/// A lone backend agreeing with its own rounds proves nothing, and one that is held only to a
/// minimum needs no comparison.
pub fn usual_pairing(run: &Run, limits: Limits) -> Across {
    match pairing::first_useful(run) {
        Across::Round => Across::Backend,
        _ if has_only_a_minimum(run, limits) => Across::Backend,
        across => across,
    }
}

pub fn gate(
    baseline: Option<&RunFacts>,
    subject: &RunFacts,
    across: Option<Across>,
    limits: Limits,
) -> Result<Comparisons> {
    let run = &subject.run;
    let mut result = match (baseline, across) {
        (None, None) => Comparisons::of_pairing(
            None,
            subject,
            pairing::all_within(run, usual_pairing(run, limits)),
            limits,
        )?,
        _ => Comparisons::of(baseline, subject, across, limits)?,
    };
    let has_minimum = |cell: RunCell| limits.or(cell.workload().limits).min_score.is_some();
    ensure!(
        !result.comparisons.is_empty() || run.cells().any(has_minimum),
        "{} has nothing to compare; give a baseline run before it, or a minimum with --min-score \
         PERCENT",
        run.name()
    );
    let mut pending = of_comparisons(&result);
    pending.extend(of_cells(subject, &result, baseline.is_some()));
    for cell in &result.missing_cells {
        pending.push(work_missing(cell.to_string(), Cause::CellMissing));
    }
    for facts in baseline.into_iter().chain([subject]) {
        if facts.run.shard().count > 1 {
            pending.push(work_missing(facts.run.name(), Cause::OneShard));
        }
    }
    judge(&mut result, pending);
    if baseline.is_none() && (result.across != Across::Backend || result.comparisons.is_empty()) {
        for what in left_unpaired(run, &result) {
            result.not_checked.push(NotChecked {
                what,
                subjects: Vec::new(),
                is_everywhere: true,
            });
        }
    }
    Ok(result)
}

/// For a run that records a baseline. Its other limits wait for a candidate.
pub fn of_minimum(subject: &RunFacts) -> Comparisons {
    let mut result = Comparisons::default();
    let mut pending = of_cells(subject, &result, false);
    pending.retain(|own| !matches!(own.evidence, Evidence::Settled(_, Cause::NeedsBaseline)));
    judge(&mut result, pending);
    result.not_checked.push(NotChecked {
        what: Unchecked::OtherBackends {
            was_compared: false,
        },
        subjects: Vec::new(),
        is_everywhere: true,
    });
    result
}

/// For a run that was to be gated against a baseline that cannot be found.
pub fn without_its_baseline(run: &Run) -> Comparisons {
    let mut result = Comparisons::default();
    judge(
        &mut result,
        vec![Pending::alone(
            run.name(),
            Measure::Score,
            undecided(Cause::BaselineGone),
        )],
    );
    result
}

fn work_missing(subject: String, cause: Cause) -> Pending {
    Pending::alone(subject, Measure::Requests, undecided(cause))
}

pub fn of_comparisons(result: &Comparisons) -> Vec<Pending> {
    let (mut pending, tests) = (Vec::new(), planned_tests(result));
    for (place, comparison) in result.comparisons.iter().enumerate() {
        let terms = Terms {
            tests,
            ..comparison.terms
        };
        let mut add = |measure, metric, evidence| {
            pending.push(Pending {
                subject: comparison.subject(),
                measure,
                metric,
                evidence,
                comparison: Some(place),
                is_alone: false,
            })
        };
        if terms.sequence.is_some_and(|sequence| sequence.sent == 0) {
            add(Measure::Score, None, undecided(Cause::NotSent));
            continue;
        }
        let lost = comparison.lost();
        if lost != [0, 0] {
            let [failed, missing] = [comparison.failed, comparison.missing].map(|[a, b]| a + b);
            add(
                Measure::Requests,
                None,
                undecided(Cause::RequestsLost(failed, missing, lost[1] > 0)),
            );
        } else if !comparison.unpaired.is_empty() {
            add(
                Measure::Score,
                None,
                undecided(Cause::Unpaired(comparison.unpaired.clone())),
            );
        }
        for (metric, evidence) in comparison.scores.checks(terms) {
            add(Measure::Score, metric, evidence);
        }
        if let Some(slots) = comparison.unreached_load {
            add(
                Measure::Score,
                None,
                undecided(Cause::LoadNotReached(slots)),
            );
        }
        add(Measure::Kl, None, comparison.distributions.check(terms));
        for evidence in comparison.texts.checks(terms, comparison.kl().is_some()) {
            add(Measure::Parity, None, evidence);
        }
        for (measure, evidence) in speed_checks(comparison.speed.as_ref(), terms) {
            add(measure, None, evidence);
        }
    }
    pending
}

fn of_cells(subject: &RunFacts, result: &Comparisons, has_baseline: bool) -> Vec<Pending> {
    let (mut as_candidate, mut baselines) = (HashMap::new(), HashSet::new());
    for (place, comparison) in result.comparisons.iter().enumerate() {
        as_candidate.entry(comparison.cells[1]).or_insert(place);
        if !has_baseline {
            baselines.insert(comparison.cells[0]);
        }
    }
    let mut pending = Vec::new();
    for view in subject.views() {
        let comparison = as_candidate.get(&view.index).copied();
        let limits = match comparison {
            // Those of a comparison include the baseline's.
            Some(place) => result.comparisons[place].terms.limits,
            None => result.given_limits.or(view.workload().limits),
        };
        let mut add = |measure, evidence| {
            pending.push(Pending {
                comparison,
                ..Pending::alone(view.cell().to_string(), measure, evidence)
            })
        };
        if let Some(minimum) = limits.min_score {
            add(Measure::Score, minimum_check(view, minimum));
        }
        if comparison.is_some() || baselines.contains(&view.index) {
            continue;
        }
        let (failed, missing) = view.facts.lost();
        if failed + missing > 0 {
            add(
                Measure::Requests,
                undecided(Cause::RequestsLost(failed, missing, true)),
            );
        }
        if !result.comparisons.is_empty() {
            add(
                Measure::Score,
                Evidence::Skipped(Unchecked::CellWithoutBaseline),
            );
        } else if limits.need_a_baseline() {
            add(Measure::Score, undecided(Cause::NeedsBaseline));
        }
    }
    pending
}

/// What a gate on one run, with no other backend in it, has not looked at.
fn left_unpaired(run: &Run, result: &Comparisons) -> Vec<Unchecked> {
    let is_done = |way| result.comparisons.iter().any(|own| own.terms.across == way);
    let mut left = vec![Unchecked::OtherBackends {
        was_compared: result.across != Across::Backend,
    }];
    for (way, what) in [
        (Across::Load, Unchecked::Loads),
        (Across::Cache, Unchecked::CacheModes),
    ] {
        if !is_done(way) && !pairing::within(run, way).pairs.is_empty() {
            left.push(what);
        }
    }
    left
}
