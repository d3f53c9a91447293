//! What `--max-diverged` makes of one comparison, and what calls and tokenizers can hold against a
//! pass.

use super::classes::Class;
use super::comparison::ParityComparison;
use super::replies::Replies;
use crate::analysis::compare::evidence::{Evidence, Terms, doubted, undecided};
use crate::analysis::reasons::{Cause, Qualifier, Unchecked, Verdict};

impl ParityComparison {
    /// `has_kl` says that KL was measured, and so that the servers give logprobs.
    pub fn checks(&self, terms: Terms, has_kl: bool) -> Vec<Evidence> {
        let mut found = Vec::new();
        match (&self.replies, terms.limits.max_diverged) {
            (Some(replies), _) => found.extend(self.replies_checks(replies, terms, has_kl)),
            (None, None) if self.basis.is_forced => {
                found.push(Evidence::Skipped(Unchecked::ForcedText))
            }
            (None, None) => found.push(Evidence::Skipped(Unchecked::Divergence)),
            (None, Some(_)) => {}
        }
        found.extend(
            terms
                .limits
                .max_diverged
                .map(|limit| self.divergence_check(limit, terms)),
        );
        found.extend(self.calls_check(terms));
        found
    }

    fn replies_checks(&self, replies: &Replies, terms: Terms, has_kl: bool) -> Vec<Evidence> {
        // `--max-diverged` has its own say on replies that nothing explains.
        let (is_counted, has_labels) = (
            terms.limits.max_diverged.is_some(),
            !self.basis.calls.label_free,
        );
        let (compared, departures) = (replies.compared, replies.departures.clone());
        let doubt = match &self.basis.other_ids {
            _ if replies.show_a_fault() => {
                return vec![Evidence::Settled(
                    Verdict::Fail,
                    Cause::Departures(departures),
                )];
            }
            Some(ids) if !is_counted => Some(Cause::OtherIds(ids.clone())),
            _ if !replies.other_counts.is_empty() && !is_counted => {
                Some(Cause::OtherCounts(replies.other_counts.clone()))
            }
            _ if !departures.is_empty() => Some(Cause::Departures(departures)),
            _ if compared > 0 && 2 * replies.without_answer >= compared => {
                Some(Cause::NoAnswers(replies.without_answer, compared))
            }
            _ if !replies.untraced.is_empty() && !has_labels && !has_kl && !is_counted => {
                Some(Cause::RepliesUnexplained(replies.untraced.clone()))
            }
            _ => None,
        };
        if let Some(cause) = doubt {
            return vec![undecided(cause)];
        }
        let mut found = Vec::new();
        if compared > 0 && !is_counted && (has_kl || !has_labels) {
            found.push(Evidence::Settled(
                Verdict::Pass,
                Cause::RepliesAgree(compared, replies.ties),
            ));
        }
        if !replies.untraced.is_empty() && !is_counted {
            found.push(Evidence::Skipped(Unchecked::UntracedReplies));
        }
        found
    }

    fn divergence_check(&self, limit: u64, terms: Terms) -> Evidence {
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
