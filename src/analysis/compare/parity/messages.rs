//! Tells whether two different messages came from the same generated tokens, and so from a
//! difference in the servers' parsers.

use serde_json::Value;

use crate::model::{Finish, Response, TokenLogprobs, ToolCall, has_call_markup, plain_text};
use crate::tokens::{TokenDifference, alignment, is_end};

pub enum Tokens {
    Same,
    Differ(Box<TokenDifference>),
    /// They are not the tokens that the timed replies were made of.
    NotReproduced,
    /// They part inside a character, or were not told.
    Unknown,
}

/// Whether the text, the reasoning and the calls are the same, however they were divided.
pub fn have_same_content([a, b]: [&Response; 2]) -> bool {
    a.message(false) == b.message(false)
}

/// What can be said without logprobs: as many tokens, and either the same calls amid other white
/// space, one side's calls standing as text in the other's, or one text lacking the other's end.
pub fn look_alike([a, b]: [&Response; 2]) -> bool {
    if a.usage.output_tokens.is_none() || a.usage.output_tokens != b.usage.output_tokens {
        return false;
    }
    match (a.tool_calls.is_empty(), b.tool_calls.is_empty()) {
        (true, true) => {
            let [a_text, b_text] = [a, b].map(Response::full_text);
            // A single last token may be another that begins alike.
            let lost = a_text
                .strip_prefix(&b_text)
                .or(b_text.strip_prefix(&a_text));
            a.finish == b.finish && lost.is_some_and(|lost| lost.split_whitespace().count() > 1)
        }
        (false, true) => is_made_of(a, &b.full_text()),
        (true, false) => is_made_of(b, &a.full_text()),
        (false, false) => !calls_differ([a, b]) && a.full_text().trim() == b.full_text().trim(),
    }
}

pub fn calls_differ(both: [&Response; 2]) -> bool {
    let [a, b] =
        both.map(|response| Vec::from_iter(response.tool_calls.iter().map(ToolCall::to_string)));
    a != b
}

/// Whether the tokens of `again` hold a call of which the same reply, when timed, has no trace.
pub fn swallows_a_call(timed: &Response, again: &Response) -> bool {
    let is_same_reply = timed.usage.output_tokens == again.usage.output_tokens
        && is_made_of(timed, &generated(again));
    is_same_reply
        && timed.finish != Some(Finish::Length)
        && timed.tool_calls.is_empty()
        && !has_call_markup(&timed.full_text())
        && has_call_markup(&generated(again))
}

fn generated(response: &Response) -> String {
    alignment::text_of(&response.logprobs, false)
}

/// Whether a parser could have made this message of `raw`.
fn is_made_of(response: &Response, raw: &str) -> bool {
    // Engines spell the parts of a wide character each in its own way.
    let holds = |text: &str| {
        text.split(|c: char| !c.is_ascii_alphanumeric())
            .all(|word| raw.contains(word))
    };
    fn leaves(value: &Value) -> Vec<String> {
        match value {
            Value::Array(items) => items.iter().flat_map(leaves).collect(),
            Value::Object(fields) => fields
                .iter()
                .flat_map(|(key, value)| [vec![key.clone()], leaves(value)].concat())
                .collect(),
            scalar => vec![plain_text(scalar)],
        }
    }
    // A parser drops text. It neither changes nor reorders any.
    let holds_in_order = |text: &str| {
        let mut left = raw.chars();
        let mut wanted = text.chars().filter(char::is_ascii_graphic);
        holds(text) && wanted.all(|c| left.any(|own| own == c))
    };
    holds_in_order(&response.output)
        && holds_in_order(&response.reasoning)
        && response
            .tool_calls
            .iter()
            .all(|call| holds(&call.name) && leaves(&call.arguments).iter().all(|leaf| holds(leaf)))
}

/// `explaining` are the same sample's replies with logprobs. They were not streamed, so a server's
/// parser may have made another message of the same tokens.
pub fn compare_tokens(timed: [&Response; 2], explaining: [&Response; 2]) -> Tokens {
    for (first, again) in timed.into_iter().zip(explaining) {
        let is_as_long = first.usage.output_tokens.is_some()
            && first.usage.output_tokens == again.usage.output_tokens;
        let is_parsed_otherwise = is_as_long
            && is_made_of(first, &generated(again))
            && wide_characters(first) == wide_characters(again);
        if !have_same_content([first, again]) && !is_parsed_otherwise {
            return Tokens::NotReproduced;
        }
    }

    let [ours, theirs] = timed.map(wide_characters);
    first_other_token(
        explaining.map(|again| again.logprobs.as_slice()),
        ours == theirs,
    )
}

/// They are sorted, since a parser may move them.
fn wide_characters(response: &Response) -> Vec<char> {
    let mut wide = Vec::from_iter(response.full_text().chars());
    for call in &response.tool_calls {
        wide.extend(call.arguments.to_string().chars());
    }
    wide.retain(|c| !c.is_ascii());
    wide.sort_unstable();
    wide
}

/// No reply holds the raw text of its tokens, so they are aligned along their own. Stretches of wide
/// characters may be spelled differently only if `same_wide_characters`.
fn first_other_token(tokens: [&[TokenLogprobs]; 2], same_wide_characters: bool) -> Tokens {
    let text_of = |tokens: &[TokenLogprobs]| alignment::text_of(tokens, same_wide_characters);
    let texts = tokens.map(text_of);
    // Not every engine lists the end-of-sequence token.
    let [ours, theirs] = tokens.map(|all| match all {
        [rest @ .., last] if is_end(&last.chosen) => text_of(rest),
        _ => text_of(all),
    });
    if ours == theirs || ours == texts[1] || texts[0] == theirs {
        return Tokens::Same;
    }
    match alignment::first_differing_token([&texts[0], &texts[1]], tokens) {
        Some(token) if token.exact || !token.choices.iter().flatten().any(alignment::is_wide) => {
            Tokens::Differ(Box::new(token))
        }
        _ => Tokens::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_of_other_wide_characters_were_not_reproduced() {
        let reply = |text: &str| {
            let mut response = Response {
                output: text.into(),
                ..Response::default()
            };
            response.usage.output_tokens = Some(2);
            response
        };
        let (one, other) = (reply("你好"), reply("您好"));
        assert!(matches!(
            compare_tokens([&one, &other], [&one, &one]),
            Tokens::NotReproduced
        ));
    }
}
