//! What `--max-score-drop` makes of a comparison, and `--min-score` of one cell.

use super::change::ScoreChange;
use super::comparison::ScoreComparison;
use crate::analysis::cell::CellView;
use crate::analysis::compare::evidence::{Evidence, Terms, Test, doubted, undecided};
use crate::analysis::reasons::{Cause, Qualifier, Unchecked, Verdict};
use crate::stats::{Decision, SIGNIFICANCE, bet_on_drops};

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
        for score in self.of_answers() {
            let mut evidence = self.check(score, terms);
            // A metric that fits only some replies may have too few to rule anything out, and must not
            // then hold up a gate on parity.
            if basis.label_free
                && !can_pass(&evidence)
                && score.lost.is_empty()
                && limits.leave_scores_to_parity()
            {
                evidence = Evidence::Skipped(Unchecked::RareMetric(score.metric.clone()));
            }
            found.push((Some(score.metric.clone()), evidence));
        }
        if found.is_empty() {
            found.push((None, unmeasured));
        }
        match &basis.repeats.score {
            Some(score) if terms.sequence.is_none() => {
                found.push((Some(score.metric.clone()), self.check(score, terms)))
            }
            None if basis.repeats.unscored == 0 => {}
            _ => found.push((None, Evidence::Skipped(Unchecked::Repeats))),
        }
        found
    }

    fn check(&self, score: &ScoreChange, terms: Terms) -> Evidence {
        if !terms.limits.checks_score() {
            return Evidence::Skipped(Unchecked::ScoreIsOff);
        }
        let (limit, points) = (terms.limits.score_drop(), terms.limits.score_drop_points());
        // Two broken servers agree perfectly.
        if score.baseline <= limit {
            return doubted(points, Qualifier::BaselineScoresTooLittle);
        }
        if self.basis.baseline_cut_off > 0.5 {
            return doubted(
                points,
                Qualifier::BaselineCutOff(self.basis.baseline_cut_off),
            );
        }
        let paired = score.paired.clone();
        let mut test = Test {
            limit: points,
            p: score.p,
            over_limit: -score.change > limit + 1e-12,
            rules_out_limit: -score.low <= limit,
            needed: Box::new(move |alpha| paired.pairs_to_decide(limit, alpha)),
        };
        if terms.sequence.is_none() {
            return Evidence::Tested(test);
        }
        let after = |count| Cause::Measured(points, Some(Qualifier::DecidedAfter(count)));
        let is_headline = self
            .score
            .as_ref()
            .is_some_and(|own| own.metric == score.metric);
        let drops = if is_headline {
            &self.basis.drops[..]
        } else {
            &[]
        };
        // The betting test is weak against a small loss, so the fixed test keeps half of the level.
        match bet_on_drops(drops, limit, SIGNIFICANCE / 2.0, terms.tests) {
            Some(Decision::Over(count)) => Evidence::Settled(Verdict::Fail, after(count)),
            Some(Decision::Within(count)) => Evidence::Settled(Verdict::Pass, after(count)),
            None if terms.has_stopped() => doubted(points, Qualifier::StoppedUndecided),
            None => {
                test.p = (2.0 * test.p).min(1.0);
                test.rules_out_limit = score.paired.drop_interval_at(1.0 - SIGNIFICANCE).1 <= limit;
                Evidence::Tested(test)
            }
        }
    }
}

fn can_pass(evidence: &Evidence) -> bool {
    match evidence {
        Evidence::Tested(test) => test.rules_out_limit,
        Evidence::Settled(verdict, _) => *verdict != Verdict::Inconclusive,
        Evidence::Skipped(_) => true,
    }
}

/// `minimum` is in percent. Without labels, it holds for each of the metrics.
pub fn minimum_check(side: CellView, minimum: f64) -> Evidence {
    let (workload, scores) = (side.workload(), &side.facts.scores);
    if workload.metrics.is_empty() && !workload.label_free {
        return Evidence::Skipped(Unchecked::MinimumOfSpeedWorkload);
    }
    if side.planned().stopped_at.is_some() {
        return undecided(Cause::StoppedBeforeMinimum);
    }
    let score = if workload.label_free {
        scores.all().min_by(|a, b| a.mean.total_cmp(&b.mean))
    } else {
        scores.score.as_ref()
    };
    let Some(score) = score else {
        return undecided(Cause::NoScoreForMinimum);
    };
    let (mut sent, mut failed) = (0.0, 0.0);
    for request in side.answers().flat_map(|answers| answers.rounds) {
        sent += 1.0;
        failed += f64::from(request.handle.failed);
    }
    let at_best = if score.partial && failed > 0.0 {
        1.0
    } else {
        score.mean + failed / sent
    };
    let reaches = |mean: f64| mean * 100.0 >= minimum - 1e-9;
    let verdict = match (reaches(score.mean), reaches(at_best)) {
        (true, _) => Verdict::Pass,
        (false, false) if side.facts.missing == 0 => Verdict::Fail,
        _ => Verdict::Inconclusive,
    };
    Evidence::Settled(
        verdict,
        Cause::Minimum(score.metric.clone(), score.mean, minimum),
    )
}
