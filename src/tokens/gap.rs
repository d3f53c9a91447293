//! How far apart two servers' listed logprobs are, as the mean of their squared differences.
//!
//! KL is all but 0 wherever a model is sure of its next token. This gap is not, so a few tokens
//! measure it well, and texts of different kinds and lengths can be compared by it.

use super::kl::{overlaps, shortfall};
use super::overlap::Overlap;
use crate::model::{Limits, TokenLogprobs};
use crate::stats::mean;

/// Stands for a token at which a logprob is not a number.
pub const NOT_A_NUMBER: f64 = 25.0;
/// A token that is less likely than this has been ruled out, and is no measurement.
const LEAST_PROBABILITY: f64 = 1e-12;

/// The position and the gap of each token that both sides reached by the same text.
pub fn by_token(reference: &[TokenLogprobs], candidate: &[TokenLogprobs]) -> Vec<(usize, f64)> {
    let mut gaps = Vec::new();
    for (position, overlap) in overlaps(reference, candidate) {
        gaps.extend(of_lists(&overlap).map(|gap| (position, gap)));
    }
    // A wrong pick counts wherever it is, since the texts may have parted before it.
    gaps.extend(
        wrong_picks(reference)
            .chain(wrong_picks(candidate))
            .map(|(position, nats)| (position, nats * nats)),
    );
    let broken = |tokens: &[TokenLogprobs]| tokens.iter().position(TokenLogprobs::is_not_a_number);
    if let Some(position) = broken(candidate).or(broken(reference)) {
        gaps.retain(|(own, _)| *own < position);
        gaps.push((position, NOT_A_NUMBER));
    }
    gaps
}

/// The positions at which greedy decoding passed over the likeliest token, and by how many nats.
pub fn wrong_picks(tokens: &[TokenLogprobs]) -> impl Iterator<Item = (usize, f64)> {
    tokens
        .iter()
        .map(shortfall)
        .enumerate()
        .filter(|(_, nats)| *nats > Limits::DEFAULT_TOLERANCE)
}

pub fn between(reference: &[TokenLogprobs], candidate: &[TokenLogprobs]) -> Option<f64> {
    mean(&Vec::from_iter(
        by_token(reference, candidate)
            .into_iter()
            .map(|(_, gap)| gap),
    ))
}

fn nats(probability: f64) -> f64 {
    probability.max(LEAST_PROBABILITY).ln()
}

/// A token that one side does not list is at most as likely there as the last that it does.
fn of_lists(overlap: &Overlap) -> Option<f64> {
    let (ours, theirs): (Vec<f64>, Vec<f64>) = overlap.shared.iter().copied().unzip();
    let least = |lists: [&[f64]; 2]| nats(lists.concat().into_iter().fold(1.0, f64::min));
    let our_least = least([&ours, &overlap.only_reference]);
    let their_least = least([&theirs, &overlap.only_candidate]);
    let mut squares = Vec::new();
    for (own, other) in &overlap.shared {
        squares.push((nats(*own) - nats(*other)).powi(2));
    }
    for (alone, bound) in [
        (&overlap.only_reference, their_least),
        (&overlap.only_candidate, our_least),
    ] {
        squares.extend(
            alone
                .iter()
                .map(|own| (nats(*own) - bound).max(0.0).powi(2)),
        );
    }
    mean(&squares)
}

/// A line through the candidate's logprobs against the reference's, each less its token's mean.
#[derive(Default)]
pub struct LogitFit {
    reference_squares: f64,
    candidate_squares: f64,
    products: f64,
}

impl LogitFit {
    pub fn add(&mut self, reference: &[TokenLogprobs], candidate: &[TokenLogprobs]) {
        for (_, overlap) in overlaps(reference, candidate) {
            let listed = overlap
                .shared
                .iter()
                .filter(|(a, b)| a.min(*b) > LEAST_PROBABILITY);
            let (ours, theirs): (Vec<f64>, Vec<f64>) =
                listed.map(|(a, b)| (a.ln(), b.ln())).unzip();
            let Some((our_mean, their_mean)) = mean(&ours).zip(mean(&theirs)) else {
                continue;
            };
            for (own, other) in ours.iter().zip(&theirs) {
                self.reference_squares += (own - our_mean).powi(2);
                self.candidate_squares += (other - their_mean).powi(2);
                self.products += (own - our_mean) * (other - their_mean);
            }
        }
    }

    /// The factor on the logits, and the share of the two sides' difference that it explains.
    pub fn factor(&self) -> Option<(f64, f64)> {
        let difference = self.reference_squares + self.candidate_squares - 2.0 * self.products;
        if difference <= 0.0 || self.reference_squares == 0.0 {
            return None;
        }
        let factor = self.products / self.reference_squares;
        Some((
            factor,
            (factor - 1.0).powi(2) * self.reference_squares / difference,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Token;

    fn listing(logprobs: &[(u32, f64)]) -> Vec<TokenLogprobs> {
        let top = Vec::from_iter(logprobs.iter().map(|&(id, logprob)| Token {
            id: Some(id),
            logprob,
            ..Token::default()
        }));
        vec![TokenLogprobs {
            chosen: top[0].clone(),
            top,
            ..TokenLogprobs::default()
        }]
    }

    #[test]
    fn a_token_that_one_side_lacks_counts_by_its_bound() {
        let reference = listing(&[(1, -0.5), (2, -2.0)]);
        let candidate = listing(&[(1, -0.7), (3, -3.0)]);
        // Token 1 is 0.2 apart, token 2 at least 1, and token 3 perhaps not at all.
        assert!((between(&reference, &candidate).unwrap() - 1.04 / 3.0).abs() < 1e-9);
    }

    #[test]
    fn a_factor_on_the_logits_is_found_whatever_the_offset() {
        let mut fit = LogitFit::default();
        fit.add(
            &listing(&[(1, -1.0), (2, -2.0), (3, -4.0)]),
            &listing(&[(1, -0.9), (2, -2.0), (3, -4.2)]),
        );
        let (factor, share) = fit.factor().unwrap();
        assert!((factor - 1.1).abs() < 1e-9 && (share - 1.0).abs() < 1e-9);
    }
}
