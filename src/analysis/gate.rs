//! Pass, fail or inconclusive. A check fails when a loss is both significant and over its limit, and passes when
//! even the worse end of its interval is within the limit.

mod checks;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use serde::Serialize;

use self::checks::{Finding, Test, findings, floor_check, requests_check, undecided};
use super::comparison::{Comparisons, compare};
use super::pairing::{self, Across};
use super::scores;
use super::side::Side;
use super::warning::Measure;
use crate::model::{Limits, Run};
use crate::stats::{SIGNIFICANCE, holm};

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
    /// Its place among the comparisons, if its cell is the candidate of one.
    pub comparison: Option<usize>,
    #[serde(skip)]
    pub is_floor: bool,
}

impl Check {
    pub fn is_about_missing_work(&self) -> bool {
        self.measure == Measure::Requests
    }
}

/// A finding, and what it is about.
struct Pending {
    subject: String,
    measure: Measure,
    finding: Finding,
    comparison: Option<usize>,
    /// It concerns one cell, or a whole run, rather than a pair.
    on_its_own: bool,
}

pub fn has_only_a_floor(run: &Run, limits: Limits) -> bool {
    let all = || Side::all(run).map(|side| limits.or(side.workload().limits));
    all().any(|limits| limits.min_score.is_some()) && !all().any(|limits| limits.need_a_baseline())
}

/// A lone backend agreeing with its own rounds proves nothing, and one that is held only to a floor needs no
/// comparison.
pub fn usual_pairing(run: &Run, limits: Limits) -> Across {
    let is_telling = |across: &Across| *across != Across::Round && !has_only_a_floor(run, limits);
    Some(pairing::within(run, None).across).filter(is_telling).unwrap_or_default()
}

pub fn gate(baseline: &Run, candidate: Option<&Run>, across: Option<Across>, limits: Limits) -> Result<Comparisons> {
    let run = candidate.unwrap_or(baseline);
    let across = across.or_else(|| candidate.is_none().then(|| usual_pairing(run, limits)));
    let mut result = compare(baseline, candidate, across, limits)?;
    ensure!(
        !result.comparisons.is_empty()
            || Side::all(run).any(|side| limits.or(side.workload().limits).min_score.is_some()),
        "{} has nothing to compare; give a baseline run before it, or a floor with --min-score PERCENT",
        run.name
    );
    let mut others =
        Vec::from_iter(Side::all(run).flat_map(|side| of_cell(side, &result, candidate.is_none(), limits)));
    let missing = result
        .missing_cells
        .iter()
        .map(|cell| (cell.to_string(), "the baseline has this cell, and the candidate run lacks it"));
    let shards = [Some(baseline), candidate].into_iter().flatten().filter(|run| run.shard().count > 1);
    others.extend(missing.chain(shards.map(|run| (run.name.clone(), "this is one shard; gate the merged run"))).map(
        |(subject, why)| Pending {
            subject,
            measure: Measure::Requests,
            finding: undecided(why),
            comparison: None,
            on_its_own: true,
        },
    ));
    judge(&mut result, others);
    if candidate.is_none() && (result.across != Across::Backend || result.comparisons.is_empty()) {
        result.not_checked.extend(left_unpaired(run, result.across));
    }
    Ok(result)
}

fn of_cell(side: Side, result: &Comparisons, within_one_run: bool, limits: Limits) -> Vec<Pending> {
    let place_as = |role: usize| result.comparisons.iter().position(|found| found.context.cells[role] == side.index);
    let comparison = place_as(1);
    // Those of a comparison include the baseline's.
    let limits = comparison.map_or(limits.or(side.workload().limits), |place| result.comparisons[place].context.limits);
    let mut found = Vec::from_iter(limits.min_score.map(|floor| (Measure::Score, floor_check(side, floor))));
    if comparison.is_none() && !(within_one_run && place_as(0).is_some()) {
        let lost = requests_check(side.failed(), side.missing() + scores::of(side).unscored);
        found.extend(lost.map(|finding| (Measure::Requests, finding)));
        if !result.comparisons.is_empty() {
            found.push((Measure::Score, Finding::Skipped("a cell that has no baseline".into())));
        } else if limits.need_a_baseline() {
            found.push((Measure::Score, undecided("its other limits need a baseline; give that run before this one")));
        }
    }
    let subject = side.cell().to_string();
    found
        .into_iter()
        .map(|(measure, finding)| Pending { subject: subject.clone(), measure, finding, comparison, on_its_own: true })
        .collect()
}

/// What a gate on one run, with no other backend in it, has not looked at.
fn left_unpaired(run: &Run, done: Across) -> Vec<String> {
    let ways = [(Across::Load, "loads", "load"), (Across::Cache, "cache modes", "cache")];
    let left = ways.into_iter().filter(|(way, ..)| *way != done && !pairing::within(run, Some(*way)).sides.is_empty());
    let left = left.map(|(_, what, flag)| format!("a backend's {what} against each other (give --across {flag})"));
    let how = if done == Across::Backend { "" } else { ": each backend was compared only with itself" };
    [format!("any other backend or baseline{how}")].into_iter().chain(left).collect()
}

fn judge(result: &mut Comparisons, others: Vec<Pending>) {
    let of_comparisons = result.comparisons.iter().enumerate().flat_map(|(place, comparison)| {
        findings(comparison, result.across).into_iter().map(move |(measure, finding)| Pending {
            subject: comparison.subject(),
            measure,
            finding,
            comparison: Some(place),
            on_its_own: false,
        })
    });
    let findings = Vec::from_iter(of_comparisons.chain(others));
    let p_values = Vec::from_iter(
        findings
            .iter()
            .filter_map(|pending| if let Finding::Tested(test) = &pending.finding { Some(test.p) } else { None }),
    );
    let mut significant = holm(&p_values).into_iter();
    let mut skipped: Vec<(String, bool, Vec<String>)> = Vec::new();
    for Pending { subject, measure, finding, comparison, on_its_own } in findings {
        let (verdict, message, needed) = match finding {
            Finding::Skipped(why) => {
                match skipped.iter_mut().find(|(known, ..)| *known == why) {
                    Some((.., subjects)) => subjects.push(subject),
                    None => skipped.push((why, on_its_own, vec![subject])),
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
        let is_floor = on_its_own && measure == Measure::Score;
        result.checks.push(Check { subject, measure, verdict, message, needed, comparison, is_floor });
    }
    let everywhere = result.comparisons.len();
    let listed = |(why, on_its_own, subjects): (String, bool, Vec<String>)| {
        if subjects.len() == everywhere && !on_its_own { why } else { format!("{why}, for {}", subjects.join("; ")) }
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
