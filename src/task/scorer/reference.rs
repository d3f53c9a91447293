//! How near a reply is to the `answer` or the last turn that its request row gives.

use serde_json::Value;

use super::overlap;
use crate::model::{Reference, ToolCall};

pub fn is_given(reference: &Reference) -> bool {
    reference.calls.is_some()
        || reference
            .labels()
            .iter()
            .any(|label| !label.trim().is_empty())
}

pub fn score(reference: &Reference, text: &str, calls: &[ToolCall]) -> f64 {
    let Some(wanted) = &reference.calls else {
        return f64::from(gives_answer(reference, text, calls));
    };
    if !wanted.is_empty() || !calls.is_empty() {
        return f64::from(are_same_calls(wanted, calls));
    }
    let turn = reference.answer.as_str().unwrap_or_default();
    match serde_json::from_str(turn) {
        Ok(json @ (Value::Object(_) | Value::Array(_))) => f64::from(is_json(text, &json)),
        _ if text.trim() == turn.trim() => 1.0,
        _ => overlap::word_f1(text, turn),
    }
}

/// Parallel calls have no order.
fn are_same_calls(wanted: &[ToolCall], given: &[ToolCall]) -> bool {
    let [wanted, given] = [wanted, given].map(|calls| {
        let mut lines = Vec::new();
        for mut call in calls.iter().cloned() {
            call.arguments = with_plain_numbers(&call.arguments);
            lines.push(call.to_string());
        }
        lines.sort();
        lines
    });
    wanted == given
}

/// In JSON, 1.0 is 1.
fn with_plain_numbers(value: &Value) -> Value {
    match (value, value.as_f64()) {
        (_, Some(number)) if value.is_f64() && number.fract() == 0.0 && number.abs() < 1e15 => {
            (number as i64).into()
        }
        (Value::Array(items), _) => items.iter().map(with_plain_numbers).collect(),
        (Value::Object(fields), _) => fields
            .iter()
            .map(|(key, value)| (key, with_plain_numbers(value)))
            .collect(),
        _ => value.clone(),
    }
}

fn is_json(text: &str, wanted: &Value) -> bool {
    serde_json::from_str(text)
        .is_ok_and(|given: Value| with_plain_numbers(&given) == with_plain_numbers(wanted))
}

fn gives_answer(reference: &Reference, text: &str, calls: &[ToolCall]) -> bool {
    let answer = &reference.answer;
    if !calls.is_empty() {
        let mut wanted = ToolCall::list(answer);
        wanted.extend(ToolCall::read(answer));
        return are_same_calls(&wanted, calls);
    }
    is_json(text, answer)
        || reference
            .labels()
            .iter()
            .any(|label| holds_whole(text, label))
}

/// So `4` is in `It is 4.`, but not in `14`, `4.5`, `-4` or `4/5`.
fn holds_whole(text: &str, label: &str) -> bool {
    let label = label.trim();
    // The letter of a choice is not the article.
    let (text, label) = if label.len() == 1 {
        (text.to_owned(), label.to_owned())
    } else {
        (text.to_lowercase(), label.to_lowercase())
    };
    let (Some(first), Some(last)) = (label.chars().next(), label.chars().last()) else {
        return false;
    };
    for (start, _) in text.match_indices(&label) {
        let (before, after) = (&text[..start], &text[start + label.len()..]);
        let is_negated = first.is_ascii_digit() && before.ends_with('-');
        if !is_negated && !runs_on(first, before.chars().rev()) && !runs_on(last, after.chars()) {
            return true;
        }
    }
    false
}

/// Whether the characters `beside` a label's `edge` belong to the same word or number.
fn runs_on(edge: char, mut beside: impl Iterator<Item = char>) -> bool {
    match beside.next() {
        Some('.' | ',' | '/' | ':') => {
            edge.is_ascii_digit() && beside.next().is_some_and(|c| c.is_ascii_digit())
        }
        Some(next) => next.is_ascii_alphanumeric() && edge.is_ascii_alphanumeric(),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_counts_only_as_a_whole() {
        for (text, label, holds) in [
            ("It is 4.", "4", true),
            ("14", "4", false),
            ("4.5", "4", false),
            ("0.4", "4", false),
            ("PARIS, I think", "Paris", true),
            ("Parisian", "Paris", false),
            ("是北京。", "北京", true),
        ] {
            assert_eq!(holds_whole(text, label), holds, "{text}");
        }
    }

    #[test]
    fn an_answer_is_not_found_in_an_article_or_inside_another_number() {
        for (text, label) in [("B, a city", "A"), ("-5", "5"), ("1/2", "1"), ("1/2", "2")] {
            assert!(!holds_whole(text, label), "{text}");
        }
        for (text, label) in [
            ("It is A.", "A"),
            ("x = -5", "-5"),
            ("1/2", "1/2"),
            ("PARIS", "Paris"),
        ] {
            assert!(holds_whole(text, label), "{text}");
        }
    }
}
