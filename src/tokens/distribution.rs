//! Whether what a server lists at each token is a distribution, and how exactly it is written.

use std::collections::HashSet;

use crate::model::TokenLogprobs;

/// Logprobs that are rounded to one decimal add up to less than this.
const MOST_MASS: f64 = 1.1;
/// At some token of a reply, any trained model gives its likeliest candidates more than this.
const LEAST_MASS: f64 = 0.02;
/// This many different logprobs are not all round numbers by chance.
const ENOUGH_VALUES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unusable {
    /// They are raw logits, perhaps.
    NoProbabilities,
    /// The pick has it all, as when greedy sampling is applied first.
    OnlyThePick,
}

fn mass(token: &TokenLogprobs) -> f64 {
    token.top.iter().map(|listed| listed.logprob.exp()).sum()
}

/// Tokens without candidates are left out.
pub fn unusable(tokens: &[TokenLogprobs]) -> Option<Unusable> {
    let told = || tokens.iter().filter(|token| !token.top.is_empty());
    let most = told().map(mass).reduce(f64::max)?;
    if !(LEAST_MASS..=MOST_MASS).contains(&most) {
        return Some(Unusable::NoProbabilities);
    }
    let has_one = |token: &TokenLogprobs| {
        token
            .top
            .iter()
            .filter(|listed| listed.is_possible())
            .count()
            < 2
    };
    told().all(has_one).then_some(Unusable::OnlyThePick)
}

/// How many nats each logprob may be off, for being written with few digits.
pub fn rounding_of(tokens: &[TokenLogprobs]) -> f64 {
    let excess = tokens.iter().map(mass).fold(1.0, f64::max) - 1.0;
    let logprobs = || {
        tokens
            .iter()
            .flat_map(|token| &token.top)
            .map(|listed| listed.logprob)
    };
    // Float32 alone stays under this.
    let excess = if excess > 1e-4 {
        excess.min(MOST_MASS - 1.0)
    } else {
        0.0
    };
    for step in [0.1, 0.01, 0.001] {
        if logprobs().all(|own| ((own / step).round() * step - own).abs() < 1e-5) {
            let values: HashSet<u64> = logprobs().map(f64::to_bits).collect();
            if excess > 0.0 || values.len() >= ENOUGH_VALUES {
                return step / 2.0 + 1e-5;
            }
        }
    }
    2.0 * excess
}
