//! Whether rounding can explain that two greedy replies chose different tokens.

use crate::model::{Limits, Token, TokenLogprobs};

/// Rounding in bfloat16, or in an 8-bit cache, can flip two tokens that are this near, in nats.
pub const NEAR_TIE: f64 = Limits::DEFAULT_TOLERANCE;

#[derive(Clone, Debug)]
pub struct TokenDifference {
    pub shift: f64,
    /// False when a token was missing from the other's candidates, so that `shift` is only a lower
    /// bound.
    pub exact: bool,
    /// The largest difference between the two sides' logprobs before this token.
    pub largest_before: Option<f64>,
    /// `None` for a side that ended here, on an engine that lists no end-of-sequence token.
    pub choices: [Option<TokenLogprobs>; 2],
}

pub fn is_end(candidate: &Token) -> bool {
    candidate.text.is_empty() || looks_special(&candidate.text)
}

pub fn looks_special(text: &str) -> bool {
    text.starts_with('<') && text.ends_with('>') && text.len() > 3
}

pub fn judge(
    tokens: [Option<&TokenLogprobs>; 2],
    largest_before: Option<f64>,
) -> Option<TokenDifference> {
    let margins = [0, 1].map(|side| {
        tokens[side].and_then(|own| margin(own, tokens[1 - side].map(|other| &other.chosen)))
    });
    margins
        .iter()
        .any(Option::is_some)
        .then(|| TokenDifference {
            shift: margins.iter().flatten().map(|(margin, _)| margin).sum(),
            exact: margins
                .iter()
                .all(|margin| margin.is_some_and(|(_, exact)| exact)),
            largest_before,
            choices: tokens.map(Option::<&TokenLogprobs>::cloned),
        })
}

/// How far one side preferred its own token to the other's, and whether that is exact rather than a
/// lower bound.
fn margin(own: &TokenLogprobs, other: Option<&Token>) -> Option<(f64, bool)> {
    let rivals = || {
        own.top
            .iter()
            .filter(|rival| rival.text != own.chosen.text && rival.is_possible())
    };
    let is_other = |rival: &&Token| match other {
        Some(other) if rival.id.is_some() && other.id.is_some() => rival.id == other.id,
        // Engines differ in whether they spell out the end-of-sequence token.
        Some(other) => {
            rival.text == other.text
                || (is_end(rival)
                    && is_end(other)
                    && (rival.text.is_empty() || other.text.is_empty()))
        }
        None => is_end(rival),
    };
    match rivals().find(is_other) {
        Some(rival) => Some(((own.chosen.logprob - rival.logprob).abs(), true)),
        None => rivals()
            .map(|rival| rival.logprob)
            .reduce(f64::min)
            .map(|least| ((own.chosen.logprob - least).max(0.0), false)),
    }
}

/// Engines spell spaces and wide characters in tokens each in its own way, but agree on these.
pub fn skeleton(text: &str) -> String {
    text.chars().filter(char::is_ascii_graphic).collect()
}

pub fn spelled(tokens: &[TokenLogprobs]) -> String {
    skeleton(&String::from_iter(
        tokens.iter().map(|token| token.chosen.text.as_str()),
    ))
}

/// The likeliest tokens first.
pub fn ranked(token: &TokenLogprobs) -> Vec<(&str, f64)> {
    let mut top = Vec::from_iter(token.top.iter().map(|own| (own.text.as_str(), own.logprob)));
    top.sort_by(|a, b| b.1.total_cmp(&a.1));
    top
}

/// Whether, at a token that reaches the end of `shared`, the two `texts` go on with two different
/// candidates that are both nearly the likeliest.
pub fn has_tie_for(tokens: &[TokenLogprobs], shared: &str, texts: [&str; 2]) -> bool {
    let (shared, texts) = (skeleton(shared), texts.map(skeleton));
    let mut start = 0;
    for token in tokens {
        let end = start + skeleton(&token.chosen.text).len();
        if (start..=end).contains(&shared.len()) {
            let mut near = ranked(token);
            let best = near.first().map_or(0.0, |(_, logprob)| *logprob);
            near.retain(|(_, logprob)| best - logprob < NEAR_TIE);
            let [ours, theirs] = texts.each_ref().map(|text| {
                let rest = &text[start..];
                let is_followed = |token: &str| {
                    rest.starts_with(&skeleton(token))
                        || (rest.is_empty() && token.starts_with('<'))
                };
                Vec::from_iter((0..near.len()).filter(|place| is_followed(near[*place].0)))
            });
            if ours
                .iter()
                .any(|own| theirs.iter().any(|other| own != other))
            {
                return true;
            }
        }
        start = end;
    }
    false
}
