//! What `--min-score` makes of one cell. A whole file is judged by its value, and a draw of samples
//! by its interval.

use super::check::{LEVEL_OF_DOUBLINGS, doublings};
use crate::analysis::cell::{CellView, ScoreSummary, mean_score};
use crate::analysis::compare::evidence::{Evidence, undecided};
use crate::analysis::reasons::{Cause, Unchecked, Verdict};
use crate::stats::{Decision, SIGNIFICANCE, bet_on_drops, chance_of_at_most, least_enough};

/// `minimum` is in percent. Without labels, it holds for each of the metrics.
pub fn minimum_check(side: CellView, minimum: f64) -> Evidence {
    let (workload, scores) = (side.workload(), &side.facts.scores);
    if workload.metrics.is_empty() && !workload.label_free {
        return Evidence::Skipped(Unchecked::MinimumOfSpeedWorkload);
    }
    if side.planned().stopped_at.is_some() {
        return undecided(Cause::StoppedBeforeMinimum);
    }
    let judged = if workload.label_free { usize::MAX } else { 1 };
    let mut worst: Option<(Verdict, &ScoreSummary)> = None;
    for score in scores.all().take(judged) {
        let verdict = verdict_on(side, score, minimum / 100.0);
        if worst.is_none_or(|(known, own)| (verdict, -score.mean) > (known, -own.mean)) {
            worst = Some((verdict, score));
        }
    }
    let Some((verdict, score)) = worst else {
        return undecided(Cause::NoScoreForMinimum);
    };
    let is_decided = |count| {
        by_interval(score.mean, count, minimum / 100.0, SIGNIFICANCE) != Verdict::Inconclusive
    };
    let lacks_samples = verdict == Verdict::Inconclusive && side.facts.lost() == (0, 0);
    let needed = lacks_samples.then(|| least_enough(score.samples, is_decided));
    Evidence::Settled(
        verdict,
        Cause::Minimum {
            metric: score.metric.clone(),
            mean: score.mean,
            minimum,
            needed,
        },
    )
}

/// It fails only if it would with every failed request counted as right.
fn verdict_on(side: CellView, score: &ScoreSummary, minimum: f64) -> Verdict {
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
    let verdict_at = |mean: f64| match doublings(side) {
        // No interval can show that every answer is right, and none is needed to show 0.
        _ if !side.workload().is_draw || minimum >= 1.0 || minimum <= 0.0 => {
            if mean >= minimum - 1e-11 {
                Verdict::Pass
            } else {
                Verdict::Fail
            }
        }
        None => by_interval(mean, score.samples, minimum, SIGNIFICANCE),
        Some(0) => by_interval(
            mean,
            score.samples,
            minimum,
            SIGNIFICANCE - LEVEL_OF_DOUBLINGS,
        ),
        Some(_) if score.partial => {
            by_interval(mean, score.samples, minimum, LEVEL_OF_DOUBLINGS / 4.0)
        }
        Some(_) => by_betting(side, minimum),
    };
    match (verdict_at(score.mean), verdict_at(at_best)) {
        (Verdict::Pass, _) => Verdict::Pass,
        (_, Verdict::Fail) if side.facts.missing == 0 => Verdict::Fail,
        _ => Verdict::Inconclusive,
    }
}

/// The exact binomial test, which for graded scores is conservative.
fn by_interval(mean: f64, samples: u64, minimum: f64, alpha: f64) -> Verdict {
    let (n, right) = (samples as f64, mean * samples as f64);
    if chance_of_at_most(n - right, n, 1.0 - minimum) <= alpha {
        Verdict::Pass
    } else if chance_of_at_most(right, n, minimum) <= alpha {
        Verdict::Fail
    } else {
        Verdict::Inconclusive
    }
}

fn by_betting(side: CellView, minimum: f64) -> Verdict {
    let losses: Option<Vec<f64>> = side
        .answers()
        .map(|answers| Some(1.0 - mean_score(answers.rounds)?))
        .collect();
    match losses.and_then(|losses| bet_on_drops(&losses, 1.0 - minimum, LEVEL_OF_DOUBLINGS, 1)) {
        Some(Decision::Within(_)) => Verdict::Pass,
        Some(Decision::Over(_)) => Verdict::Fail,
        None => Verdict::Inconclusive,
    }
}
