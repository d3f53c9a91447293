//! What `--max-score-drop` makes of a comparison.

use super::change::ScoreChange;
use super::comparison::ScoreComparison;
use crate::analysis::cell::CellView;
use crate::analysis::compare::evidence::{Evidence, Terms, Test, doubted, undecided};
use crate::analysis::reasons::{Cause, Qualifier, Unchecked, Verdict};
use crate::model::ScoreDrop;
use crate::stats::{Decision, SIGNIFICANCE, bet_on_drops};

/// Where samples may be doubled, this part of the level is kept for after that.
pub const LEVEL_OF_DOUBLINGS: f64 = 0.01;
/// Fewer flips than this cannot be significant, even if all are losses.
const FEWEST_FLIPS: usize = 5;

pub fn doublings(side: CellView) -> Option<u32> {
    side.workload()
        .may_double
        .then_some(side.workload().doublings)
}

impl ScoreComparison {
    /// Each comes with the metric that it is about.
    pub fn checks(&self, terms: Terms) -> Vec<(Option<String>, Evidence)> {
        let (basis, limits) = (&self.basis, terms.limits);
        let unmeasured = match &basis.mismatch {
            Some(mismatch) if limits.checks_score() => {
                undecided(Cause::ScorersDiffer(mismatch.clone()))
            }
            _ if basis.label_free => Evidence::Skipped(Unchecked::ScoreWithoutLabels {
                has_metrics: basis.is_scored,
            }),
            _ if !basis.is_scored => Evidence::Skipped(Unchecked::ScoreOfSpeedWorkload),
            _ if !limits.checks_score() => Evidence::Skipped(Unchecked::ScoreIsOff),
            _ => undecided(Cause::NothingScored),
        };
        let mut found = Vec::new();
        for (place, score) in self.of_answers().enumerate() {
            let is_needed = if basis.label_free {
                // A metric that fits only some replies must not hold up a gate on all of them.
                matches!(limits.max_score_drop, Some(ScoreDrop::Points(_)))
                    || !basis.is_greedy
                    || !score.lost.is_empty()
            } else {
                place == 0 && limits.needs_score()
            };
            found.push((
                Some(score.metric.clone()),
                self.check(score, terms, is_needed),
            ));
        }
        if found.is_empty() {
            found.push((None, unmeasured));
        }
        match &basis.repeats.score {
            Some(score) => {
                // The repeats are sent once, however often the first answers are looked at.
                let terms = Terms {
                    sequence: None,
                    ..terms
                };
                found.push((
                    Some(score.metric.clone()),
                    self.check(score, terms, limits.needs_score()),
                ));
            }
            None if basis.repeats.unscored > 0 => {
                found.push((None, Evidence::Skipped(Unchecked::Repeats)))
            }
            None => {}
        }
        found
    }

    /// A score that is not needed can fail the gate, but need not be decided.
    fn check(&self, score: &ScoreChange, terms: Terms, is_needed: bool) -> Evidence {
        if !terms.limits.checks_score() {
            return Evidence::Skipped(Unchecked::ScoreIsOff);
        }
        let points = terms.limits.score_drop_points();
        // Two broken servers agree perfectly.
        let doubt = if score.baseline <= terms.limits.score_drop() {
            Some(Qualifier::BaselineScoresTooLittle)
        } else {
            let share = self.basis.baseline_cut_off;
            (share > 0.5).then_some(Qualifier::BaselineCutOff(share))
        };
        let unchecked = Unchecked::TooFewForScore(score.metric.clone());
        let can_fail = score.lost.len() >= FEWEST_FLIPS;
        match (test(score, terms), doubt) {
            (failed @ Evidence::Settled(Verdict::Fail, _), _) => failed,
            (Evidence::Tested(test), Some(_))
                if can_fail && test.over_limit && test.p <= SIGNIFICANCE =>
            {
                Evidence::Tested(test)
            }
            (_, Some(doubt)) if is_needed => doubted(points, doubt),
            (evidence, None) if is_needed => evidence,
            (passed @ Evidence::Settled(Verdict::Pass, _), None) => passed,
            (Evidence::Tested(test), None) if can_fail => Evidence::Optional(test, unchecked),
            (Evidence::Tested(test), None) if test.rules_out_limit => {
                Evidence::Settled(Verdict::Pass, Cause::Measured(points, None))
            }
            _ => Evidence::Skipped(unchecked),
        }
    }
}

fn test(score: &ScoreChange, terms: Terms) -> Evidence {
    let (limit, points) = (terms.limits.score_drop(), terms.limits.score_drop_points());
    // The betting test holds however often it is looked at, but is weak against a small loss. So the
    // fixed test has a part of the level too.
    let (fixed, betting) = match (terms.sequence, terms.doublings) {
        (Some(sequence), _) if !sequence.is_one_look => {
            (SIGNIFICANCE / 2.0, Some(SIGNIFICANCE / 2.0))
        }
        (_, Some(0)) => (SIGNIFICANCE - LEVEL_OF_DOUBLINGS, None),
        (_, Some(_)) => (0.0, Some(LEVEL_OF_DOUBLINGS)),
        _ => (SIGNIFICANCE, None),
    };
    let after = |count| Cause::Measured(points, Some(Qualifier::DecidedAfter(count)));
    match betting.and_then(|alpha| bet_on_drops(&score.drops, limit, alpha, terms.tests)) {
        Some(Decision::Over(count)) => return Evidence::Settled(Verdict::Fail, after(count)),
        Some(Decision::Within(count)) => return Evidence::Settled(Verdict::Pass, after(count)),
        None if terms.has_stopped() => return doubted(points, Qualifier::StoppedUndecided),
        None => {}
    }
    let paired = score.paired.clone();
    Evidence::Tested(Test {
        limit: points,
        p: betting.map_or(score.p, |alpha| (score.p * SIGNIFICANCE / alpha).min(1.0)),
        over_limit: -score.change > limit + 1e-12,
        rules_out_limit: fixed > 0.0 && paired.rule_out(limit, fixed),
        needed: Box::new(move |alpha| paired.pairs_to_decide(limit, alpha)),
    })
}
