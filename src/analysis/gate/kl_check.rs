//! What `--max-kl` makes of one comparison.

use super::evidence::{Evidence, Test, undecided};
use crate::analysis::compare::{Across, Comparison, Coverage, Kl, Sequence, estimate};
use crate::analysis::reasons::Verdict;
use crate::model::KlLimit;
use crate::stats::{SIGNIFICANCE, SkewedMean, least_enough, looks};
use crate::wording::{counted, nats};

pub const FEWEST_PROMPTS: u64 = 8;
const FLOORS_ALLOWED: f64 = 5.0;
/// A limit from a floor is not trusted past this, which real faults stay under.
const WIDEST_FROM_FLOOR: f64 = 0.01;

/// `checks` is how many tests share the chance of a false failure under `--stop-early`.
pub fn kl_check(comparison: &Comparison, across: Across, checks: usize) -> Evidence {
    let (context, doubts) = (&comparison.context, &comparison.context.kl_doubts);
    let Some(asked @ (KlLimit::Floor | KlLimit::Nats(_))) = context.limits.max_kl else {
        return Evidence::Skipped("next-token distributions (give --max-kl)".into());
    };
    match &doubts.faults {
        [_, Some(fault)] => return Evidence::Settled(Verdict::Fail, fault.clone()),
        [Some(fault), None] => {
            return undecided(format!(
                "KL cannot be judged, since on the baseline {fault}"
            ));
        }
        [None, None] => {}
    }
    let (Some(kl), Some(whole)) = (
        &comparison.kl,
        comparison
            .kl
            .as_ref()
            .and_then(|kl| estimate(&kl.by_prompt)),
    ) else {
        return undecided(format!(
            "KL was not measured: {}",
            doubts
                .incomplete
                .as_deref()
                .unwrap_or("no token was compared")
        ));
    };
    let limit = match limit_in_nats(asked, kl, across) {
        Ok(limit) => limit,
        Err(why) => {
            return beyond_any_noise(kl, whole, checks)
                .unwrap_or_else(|| undecided(format!("{}; {why}", describe(kl))));
        }
    };
    let mut message = format!("{}, limit {}", describe(kl), nats(limit));
    let far_over = KlLimit::OUTLIER * limit;
    if let Some(prompt) = kl
        .by_prompt
        .iter()
        .find(|prompt| prompt.mean > far_over && prompt.resent > Some(far_over))
    {
        message += &format!(
            "; sample {} has {}, and {} when resent",
            prompt.sample,
            nats(prompt.mean),
            nats(prompt.resent.unwrap_or(0.0))
        );
        return Evidence::Settled(Verdict::Fail, message);
    }
    let mut test = match &context.sequence {
        Some(sequence) => at_each_look(kl, whole, sequence, limit, checks),
        None => at_the_end(whole, limit, 1.0),
    };
    if !test.over_limit
        && let Some(doubt) = against_a_pass(comparison, kl, asked, limit)
    {
        return undecided(format!("{message}; {doubt}"));
    }
    if test.rules_out_limit {
        let share = 1.0 - SIGNIFICANCE.powf(1.0 / kl.prompts as f64);
        message += &format!(
            "; a fault that shows in under {:.0}% of prompts could have been missed",
            (share * 100.0).ceil()
        );
    }
    test.message = message;
    Evidence::Tested(test)
}

/// A baseline that is too noisy for its limit cannot pass a candidate, but it can still fail one.
fn beyond_any_noise(kl: &Kl, whole: SkewedMean, checks: usize) -> Option<Evidence> {
    // A run that stops early asks at each of its looks, of which there are fewer than this.
    const MOST_LOOKS: f64 = 20.0;
    let floor = kl.floor?;
    let level = SIGNIFICANCE / checks as f64 / MOST_LOOKS;
    if whole.p_above(FLOORS_ALLOWED * floor) > level {
        return None;
    }
    let message = format!(
        "{}, over the limit and over {FLOORS_ALLOWED} times the baseline's own noise of {}",
        describe(kl),
        nats(floor)
    );
    Some(Evidence::Settled(Verdict::Fail, message))
}

