//! What `--max-kl` makes of one comparison.

use super::comparison::{Kl, KlComparison, PromptKl, estimate, summary_of_twins};
use super::twins::LARGEST_BIAS_MISSED;
use super::twins::TwinSummary;
use crate::analysis::compare::evidence::{Evidence, Terms, Test, doubted, undecided};
use crate::analysis::compare::pairing::Across;
use crate::analysis::reasons::{Cause, KlGap, Qualifier, Unchecked, Verdict};
use crate::model::KlLimit;
use crate::model::ladder::FEWEST_WITHOUT_CACHE;
use crate::stats::{SIGNIFICANCE, SkewedMean, least_enough};
use crate::tokens::distribution::Unusable;
use crate::tokens::kl::outlier_among;

pub const FEWEST_PROMPTS: u64 = 8;
pub const FLOORS_ALLOWED: f64 = 5.0;

impl KlComparison {
    /// Unless it was asked for, KL is judged only where both sides give logprobs.
    pub fn check(&self, terms: Terms) -> Evidence {
        let evidence = match terms.limits.max_kl {
            Some(KlLimit::Off) => return Evidence::Skipped(Unchecked::KlIsOff),
            Some(asked) => return self.against(asked, terms),
            None => self.against(KlLimit::Auto, terms),
        };
        let is_lacking = match &self.gap {
            Some(KlGap::Untold(..) | KlGap::Unusable(_, Unusable::OnlyThePick)) => true,
            Some(KlGap::OtherTokens(_) | KlGap::Unusable(..)) | None => false,
            Some(_) => self.kl.is_none(),
        };
        let has_few = self.looks.last().unwrap_or(&self.walked) < &FEWEST_PROMPTS;
        match (evidence, self.gap.clone()) {
            (Evidence::Settled(Verdict::Inconclusive, _), Some(gap))
                if is_lacking && self.faults == [None, None] =>
            {
                Evidence::Skipped(Unchecked::Kl(gap))
            }
            (Evidence::Tested(test), _) if has_few => {
                Evidence::Optional(test, Unchecked::TooFewForKl)
            }
            (evidence, _) => evidence,
        }
    }

    fn against(&self, asked: KlLimit, terms: Terms) -> Evidence {
        let whole = self.kl.as_ref().and_then(|kl| estimate(&kl.by_prompt));
        match (&self.faults, self.kl.as_ref().zip(whole)) {
            ([_, Some(fault)], _) => {
                Evidence::Settled(Verdict::Fail, Cause::CandidateFault(fault.clone()))
            }
            ([Some(fault), None], _) => undecided(Cause::BaselineFault(fault.clone())),
            (_, None) => undecided(Cause::KlNotMeasured(
                self.gap.clone().unwrap_or(KlGap::TooFewTokens(0)),
            )),
            (_, Some((kl, whole))) if asked == KlLimit::Auto => self.by_its_parts(kl, whole, terms),
            (_, Some((kl, whole))) => self.against_limit(kl, whole, asked, terms),
        }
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
        let test = self.at_each_look(kl, terms, |prompts, looks| {
            at_the_end(estimate(prompts).unwrap_or(whole), limit, looks)
        });
        let is_too_noisy = asked == KlLimit::Floor && limit > LARGEST_BIAS_MISSED;
        let doubt = is_too_noisy.then_some(Qualifier::BaselineTooNoisy);
        self.with_outliers_and_gaps(kl, test, KlLimit::OUTLIER * limit, asked, doubt)
    }

    fn by_its_parts(&self, kl: &Kl, whole: SkewedMean, terms: Terms) -> Evidence {
        let far_over = outlier_among(&mut Vec::from_iter(
            kl.by_prompt.iter().map(|own| own.alone),
        ));
        let Some(all) = kl.twins else {
            return self.without_twins(kl, whole, far_over);
        };
        let fewest = if kl.cache_missed {
            FEWEST_WITHOUT_CACHE
        } else {
            FEWEST_PROMPTS
        };
        let test = self.at_each_look(kl, terms, |prompts, looks| {
            of_parts(summary_of_twins(prompts).unwrap_or(all), fewest, looks)
        });
        let doubt = all.doubt(SIGNIFICANCE / terms.tests as f64);
        self.with_outliers_and_gaps(kl, test, far_over, KlLimit::Auto, doubt)
    }

