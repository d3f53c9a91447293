//! KL between two lists of likeliest tokens.

/// Servers compute in float32, which cannot tell smaller masses from 0.
const LEAST_MASS: f64 = 1e-7;

/// The probabilities that two sides gave their listed tokens, once those have been matched.
#[derive(Default)]
pub struct Overlap {
    /// The reference's and the candidate's, for each token that both list.
    pub shared: Vec<(f64, f64)>,
    pub only_reference: Vec<f64>,
    pub only_candidate: Vec<f64>,
    /// The candidate's, for tokens that cannot be told apart, and so may be any of the reference's.
    pub unnamed_candidate: Vec<f64>,
    /// How far what is left of the whole may be off, for the rounding of what is listed.
    pub slack: f64,
}

impl Overlap {
    /// Moves the candidate's probabilities towards the reference's by up to this many nats, so that
    /// the rounding of their digits counts for nothing.
    pub fn nearest_within(mut self, nats: f64) -> Overlap {
        for (reference, candidate) in &mut self.shared {
            *candidate = reference
                .max(*candidate * (-nats).exp())
                .min(*candidate * nats.exp());
        }
        for candidate in &mut self.only_candidate {
            *candidate *= (-nats).exp();
        }
        self.slack = 2.0 * nats;
        self
    }

    /// A lower bound on KL(reference ‖ candidate), in nats: the KL over groups of tokens.
    pub fn kl(&self) -> f64 {
        let mut groups = self.shared.clone();
        let mut rest = (1.0, 1.0);
        for (reference, candidate) in &self.shared {
            rest = (rest.0 - reference, rest.1 - candidate);
        }
        rest.1 = f64::clamp(rest.0, rest.1 - self.slack, rest.1 + self.slack);
        // Without this group, two sides with no token in common would score 0.
        let unmatched: f64 = self.only_reference.iter().sum();
        let at_most = self.most_for_unmatched(rest.1);
        if unmatched > 0.0 && at_most * rest.0.max(unmatched) < unmatched * rest.1 {
            groups.push((unmatched, at_most));
            rest = (rest.0 - unmatched, rest.1 - at_most);
        }
        groups.push(rest);
        kl_over(&groups)
    }

    /// The most that the candidate can have given to the tokens that only the reference lists.
    fn most_for_unmatched(&self, unshared: f64) -> f64 {
        let unnamed: f64 = self.unnamed_candidate.iter().sum();
        let unlisted = unshared - self.only_candidate.iter().sum::<f64>() - unnamed;
        let mut smallest = 1.0_f64;
        for (_, candidate) in &self.shared {
            smallest = smallest.min(*candidate);
        }
        for candidate in self.only_candidate.iter().chain(&self.unnamed_candidate) {
            smallest = smallest.min(*candidate);
        }
        unlisted
            .min(self.only_reference.len() as f64 * smallest)
            .max(0.0)
            + unnamed
    }
}

/// Rounded logprobs do not add up to 1, which would count as a difference unless it is divided out.
fn kl_over(groups: &[(f64, f64)]) -> f64 {
    let (mut sum, mut totals) = (0.0, (0.0, 0.0));
    for (reference, candidate) in groups {
        let (p, q) = (reference.max(LEAST_MASS), candidate.max(LEAST_MASS));
        sum += p * (p / q).ln();
        totals = (totals.0 + p, totals.1 + q);
    }
    (sum / totals.0 + (totals.1 / totals.0).ln()).max(0.0)
}
