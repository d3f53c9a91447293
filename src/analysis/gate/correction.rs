//! Turns evidence into verdicts, allowing for how many things were tested at once.

use crate::analysis::compare::{Comparison, Comparisons, Evidence, Test};
use crate::analysis::reasons::{Cause, Check, Measure, NotChecked, Qualifier, Unchecked, Verdict};
use crate::stats::{SIGNIFICANCE, holm};

/// Evidence, and what it is about.
pub struct Pending {
    pub subject: String,
    pub measure: Measure,
    pub metric: Option<String>,
    pub evidence: Evidence,
    pub comparison: Option<usize>,
    /// It concerns one cell, or a whole run, rather than a pair.
    pub is_alone: bool,
}

impl Pending {
    pub fn alone(subject: String, measure: Measure, evidence: Evidence) -> Pending {
        Pending {
            subject,
            measure,
            metric: None,
            evidence,
            comparison: None,
            is_alone: true,
        }
    }
}

/// How many tests a gate has if every cell is sent to its end.
pub fn planned_tests(result: &Comparisons) -> usize {
    let mut tests = 0;
    for comparison @ Comparison { scores, terms, .. } in &result.comparisons {
        tests += usize::from(scores.basis.is_scored && terms.limits.checks_score())
            + usize::from(
                terms.limits.checks_kl()
                    || !comparison.distributions.looks.is_empty()
                    || comparison.kl().is_some(),
            )
            + scores.other_scores.len();
    }
    tests.max(1)
}

pub fn judge(result: &mut Comparisons, all: Vec<Pending>) {
    let mut p_values = Vec::new();
    for pending in &all {
        if let Evidence::Tested(test) | Evidence::Optional(test, _) = &pending.evidence {
            p_values.push(test.p);
        }
    }
    let mut significant = holm(&p_values);
    // A run that stops early judges a cell before the others are known, so each test has a fixed
    // share.
    if result
        .comparisons
        .iter()
        .any(|own| own.terms.sequence.is_some())
    {
        let share = SIGNIFICANCE / planned_tests(result) as f64;
        significant = p_values.iter().map(|p| *p <= share).collect();
    }
    let mut significant = significant.into_iter();
    let strictest_level = SIGNIFICANCE / p_values.len() as f64;
    for pending in all {
        let (verdict, cause, needed) = match pending.evidence {
            Evidence::Settled(verdict, cause @ Cause::Minimum { needed, .. }) => {
                (verdict, cause, needed.flatten())
            }
            Evidence::Settled(verdict, cause) => (verdict, cause, None),
            Evidence::Tested(test) => {
                decide(test, significant.next() == Some(true), strictest_level)
            }
            Evidence::Optional(test, what) => {
                let is_suspect = test.over_limit && test.p <= SIGNIFICANCE;
                let decided = decide(test, significant.next() == Some(true), strictest_level);
                if decided.0 == Verdict::Inconclusive && !is_suspect {
                    skip(result, what, pending.subject, pending.is_alone);
                    continue;
                }
                decided
            }
            Evidence::Skipped(what) => {
                skip(result, what, pending.subject, pending.is_alone);
                continue;
            }
        };
        if let Some(place) = pending.comparison {
            let own = &mut result.comparisons[place].verdict;
            *own = (*own).max(Some(verdict));
        }
        result.checks.push(Check {
            subject: pending.subject,
            measure: pending.measure,
            metric: pending.metric,
            verdict,
            cause,
            needed,
            comparison: pending.comparison,
        });
    }
    // A gate that checked nothing has shown nothing.
    let worst = result.checks.iter().map(|check| check.verdict).max();
    result.verdict = Some(worst.unwrap_or(Verdict::Inconclusive));
}

fn skip(result: &mut Comparisons, what: Unchecked, subject: String, is_alone: bool) {
    let all = &mut result.not_checked;
    let place = all
        .iter()
        .position(|known| known.what == what)
        .unwrap_or_else(|| {
            all.push(NotChecked {
                what,
                subjects: Vec::new(),
                is_everywhere: false,
            });
            all.len() - 1
        });
    let subjects = &mut all[place].subjects;
    if subjects.last() != Some(&subject) {
        subjects.push(subject);
    }
    if !is_alone && subjects.len() == result.comparisons.len() {
        all[place].is_everywhere = true;
    }
}

fn decide(test: Test, is_significant: bool, alpha: f64) -> (Verdict, Cause, Option<u64>) {
    let measured = |qualifier| Cause::Measured(test.limit, qualifier);
    if is_significant && test.over_limit {
        return (Verdict::Fail, measured(None), None);
    }
    if test.rules_out_limit {
        return (Verdict::Pass, measured(None), None);
    }
    let too_few = Qualifier::TooFew {
        is_over: test.over_limit,
    };
    (
        Verdict::Inconclusive,
        measured(Some(too_few)),
        (test.needed)(alpha),
    )
}