    /// `test_of` is given the prompts so far, and how many looks share the level. A failure at any look
    /// stands. Otherwise a pass at any does.
    fn at_each_look(
        &self,
        kl: &Kl,
        terms: Terms,
        test_of: impl Fn(&[PromptKl], f64) -> Test,
    ) -> Test {
        if self.looks.is_empty() || self.looks == [self.walked] {
            return test_of(&kl.by_prompt, 1.0);
        }
        let looks = self.looks.len() as f64;
        let mut result = Test {
            p: 1.0,
            rules_out_limit: false,
            ..test_of(&kl.by_prompt, looks)
        };
        for count in self.looks.iter().filter(|count| **count <= self.walked) {
            let so_far = &kl.by_prompt[..kl.by_prompt.len().min(*count as usize)];
            let test = test_of(so_far, looks);
            if test.p <= SIGNIFICANCE / terms.tests as f64 {
                return test;
            }
            let is_all = so_far.len() == kl.by_prompt.len();
            result.rules_out_limit |= test.rules_out_limit && (is_all || !result.over_limit);
        }
        result
    }

    /// Then only a KL that is small on any model can pass, and only an outlier can fail.
    fn without_twins(&self, kl: &Kl, whole: SkewedMean, far_over: f64) -> Evidence {
        let test = Test {
            p: 1.0,
            over_limit: false,
            ..at_the_end(whole, KlLimit::USUAL_ROUNDING, 1.0)
        };
        let doubt = (!test.rules_out_limit).then_some(Qualifier::NoTwins);
        self.with_outliers_and_gaps(kl, test, far_over, KlLimit::Auto, doubt)
    }

    /// A prompt that is over `far_over` twice fails by itself. A `doubt` only prevents a pass.
    fn with_outliers_and_gaps(
        &self,
        kl: &Kl,
        test: Test,
        far_over: f64,
        rule: KlLimit,
        doubt: Option<Qualifier>,
    ) -> Evidence {
        let limit = test.limit;
        let outlier = |counts: &dyn Fn(&PromptKl) -> bool| {
            let mut prompts = kl.by_prompt.iter();
            let own = prompts.find(|own| own.alone > far_over && counts(own))?;
            Some(Qualifier::Outlier(
                own.sample.clone(),
                own.alone,
                own.resent,
            ))
        };
        // Rounding that flips a mixture's route does so again when resent, but not after a twin.
        let may_be_rounding = |own: &PromptKl| {
            rule == KlLimit::Auto
                && own.of_twin.is_some_and(|kl| kl <= far_over)
                && own.alone <= KlLimit::OUTLIER * far_over
        };
        if let Some(qualifier) =
            outlier(&|own| own.resent > Some(far_over) && !may_be_rounding(own))
        {
            return Evidence::Settled(Verdict::Fail, Cause::Measured(limit, Some(qualifier)));
        }
        let doubt = match &self.gap {
            _ if test.over_limit && !test.rules_out_limit => None,
            Some(gap) => Some(Qualifier::Gap(gap.clone())),
            None => doubt.or_else(|| outlier(&|own| own.resent.is_none_or(|kl| kl > far_over))),
        };
        match doubt {
            Some(doubt) => doubted(limit, doubt),
            None => Evidence::Tested(test),
        }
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

fn of_parts(summary: TwinSummary, fewest: u64, looks: f64) -> Test {
    let passes =
        move |own: TwinSummary| own.prompts >= fewest && own.is_rounding(SIGNIFICANCE / looks);
    let over_limit = summary.is_over_a_limit();
    let needed = move |alpha: f64| {
        least_enough(summary.prompts, |count| {
            let later = summary.with_count(count);
            later.suspect().1 * looks <= alpha || passes(later)
        })
    };
    Test {
        limit: summary.bias_limit(),
        p: (summary.suspect().1 * looks).min(1.0),
        over_limit,
        rules_out_limit: passes(summary),
        needed: Box::new(needed),
    }
}
