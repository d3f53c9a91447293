//! What each limit makes of one comparison, or one cell.

use super::evidence::{Evidence, Test, undecided};
use super::kl_check::kl_check;
use super::speed_checks::speed_checks;
use crate::analysis::cell::CellView;
use crate::analysis::compare::{Across, Class, Comparison, ScoreChange};
use crate::analysis::reasons::{Measure, Verdict};
use crate::stats::{Decision, SIGNIFICANCE, bet_on_drops};
use crate::wording::{counted, sample_ids};

/// `checks` is how many tests share the chance of a false failure under `--stop-early`.
pub fn evidence_of(
    comparison: &Comparison,
    across: Across,
    checks: usize,
) -> Vec<(Measure, Evidence)> {
    if comparison
        .context
        .sequence
        .as_ref()
        .is_some_and(|sequence| sequence.sent == 0)
    {
        return vec![(
            Measure::Score,
            undecided("it was not sent, since the run had failed already"),
        )];
    }
    let mut found = Vec::new();
    let unpaired = &comparison.unpaired;
    if let Some(lost) = requests_check(
        comparison.failed.iter().sum(),
        comparison.missing.iter().sum(),
    ) {
        found.push((Measure::Requests, lost));
    } else if !unpaired.is_empty() {
        let why = format!(
            "{} samples do not pair ({}); `run --baseline` sends the baseline's",
            unpaired.len(),
            sample_ids(unpaired)
        );
        found.push((Measure::Score, undecided(why)));
    }
    let repeats = &comparison.context.repeats;
    if !comparison.context.label_free {
        found.push((
            Measure::Score,
            score_check(comparison, comparison.score.as_ref(), checks),
        ));
    }
    if repeats.score.is_some() && comparison.context.sequence.is_none() {
        found.push((
            Measure::Score,
            score_check(comparison, repeats.score.as_ref(), checks),
        ));
    } else if repeats.unscored > 0 || repeats.score.is_some() {
        found.push((
            Measure::Score,
            Evidence::Skipped(
                "the repeats that fill a load, some of which differ from the first answers".into(),
            ),
        ));
    }
    if comparison.kl.is_some() || comparison.context.limits.checks_kl() {
        found.push((Measure::Kl, kl_check(comparison, across, checks)));
    }
    if let Some(text) = &comparison.context.untried_tokenizer {
        let why = format!(
            "{text}. Both sides were sent the same ids, so no answer shows the effect; \
             --token-ids leaves tokenizers out of the gate"
        );
        found.push((Measure::Parity, undecided(why)));
    }
    found.push((Measure::Parity, divergence_check(comparison)));
    found.extend(calls_check(comparison).map(|evidence| (Measure::Parity, evidence)));
    found.extend(speed_checks(comparison, across));
    found
}

pub fn requests_check(failed: u64, missing: u64) -> Option<Evidence> {
    (failed + missing > 0).then(|| {
        undecided(format!(
            "{failed} requests failed and {missing} are missing; `paribench resume \
             --retry-failed` sends them"
        ))
    })
}

