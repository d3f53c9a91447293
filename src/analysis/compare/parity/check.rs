//! What `--max-diverged` makes of one comparison, and what calls and tokenizers can hold against a
//! pass.

use super::classes::Class;
use super::comparison::ParityComparison;
use crate::analysis::compare::evidence::{Evidence, Terms, doubted, undecided};
use crate::analysis::reasons::{Cause, Qualifier, Unchecked, Verdict};

impl ParityComparison {
    pub fn checks(&self, terms: Terms) -> Vec<Evidence> {
        let mut found = Vec::new();
        if let Some(ids) = &self.basis.untried_tokenizer {
            found.push(undecided(Cause::UntriedTokenizer(ids.clone())));
        }
        found.push(self.divergence_check(terms));
        found.extend(self.calls_check(terms));
        found
    }

    fn divergence_check(&self, terms: Terms) -> Evidence {
        let Some(limit) = terms.limits.max_diverged else {
            return Evidence::Skipped(Unchecked::Divergence);
        };
        let (basis, limit) = (&self.basis, limit as f64);
        let (faulty, unexplained) = (
            basis.faulty().len() as f64,
            basis.unexplained().len() as f64,
        );
        match &basis.obstacle {
            _ if basis.is_forced => Evidence::Skipped(Unchecked::ForcedText),
            _ if faulty > limit => Evidence::Settled(Verdict::Fail, Cause::Measured(limit, None)),
            Some(cause) => undecided(cause.clone()),
            None if terms.has_stopped() => doubted(limit, Qualifier::StoppedUndecided),
            None if self.parity.unwrap_or_default().pairs() == 0 => {
                undecided(Cause::NothingAnswered)
            }
            None if faulty + unexplained > limit => doubted(limit, Qualifier::Unexplained),
            None => Evidence::Settled(Verdict::Pass, Cause::Measured(limit, None)),
        }
    }

    /// Neither KL nor the validity of a call shows that it is another call.
    fn calls_check(&self, terms: Terms) -> Option<Evidence> {
        let calls = &self.basis.calls;
        let if_any = |samples: &[String], cause: fn(Vec<String>) -> Cause| {
            (!samples.is_empty()).then(|| undecided(cause(samples.to_vec())))
        };
        if calls.label_free && terms.has_stopped() {
            return Some(undecided(Cause::StoppedBeforeLastCall));
        }
        if calls.are_scored && terms.limits.checks_score() {
            return if_any(&calls.invalid_but_right, Cause::InvalidButRight);
        }
        if self.parity.is_none() {
            return calls
                .label_free
                .then_some(Evidence::Skipped(Unchecked::SampledMessages));
        }
        let counts_faults = terms.limits.max_diverged.is_some();
        let unjudged = self.basis.samples_where(|pair| {
            let matters = pair.calls_differ || pair.class == Class::Parser;
            matters && (pair.may_diverge || (pair.class.is_fault() && !counts_faults))
        });
        let unjudged: Vec<String> = unjudged.into_iter().map(String::from).collect();
        if_any(&unjudged, Cause::CallsDiffer)
            .or(if_any(&calls.other_in_repeats, Cause::RepeatsCallOtherwise))
    }
}
