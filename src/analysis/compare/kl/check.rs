//! What `--max-kl` makes of one comparison.

use super::comparison::{Kl, KlComparison, estimate};
use crate::analysis::compare::evidence::{Evidence, Sequence, Terms, Test, doubted, undecided};
use crate::analysis::compare::pairing::Across;
use crate::analysis::reasons::{Cause, KlGap, Qualifier, Unchecked, Verdict};
use crate::model::KlLimit;
use crate::stats::{SIGNIFICANCE, SkewedMean, least_enough, looks};

pub const FEWEST_PROMPTS: u64 = 8;
pub const FLOORS_ALLOWED: f64 = 5.0;
/// A limit from a floor is not trusted past this, which real faults stay under.
const WIDEST_FROM_FLOOR: f64 = 0.01;

impl KlComparison {
    pub fn check(&self, terms: Terms) -> Option<Evidence> {
        let Some(asked @ (KlLimit::Floor | KlLimit::Nats(_))) = terms.limits.max_kl else {
            return self
                .kl
                .is_some()
                .then_some(Evidence::Skipped(Unchecked::Kl));
        };
        let whole = self.kl.as_ref().and_then(|kl| estimate(&kl.by_prompt));
        Some(match (&self.faults, self.kl.as_ref().zip(whole)) {
            ([_, Some(fault)], _) => {
                Evidence::Settled(Verdict::Fail, Cause::CandidateFault(fault.clone()))
            }
            ([Some(fault), None], _) => undecided(Cause::BaselineFault(fault.clone())),
            (_, None) => undecided(Cause::KlNotMeasured(
                self.gap.clone().unwrap_or(KlGap::TooFewTokens(0)),
            )),
            (_, Some((kl, whole))) => self.against_limit(kl, whole, asked, terms),
        })
    }

    fn against_limit(&self, kl: &Kl, whole: SkewedMean, asked: KlLimit, terms: Terms) -> Evidence {
        let limit = match (asked, kl.floor) {
            // A backend's floor holds its own dependence on the batch and the cache, and so cannot
            // excuse it.
            (KlLimit::Nats(limit), Some(floor))
                if limit < 2.0 * floor && terms.across == Across::Backend =>
            {
                return within_noise(whole, floor, limit, terms.tests);
            }
            (KlLimit::Nats(limit), _) => limit,
            (_, Some(floor)) => (FLOORS_ALLOWED * floor).max(KlLimit::LEAST_NATS),
            (_, None) => return undecided(Cause::NoNoiseFloor),
        };
        let far_over = KlLimit::OUTLIER * limit;
        let outlier = |when_resent: &dyn Fn(Option<f64>) -> bool| {
            let mut prompts = kl.by_prompt.iter();
            let own = prompts.find(|own| own.mean > far_over && when_resent(own.resent))?;
            Some(Qualifier::Outlier(own.sample.clone(), own.mean, own.resent))
        };
        if let Some(qualifier) = outlier(&|resent| resent > Some(far_over)) {
            return Evidence::Settled(Verdict::Fail, Cause::Measured(limit, Some(qualifier)));
        }
        let test = match terms.sequence {
            Some(sequence) => at_each_look(kl, whole, sequence, limit, terms.tests),
            None => at_the_end(whole, limit, 1.0),
        };
        let doubt = match &self.gap {
            _ if test.over_limit => None,
            Some(gap) => Some(Qualifier::Gap(gap.clone())),
            None if asked == KlLimit::Floor && limit > WIDEST_FROM_FLOOR => {
                Some(Qualifier::BaselineTooNoisy)
            }
            None => outlier(&|resent| resent.is_none()),
        };
        doubt.map_or(Evidence::Tested(test), |doubt| doubted(limit, doubt))
    }
}

/// A baseline that is too noisy for its limit cannot pass a candidate, but it can still fail one.
fn within_noise(whole: SkewedMean, floor: f64, limit: f64, tests: usize) -> Evidence {
    // A run that stops early asks at each of its looks, of which there are fewer than this.
    const MOST_LOOKS: f64 = 20.0;
    if whole.p_above(FLOORS_ALLOWED * floor) > SIGNIFICANCE / tests as f64 / MOST_LOOKS {
        return undecided(Cause::LimitWithinNoise(floor, limit));
    }
    Evidence::Settled(Verdict::Fail, Cause::FarBeyondNoise(floor))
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
        limit,
        p: (estimate.p_above(limit) * looks).min(1.0),
        over_limit,
        rules_out_limit: passes(estimate),
        needed: Box::new(needed),
    }
}

/// A failure at any look stands. Otherwise a pass at any does.
fn at_each_look(kl: &Kl, whole: SkewedMean, sequence: Sequence, limit: f64, tests: usize) -> Test {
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
        if test.p <= SIGNIFICANCE / tests as f64 {
            return test;
        }
        result.rules_out_limit |= test.rules_out_limit && !result.over_limit;
    }
    result
}