fn describe(kl: &Kl) -> String {
    let mut text = format!("KL {}", nats(kl.mean));
    if let (Some(low), Some(high)) = (kl.low, kl.high) {
        text += &format!(" ({} to {})", nats(low), nats(high));
    }
    text += &format!(" on {}", counted(kl.prompts, "prompt"));
    if kl.coverage == Coverage::SharedPrefix {
        text += ", over the shared prefix only";
    }
    text
}

fn limit_in_nats(asked: KlLimit, kl: &Kl, across: Across) -> Result<f64, String> {
    match (asked, kl.floor) {
        // A backend's floor holds its own dependence on the batch and the cache, and so cannot
        // excuse it.
        (KlLimit::Nats(limit), Some(floor)) if limit < 2.0 * floor && across == Across::Backend => {
            Err(format!(
                "the baseline differs from itself by {}, so a limit of {} cannot be judged; \
                 --max-kl {} could",
                nats(floor),
                nats(limit),
                nats(FLOORS_ALLOWED * floor)
            ))
        }
        (KlLimit::Nats(limit), _) => Ok(limit),
        (_, Some(floor)) => Ok((FLOORS_ALLOWED * floor).max(KlLimit::LEAST_NATS)),
        (_, None) => Err(
            "the baseline has no noise floor, which only the first backend of a run without \
             --baseline gets; record it so, or give --max-kl a number"
                .into(),
        ),
    }
}

fn against_a_pass(comparison: &Comparison, kl: &Kl, asked: KlLimit, limit: f64) -> Option<String> {
    if let Some(why) = &comparison.context.kl_doubts.incomplete {
        return Some(why.clone());
    }
    if asked == KlLimit::Floor && limit > WIDEST_FROM_FLOOR {
        return Some(
            "the baseline differs so much from itself that this limit would hide real faults; \
             find out why, or give --max-kl a number"
                .into(),
        );
    }
    let mut prompts = kl.by_prompt.iter();
    let prompt =
        prompts.find(|prompt| prompt.mean > KlLimit::OUTLIER * limit && prompt.resent.is_none())?;
    Some(format!(
        "sample {} has {} and was not resent; run with this --max-kl to settle it",
        prompt.sample,
        nats(prompt.mean)
    ))
}

/// The test is one of `looks` that share the level.
fn at_the_end(estimate: SkewedMean, limit: f64, looks: f64) -> Test {
    let passes = move |estimate: SkewedMean| {
        estimate.count >= FEWEST_PROMPTS
            && estimate
                .interval(SIGNIFICANCE / looks)
                .is_some_and(|(_, high)| high <= limit)
    };
    let over_limit = estimate.mean > limit;
    let needed = move |alpha: f64| {
        least_enough(estimate.count, |count| {
            let later = estimate.with_count(count);
            if over_limit {
                later.p_above(limit) * looks <= alpha
            } else {
                passes(later)
            }
        })
    };
    Test {
        message: String::new(),
        p: (estimate.p_above(limit) * looks).min(1.0),
        over_limit,
        rules_out_limit: passes(estimate),
        needed: Box::new(needed),
        unit: "samples",
    }
}

/// A failure at any look stands. Otherwise a pass at any does.
fn at_each_look(
    kl: &Kl,
    whole: SkewedMean,
    sequence: &Sequence,
    limit: f64,
    checks: usize,
) -> Test {
    let looks = looks(sequence.planned);
    let mut result = Test {
        p: 1.0,
        rules_out_limit: false,
        ..at_the_end(whole, limit, looks.len() as f64)
    };
    for count in &looks {
        let Some(so_far) = kl.by_prompt.get(..*count as usize).and_then(estimate) else {
            break;
        };
        let test = at_the_end(so_far, limit, looks.len() as f64);
        if test.p <= SIGNIFICANCE / checks as f64 {
            return test;
        }
        result.rules_out_limit |= test.rules_out_limit && !result.over_limit;
    }
    result
}
