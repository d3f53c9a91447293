//! Splits the KL between two servers into bias and noise. `docs/statistics.md` has the method.

use std::collections::BTreeMap;

use super::kl;
use crate::model::TokenLogprobs;

/// A twin's own effect cancels from the bias only to second order. Beyond these nats, what is left
/// of it would drown the bias.
const NEAR_TWIN: f64 = 0.03;

/// Means over one reply's tokens, in nats. Each is an estimate that can be negative, so none may be
/// clipped before it is averaged.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parts {
    /// What the two servers compute otherwise.
    pub bias: f64,
    /// The baseline's rounding, and the candidate's.
    pub noise: [f64; 2],
}

impl Parts {
    pub fn both_noises(&self) -> f64 {
        self.noise[0] + self.noise[1]
    }

    pub fn kl(&self) -> f64 {
        self.bias + self.both_noises()
    }
}

/// Each side has its walk after the prompt, and its walk after the twin. Only the tokens that all
/// four reached by the same text count.
pub fn split(baseline: [&[TokenLogprobs]; 2], candidate: [&[TokenLogprobs]; 2]) -> Option<Parts> {
    let ([a, a_twin], [b, b_twin]) = (baseline, candidate);
    let pairs = [
        (a, b),
        (a_twin, b_twin),
        (a, b_twin),
        (a_twin, b),
        (a, a_twin),
        (a_twin, a),
        (b, b_twin),
        (b_twin, b),
        (b, a_twin),
        (b_twin, a),
    ];
    let mut by_position: BTreeMap<usize, Vec<f64>> = BTreeMap::new();
    for (first, second) in pairs {
        for token in kl::compare(first, second).tokens {
            by_position
                .entry(token.position)
                .or_default()
                .push(token.kl);
        }
    }

    let (mut kl, mut bias, mut lead, mut tokens) = (0.0, 0.0, 0.0, 0.0);
    for kls in by_position.values() {
        // A name's `t` marks the twin.
        let [a_b, at_bt, a_bt, at_b, a_at, at_a, b_bt, bt_b, b_at, bt_a] = kls[..] else {
            continue;
        };
        kl += (a_b + at_bt) / 2.0;
        let forwards = (a_bt + at_b - a_at - bt_b) / 2.0;
        let backwards = (b_at + bt_a - b_bt - at_a) / 2.0;
        // In the mean of both directions, the twin's effect cancels exactly.
        bias += if a_at > NEAR_TWIN {
            (forwards + backwards) / 2.0
        } else {
            forwards
        };
        lead += (b_bt + bt_b - a_at - at_a) / 4.0;
        tokens += 1.0;
    }
    (tokens > 0.0).then(|| Parts {
        bias: bias / tokens,
        noise: [kl - bias - lead, kl - bias + lead].map(|twice| twice / 2.0 / tokens),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Token;

    fn one_token(first: f64) -> Vec<TokenLogprobs> {
        let listed = |(text, probability): (&str, f64)| Token {
            text: text.into(),
            id: None,
            logprob: probability.ln(),
        };
        let top = [("a", first), ("b", 1.0 - first)].map(listed).to_vec();
        vec![TokenLogprobs {
            chosen: top[0].clone(),
            top,
            ..TokenLogprobs::default()
        }]
    }

    #[test]
    fn the_worked_values_hold() {
        for (probabilities, expected) in [
            ([0.7, 0.6, 0.8, 0.72], [0.03072, 0.03284, 0.00005, -0.00216]),
            ([0.7, 0.7, 0.8, 0.7], [0.01408, 0.0, 0.00030, 0.01378]),
        ] {
            let [a, a_twin, b, b_twin] = probabilities.map(one_token);
            let parts = split([&a, &a_twin], [&b, &b_twin]).unwrap();
            let found = [parts.kl(), parts.bias, parts.noise[0], parts.noise[1]];
            for (found, expected) in found.into_iter().zip(expected) {
                assert!((found - expected).abs() < 1e-5, "{found} for {expected}");
            }
        }
    }

    #[test]
    fn a_twin_that_moves_a_token_far_adds_no_bias() {
        // The servers differ after only one of the two prompts, so none of that is bias.
        for probabilities in [[0.7, 0.99, 0.7, 0.988], [0.7, 0.99, 0.73, 0.99]] {
            let [a, a_twin, b, b_twin] = probabilities.map(one_token);
            let parts = split([&a, &a_twin], [&b, &b_twin]).unwrap();
            assert!(parts.bias.abs() < 1e-9, "{parts:?}");
        }
    }

    #[test]
    fn a_fault_is_all_bias_also_where_the_twin_moves_a_token_far() {
        // The candidate adds 0.5 to the first token's logit.
        let [a, a_twin, b, b_twin] = [0.5, 0.2, 0.62246, 0.29188].map(one_token);
        let parts = split([&a, &a_twin], [&b, &b_twin]).unwrap();
        assert!((parts.bias / parts.kl() - 1.0).abs() < 0.05, "{parts:?}");
    }
}
