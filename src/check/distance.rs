//! How far apart two replies' next-token distributions are.

use crate::model::{Listed, Token, TokenLogprobs, Trace, TracedToken};
use crate::traces;

/// The largest KL at any token that both reached by the same text, if both list candidates there.
pub fn largest_kl(reference: &[TokenLogprobs], other: &[TokenLogprobs]) -> Option<f64> {
    let compared = traces::compare(&as_trace(reference), &as_trace(other));
    compared
        .tokens
        .iter()
        .map(|token| token.kl)
        .reduce(f64::max)
}

fn as_trace(tokens: &[TokenLogprobs]) -> Trace {
    let mut trace = Trace::default();
    for token in tokens {
        let mut top = Vec::from_iter(
            token
                .top
                .iter()
                .map(|own| Listed::from((own.id, own.text.clone(), own.logprob.min(0.0) as f32))),
        );
        top.sort_by(|a, b| b.logprob.total_cmp(&a.logprob));
        trace.tokens.push(TracedToken {
            token: Token {
                id: token.chosen.id,
                text: token.chosen.text.clone(),
            },
            top,
            ..TracedToken::default()
        });
    }
    trace
}
