//! The sampling rules on penalties, each of which must unseat a repeated token that won narrowly.

use serde_json::json;

use crate::check::ask::{Answer, Ask, Stop, quoted, skip};
use crate::check::rule::Tried;
use crate::check::subject::Subject;
use crate::check::ties::parts_at_a_tie;
use crate::tokens::ties::{NEAR_TIE, ranked, skeleton, spelled};

/// The first repeated token that leads a new one by less than a penalty costs it, with that rival
/// and the lead.
fn first_narrow_repeat<'a>(
    ask: &Ask,
    plain: &'a Answer,
    cost: fn(usize) -> f64,
) -> Option<(usize, &'a str, f64)> {
    let mut seen = ask.prompt.display().to_lowercase();
    for (place, token) in plain.logprobs.iter().enumerate() {
        if !skeleton(&plain.said()).starts_with(&spelled(&plain.logprobs[..=place])) {
            return None;
        }
        let times = plain.logprobs[..place]
            .iter()
            .filter(|earlier| earlier.chosen.text == token.chosen.text)
            .count();
        let is_new =
            |text: &str| !skeleton(text).is_empty() && !seen.contains(&text.trim().to_lowercase());
        let is_repeated = times > 0 && !skeleton(&token.chosen.text).is_empty();
        if is_repeated
            && let Some((rival, logprob)) = ranked(token).into_iter().find(|(text, _)| is_new(text))
        {
            let lead = token.chosen.logprob - logprob;
            if lead + NEAR_TIE < cost(times) {
                return Some((place, rival, lead));
            }
        }
        seen += &token.chosen.text.to_lowercase();
    }
    None
}

/// `cost` is the least that the penalty takes from a token that has come this many times. Engines
/// differ in whether the prompt's tokens count, so nothing here depends on that.
pub fn penalty(subject: &Subject, field: &str, cost: fn(usize) -> f64) -> Tried {
    let value = 2.0;
    for (name, opening) in [
        ("story", "One day a"),
        ("list", "They saw a cat, a"),
        ("rain", "It rained and"),
    ] {
        let ask = subject.continuing(opening, 28)?;
        let plain = subject.once(name, || subject.ask_for_logprobs(&ask))?;
        let Some((place, rival, lead)) = first_narrow_repeat(&ask, &plain, cost) else {
            continue;
        };
        let up_to_it = ask.limited_to(place as u64 + 1).with_logprobs();
        let penalised = subject.ask(&up_to_it.with(json!({field: value})))?;
        if let Some(lost) = first_other_token(&plain, &penalised) {
            judge_spares_new_token(subject, &ask, &plain, &penalised, lost)?;
        } else if skeleton(&penalised.said()) == spelled(&plain.logprobs[..=place]) {
            return penalised.beside(&plain).fails(format!(
                "expected {field} {value} to change the reply, since the repeated {} leads {} by \
                 only {lead:.2}, but it is still {}",
                quoted(&plain.logprobs[place].chosen.text),
                quoted(rival),
                quoted(&penalised.said())
            ));
        }
        return Ok(format!("{field} {value} changed the reply"));
    }
    skip("the model repeated no token by a narrow lead")
}

/// Where the two first pick different tokens. `None` also if the logprobs of `other` leave out some
/// of its text.
fn first_other_token(plain: &Answer, other: &Answer) -> Option<usize> {
    if !spelled(&other.logprobs).starts_with(&skeleton(&other.said())) {
        return None;
    }
    let mut pairs = plain.logprobs.iter().zip(&other.logprobs);
    pairs.position(|(ours, theirs)| ours.chosen.text != theirs.chosen.text)
}

/// A penalty takes only from tokens that have come before, so the first to lose must be one.
fn judge_spares_new_token(
    subject: &Subject,
    ask: &Ask,
    plain: &Answer,
    penalised: &Answer,
    place: usize,
) -> Result<(), Stop> {
    let lost = &plain.logprobs[place].chosen.text;
    let before = skeleton(&ask.prompt.display()) + &spelled(&plain.logprobs[..place]);
    if before.contains(&skeleton(lost)) || parts_at_a_tie(subject, ask, plain, &penalised.said())? {
        return Ok(());
    }
    penalised.beside(plain).fails(format!(
        "expected a penalty to spare {}, which had not come before, but {} became {}",
        quoted(lost),
        quoted(&plain.said()),
        quoted(&penalised.said())
    ))
}

pub fn repetition_field(subject: &Subject) -> Option<&'static str> {
    ["repetition_penalty", "repeat_penalty"]
        .into_iter()
        .find(|field| subject.backend.samples_by(field))
}

/// A penalty of 2 halves a logit. Logprobs do not give its size, but a winning logit is well over
/// 5, so it loses at least 2.
pub fn repetition_penalty(subject: &Subject) -> Tried {
    match repetition_field(subject) {
        Some(field) => penalty(subject, field, |_| 2.0),
        None => skip("its engine is not known to have a repetition penalty"),
    }
}
