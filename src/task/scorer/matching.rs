//! Finds the number or the option that an answer gives.

use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use regex::Regex;
use serde_json::{Value, json};

use crate::lazy_regex::{LazyRegex, pattern};
use crate::model::{Reference, plain_text};

/// A dash after a letter, digit or bracket is a hyphen or a subtraction, not a sign.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    const DIGITS: &str = r"(?:[0-9]{1,3}(?:,[0-9]{3})+\b|[0-9]+)(?:\.[0-9]+)?|\B\.[0-9]+";
    pattern(&format!(
        r"(?:(?:^|[^\w)])([-−])\$?)?((?:{DIGITS})(?:[eE][-+]?[0-9]{{1,3}}\b)?)"
    ))
});

/// Each number, and where its digits stand.
pub fn numbers(text: &str) -> Vec<(Range<usize>, f64)> {
    let mut numbers = Vec::new();
    for found in NUMBER.captures_iter(text) {
        if let Some(digits) = found.get(2)
            && let Ok(size) = digits.as_str().replace(',', "").parse::<f64>()
        {
            let value = if found.get(1).is_some() { -size } else { size };
            numbers.push((digits.range(), value));
        }
    }
    numbers
}

/// A worked solution ends with its result, but the last number of `3,5` or `1/2` is not the value.
pub fn gives_one_number(label: &str) -> bool {
    let result = label.rsplit("####").next().unwrap_or(label);
    let numbers = NUMBER.find_iter(result).count();
    numbers == 1 || (numbers > 1 && result.contains(char::is_alphabetic))
}

/// GSM8K's own rule: what follows `#### `, as text.
pub fn marked_number(text: &str) -> Option<String> {
    static MARKED: LazyRegex = LazyRegex::new(r"#### (-?[0-9.,]+)");
    Some(MARKED.captures(text)?[1].replace(',', ""))
}

pub fn is_letter(label: &str) -> bool {
    matches!(label.trim().as_bytes(), [b'A'..=b'J' | b'a'..=b'j'])
}

/// `labels` ends with the right letter, after the option's text if that is known.
pub fn chooses(text: &str, labels: &[String]) -> bool {
    static RULES: LazyLock<[Regex; 7]> = LazyLock::new(|| {
        // "A" and "I" before most words are English, not options.
        const LETTER: &str = r"(?:([B-HJ])\b|([AI])(?:[.):,*\n]|$| (?:because|since|is)\b))";
        [
            r"(?i:answer is)[\s:*(]+([A-J])\b".into(),
            format!(r"(?i:answer)[\s:*(]+{LETTER}"),
            r"(?i:(?:option|choice) is|answer(?: is)?[\s:*]+(?:option|choice))[\s:*(]+([A-J])\b"
                .into(),
            r"^[\s*(]*([A-Ja-j])[ *]*(?:[.):,\n]|$)".into(),
            r"(?i:option|choice)[\s:*(]+([A-J])\b".into(),
            format!(r"\b{LETTER}"),
            r"(?i:answer)[\s:*(]+([AI])\b".into(),
        ]
        .map(|source: String| pattern(&source))
    });
    let Some((letter, texts)) = labels.split_last() else {
        return false;
    };
    let plain = |text: &str| text.trim().trim_end_matches('.').to_lowercase();
    let chosen = RULES
        .iter()
        .find_map(|rule| rule.captures(text)?.iter().skip(1).flatten().next());
    texts.iter().any(|option| plain(option) == plain(text))
        || chosen.is_some_and(|chosen| chosen.as_str().eq_ignore_ascii_case(letter.trim()))
}

/// The pair of the right option's text and letter, from a label that gives either.
pub fn choice_label(answer: &Value, options: &Value) -> Result<Value> {
    let labels = Reference {
        answer: answer.clone(),
        ..Reference::default()
    }
    .labels();
    let options: Vec<String> = options
        .as_array()
        .context("the row's options are not a list; give a JSON list")?
        .iter()
        .map(plain_text)
        .collect();
    let label = labels.first().map_or("", String::as_str);
    let by_letter = || {
        is_letter(label)
            .then(|| usize::from(label.trim().as_bytes()[0].to_ascii_uppercase() - b'A'))
    };
    let place = options
        .iter()
        .position(|option| option == label)
        .or_else(by_letter);
    let found = place.and_then(|place| Some((options.get(place)?, ('A'..='J').nth(place)?)));
    let (text, letter) = found.with_context(|| {
        format!(
            "the row's answer `{label}` is none of its options; give an option's text or letter"
        )
    })?;
    Ok(json!([text, letter]))
}