pub fn minimum_check(side: CellView, floor: f64) -> Evidence {
    if side.workload().metrics.is_empty() && !side.workload().label_free {
        return Evidence::Skipped("the floor on a speed workload, which has no score".into());
    }
    if side.planned().stopped_at.is_some() {
        return undecided("the cell stopped early, so its score is not held to the floor");
    }
    let scores = &side.facts.scores;
    let lowest = scores.all().min_by(|a, b| a.mean.total_cmp(&b.mean));
    let Some(score) = (if side.workload().label_free {
        lowest
    } else {
        scores.score.as_ref()
    }) else {
        return undecided("there is no score to hold to the floor");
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
    let reaches = |mean: f64| mean * 100.0 >= floor - 1e-9;
    let message = format!(
        "{} is {:.1}%, against a floor of {floor}%",
        score.metric,
        score.mean * 100.0
    );
    match (reaches(score.mean), reaches(at_best)) {
        (true, _) => Evidence::Settled(Verdict::Pass, message),
        (false, false) if side.facts.missing == 0 => Evidence::Settled(Verdict::Fail, message),
        _ => undecided(format!("{message}, but requests failed or are missing")),
    }
}

/// Each metric is checked on the samples that it fits. Those may be too few to rule anything out,
/// and then a gate on parity is not held up by a score that no sample lost.
pub fn label_free_checks(
    comparison: &Comparison,
    checks: usize,
) -> Vec<(Option<String>, Evidence)> {
    let context = &comparison.context;
    if !context.label_free {
        return Vec::new();
    }
    if let (Some(why), true) = (&context.score_trouble, context.limits.checks_score()) {
        return vec![(None, undecided(why))];
    }
    let mut found = Vec::new();
    if comparison.scores().next().is_none() {
        let why = if context.is_scored {
            "there are no labels, and no reply has another score on both sides"
        } else {
            "there are no labels"
        };
        found.push((None, Evidence::Skipped(format!("the score, since {why}"))));
    }
    for score in comparison.scores() {
        let mut evidence = score_check(comparison, Some(score), checks);
        let can_pass = match &evidence {
            Evidence::Tested(test) => test.rules_out_limit,
            Evidence::Settled(verdict, _) => *verdict != Verdict::Inconclusive,
            Evidence::Skipped(_) => true,
        };
        if !can_pass && score.lost.is_empty() && context.limits.leave_scores_to_parity() {
            evidence = Evidence::Skipped(format!(
                "the score {}: no sample lost it, but too few have it to rule out a drop",
                score.metric
            ));
        }
        found.push((Some(score.metric.clone()), evidence));
    }
    found
}

/// Neither KL nor the validity of a call shows that it is another call.
fn calls_check(comparison: &Comparison) -> Option<Evidence> {
    let context = &comparison.context;
    let doubted = |what: &str, samples: &[String]| {
        (!samples.is_empty()).then(|| {
            undecided(format!(
                "in {} ({}), {what}; `report --format csv-requests` has the calls",
                counted(samples.len() as u64, "sample"),
                sample_ids(samples)
            ))
        })
    };
    let doubts = &context.call_doubts;
    let has_stopped = context
        .sequence
        .as_ref()
        .is_some_and(|own| own.sent < own.planned);
    if context.label_free && has_stopped {
        return Some(undecided(
            "the cell stopped before its last request, whose calls may differ",
        ));
    }
    if context.scores_calls && context.limits.checks_score() {
        return doubted(
            "the score takes a reply for right whose call is invalid",
            &doubts.invalid_but_right,
        );
    }
    if comparison.parity.is_none() {
        return context.label_free.then(|| {
            Evidence::Skipped("the texts and calls themselves, since they were sampled".into())
        });
    }
    let counts_faults = context.limits.max_diverged.is_some();
    let mut samples = Vec::new();
    for pair in &context.differing {
        let matters = pair.calls_differ || pair.class == Class::Parser;
        if matters && (pair.open || (pair.class.is_fault() && !counts_faults)) {
            samples.push(context.sample_id(pair));
        }
    }
    if samples.is_empty() {
        return doubted(
            "a repeat made other calls than the first answers",
            &doubts.other_in_repeats,
        );
    }
    let advice = if counts_faults {
        how_to_explain(comparison)
    } else {
        "give --max-diverged to judge them"
    };
    Some(undecided(format!(
        "the calls or their delivery differ in {} ({}); {advice}",
        counted(samples.len() as u64, "sample"),
        sample_ids(&samples)
    )))
}

fn score_check(comparison: &Comparison, score: Option<&ScoreChange>, checks: usize) -> Evidence {
    let context = &comparison.context;
    if !context.is_scored {
        return Evidence::Skipped("the score of a speed workload".into());
    }
    if !context.limits.checks_score() {
        return Evidence::Skipped("the score (--max-score-drop is off)".into());
    }
    let Some(score) = score else {
        return undecided(
            context
                .score_trouble
                .as_deref()
                .unwrap_or("no sample was scored on both sides"),
        );
    };
    let limit = context.limits.score_drop();
    let flipped = [("lost", &score.lost), ("gained", &score.gained)].map(|(word, ids)| {
        if ids.is_empty() {
            String::new()
        } else {
            format!("; {word} on {}", sample_ids(ids))
        }
    });
    let message = format!(
        "{} {:.1} to {:.1}, {:+.1} points ({:+.1} to {:+.1}), limit -{}{}",
        score.metric,
        score.baseline * 100.0,
        score.candidate * 100.0,
        score.change * 100.0,
        score.low * 100.0,
        score.high * 100.0,
        context.limits.score_drop_points(),
        flipped.concat()
    );
    // Two broken servers agree perfectly.
    if score.baseline <= limit {
        return undecided(format!(
            "{message}; the baseline's whole score is within the limit, so no loss could fail it; \
             lower the limit, or use a task that the model can do"
        ));
    }
    if context.baseline_cut_off > 0.5 {
        return undecided(format!(
            "{message}; {:.0}% of the baseline's answers were cut off, so raise --max-tokens",
            context.baseline_cut_off * 100.0
        ));
    }
    let paired = score.paired.clone();
    let mut test = Test {
        message,
        p: score.p,
        over_limit: -score.change > limit + 1e-12,
        rules_out_limit: -score.low <= limit,
        needed: Box::new(move |alpha| paired.pairs_to_decide(limit, alpha)),
        unit: "samples",
    };
    if let Some(sequence) = &context.sequence {
        // The betting test is weak against a small loss, so the fixed test keeps half of the level.
        let settled = |verdict, count| {
            Evidence::Settled(
                verdict,
                format!(
                    "{}; decided after {}",
                    test.message,
                    counted(count, "sample")
                ),
            )
        };
        let is_headline = comparison
            .score
            .as_ref()
            .is_some_and(|own| own.metric == score.metric);
        let drops = if is_headline {
            &sequence.drops[..]
        } else {
            &[]
        };
        match bet_on_drops(drops, limit, SIGNIFICANCE / 2.0, checks) {
            Some(Decision::Over(count)) => return settled(Verdict::Fail, count),
            Some(Decision::Within(count)) => return settled(Verdict::Pass, count),
            None if sequence.sent < sequence.planned => {
                return undecided(format!(
                    "{}; the cell stopped before this was decided",
                    test.message
                ));
            }
            None => {}
        }
        test.p = (2.0 * test.p).min(1.0);
        test.rules_out_limit = score.paired.drop_interval_at(1.0 - SIGNIFICANCE).1 <= limit;
    }
    Evidence::Tested(test)
}

fn how_to_explain(comparison: &Comparison) -> &'static str {
    let context = &comparison.context;
    let has_setups = comparison.parity.is_some_and(|parity| parity.setup > 0);
    let ids_may_help = has_setups && !context.label_free && !context.given.token_ids;
    match (context.has_logprobs, ids_may_help) {
        ([false, true], _) => {
            "record the baseline with --logprobs, and export it with --logprobs too"
        }
        ([true, true], true) => "run with --token-ids",
        ([true, true], false) => "look at them with `paribench show`",
        (_, true) => "run with --logprobs, and --token-ids for `setup` pairs",
        (_, false) => "run with --logprobs",
    }
}

