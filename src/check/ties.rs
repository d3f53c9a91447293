//! Tells a fault from rounding, where two greedy replies that should be alike are not.

use super::ask::{Answer, Ask, Stop, if_possible, skip};
use super::subject::Subject;
use crate::model::{Input, TokenLogprobs};

/// Rounding in bfloat16, or in an 8-bit cache, can flip two tokens that are this near, in nats.
pub const NEAR_TIE: f64 = 0.5;

/// A reply that repeats this often is taken to be far from ties.
const TRIES_WITHOUT_LOGPROBS: usize = 5;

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

/// Whether `other` leaves `reference`, the answer to `ask`, for a token that was nearly as likely.
pub fn parts_at_a_tie(
    subject: &Subject,
    ask: &Ask,
    reference: &Answer,
    other: &str,
) -> Result<bool, Stop> {
    let said = reference.said();
    let shared = said
        .chars()
        .zip(other.chars())
        .take_while(|(a, b)| a == b)
        .map(|(c, _)| c)
        .collect::<String>();
    let plain = ask.streamed(false);
    let again = match if_possible(subject.ask(&plain.with_logprobs()))? {
        Some(again) => again,
        None => subject.ask(&plain)?,
    };
    let is_covered = spelled(&again.logprobs).contains(&skeleton(&shared))
        && again.logprobs.iter().all(|token| !token.top.is_empty());
    if is_covered && !again.logprobs.is_empty() && again.said().starts_with(&shared) {
        return Ok(has_tie_for(&again.logprobs, &shared, [&said, other]));
    }
    if again.said() != said {
        subject.greedy_varies.set(true);
    }
    if again.logprobs.is_empty() {
        for _ in 0..TRIES_WITHOUT_LOGPROBS {
            if !subject.greedy_varies.get() && subject.ask(&plain)?.said() != said {
                subject.greedy_varies.set(true);
            }
        }
    }
    if subject.greedy_varies.get() {
        return skip(
            "the server's greedy replies vary, and no logprobs tell whether that is rounding",
        );
    }

    // Under speculation some engines list candidates only for a request's first token.
    let (Input::Text(prompt), false) = (&ask.prompt.input, again.logprobs.is_empty()) else {
        return Ok(false);
    };
    let mut step = plain.limited_to(1).with_logprobs();
    step.prompt.input = Input::Text(format!("{prompt}{}", shared.trim_end_matches(' ')));
    Ok(has_tie_for(
        &subject.ask(&step)?.logprobs,
        "",
        [&said[shared.len()..], &other[shared.len()..]],
    ))
}

/// Whether, at a token that reaches the end of `shared`, the two `texts` go on with two different
/// candidates that are both nearly the likeliest.
fn has_tie_for(tokens: &[TokenLogprobs], shared: &str, texts: [&str; 2]) -> bool {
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
