//! How far apart two replies' next-token distributions are.

use crate::model::{Listed, Token, TokenLogprobs, Walk, WalkedToken};
use crate::tokens::kl;

/// The largest KL at any token that both reached by the same text, if both list candidates there.
pub fn largest_kl(reference: &[TokenLogprobs], other: &[TokenLogprobs]) -> Option<f64> {
    let compared = kl::compare(&as_walk(reference), &as_walk(other));
    compared
        .tokens
        .iter()
        .map(|token| token.kl)
        .reduce(f64::max)
}

fn as_walk(tokens: &[TokenLogprobs]) -> Walk {
    let mut walk = Walk::default();
    for token in tokens {
        let mut top = Vec::from_iter(
            token
                .top
                .iter()
                .map(|own| Listed::from((own.id, own.text.clone(), own.logprob.min(0.0) as f32))),
        );
        top.sort_by(|a, b| b.logprob.total_cmp(&a.logprob));
        walk.tokens.push(WalkedToken {
            token: Token {
                id: token.chosen.id,
                text: token.chosen.text.clone(),
            },
            top,
            ..WalkedToken::default()
        });
    }
    walk
}
