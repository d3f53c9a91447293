//! Tells a fault from rounding, where two greedy replies that should be alike are not.

use super::ask::{Answer, Ask, Stop, if_possible, skip};
use super::subject::Subject;
use crate::model::Input;
use crate::tokens::{has_tie_for, skeleton, spelled};

/// A reply that repeats this often is taken to be far from ties.
const TRIES_WITHOUT_LOGPROBS: usize = 5;

/// Whether `other` leaves `reference`, the answer to `ask`, for a token that was nearly as likely.
pub fn parts_at_a_tie(
    subject: &Subject,
    ask: &Ask,
    reference: &Answer,
    other: &str,
) -> Result<bool, Stop> {
    let said = reference.said();
    let pairs = said.chars().zip(other.chars());
    let shared = String::from_iter(pairs.map_while(|(a, b)| (a == b).then_some(a)));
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
    let rests = [&said[shared.len()..], &other[shared.len()..]];
    Ok(has_tie_for(&subject.ask(&step)?.logprobs, "", rests))
}