fn divergence_check(comparison: &Comparison) -> Evidence {
    let Some(limit) = comparison.context.limits.max_diverged else {
        return Evidence::Skipped("divergence (give --max-diverged)".into());
    };
    if comparison.context.is_speed_workload {
        return Evidence::Skipped(
            "divergence in a speed workload, whose forced text differs by design".into(),
        );
    }
    let (mut diverged, mut open) = (Vec::new(), Vec::new());
    for pair in &comparison.context.differing {
        let sample = comparison.context.sample_id(pair);
        if pair.class.is_fault() {
            diverged.push(sample);
        } else if pair.open {
            open.push(sample);
        }
    }
    let which = if diverged.is_empty() {
        String::new()
    } else {
        format!(" ({})", sample_ids(&diverged))
    };
    let what = match comparison.parity {
        Some(parity) if parity.parser > 0 && parity.diverged > 0 => {
            "diverged or were parsed differently"
        }
        Some(parity) if parity.parser > 0 => "were parsed differently",
        _ => "diverged",
    };
    let message = format!(
        "{} of {} samples {what}{which}, limit {limit}",
        diverged.len(),
        comparison.pairs
    );
    let compared = comparison.parity.unwrap_or_default().pairs();
    let stopped = comparison
        .context
        .sequence
        .as_ref()
        .is_some_and(|own| own.sent < own.planned);
    match &comparison.context.parity_trouble {
        _ if diverged.len() as u64 > limit => Evidence::Settled(Verdict::Fail, message),
        Some(trouble) => undecided(format!("divergence cannot be judged: {trouble}")),
        None if stopped => undecided(format!(
            "{message}; the cell stopped before its last sample"
        )),
        None if compared == 0 => undecided("no prompt was answered by both sides"),
        None if (diverged.len() + open.len()) as u64 > limit => {
            let (advice, setups) = (
                how_to_explain(comparison),
                comparison.parity.unwrap_or_default().setup,
            );
            let how = if setups == open.len() as u64 {
                "were given different prompts"
            } else {
                "differ unexplained"
            };
            undecided(format!(
                "{message}; {} more {how} ({}), so {advice}",
                open.len(),
                sample_ids(&open)
            ))
        }
        None => Evidence::Settled(Verdict::Pass, message),
    }
}
