//! Finds the number or the option that an answer gives.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use regex::Regex;
use serde_json::{Value, json};

use crate::record::{Reference, plain_text};

pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// A dash after a letter, digit or bracket is a hyphen or a subtraction, not a sign.
pub fn last_number(text: &str) -> Option<f64> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?:(?:^|[^\w)])([-−])\$?)?((?:[0-9]{1,3}(?:,[0-9]{3})+\b|[0-9]+)(?:\.[0-9]+)?|\B\.[0-9]+)")
    });
    let found = NUMBER.captures_iter(text).last()?;
    let size: f64 = found[2].replace(',', "").parse().ok()?;
    Some(if found.get(1).is_some() { -size } else { size })
}

/// GSM8K's own rule: what follows `#### `, as text.
pub fn marked_number(text: &str) -> Option<String> {
    static MARKED: LazyLock<Regex> = LazyLock::new(|| pattern(r"#### (-?[0-9.,]+)"));
    Some(MARKED.captures(text)?[1].replace(',', ""))
}

pub fn is_letter(label: &str) -> bool {
    matches!(label.trim().as_bytes(), [b'A'..=b'J' | b'a'..=b'j'])
}

/// `labels` ends with the right letter, after the option's text if that is known.
pub fn chooses(text: &str, labels: &[String]) -> bool {
    static RULES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            pattern(r"(?i:answer|option|choice)(?: is)?[\s:*(]+([A-J])\b"),
            pattern(r"^[\s*(]*([A-Ja-j])[ *]*(?:[.):,\n]|$)"),
            // "A" and "I" before a word are English, not options.
            pattern(r"\b([B-HJ])\b|\b([AI])(?:[.):,*\n]|$)"),
        ]
    });
    let Some((letter, texts)) = labels.split_last() else { return false };
    let plain = |text: &str| text.trim().trim_end_matches('.').to_lowercase();
    let chosen = RULES.iter().find_map(|rule| rule.captures(text)?.iter().skip(1).flatten().next());
    texts.iter().any(|option| plain(option) == plain(text))
        || chosen.is_some_and(|chosen| chosen.as_str().eq_ignore_ascii_case(letter.trim()))
}

/// The pair of the right option's text and letter, from a label that gives either.
pub fn choice_label(answer: &Value, options: &Value) -> Result<Value> {
    let labels = Reference { answer: answer.clone(), ..Reference::default() }.labels();
    let options: Vec<String> = options
        .as_array()
        .context("the row's options are not a list; give a JSON list")?
        .iter()
        .map(plain_text)
        .collect();
    let label = labels.first().map_or("", String::as_str);
    let by_letter = || is_letter(label).then(|| usize::from(label.trim().as_bytes()[0].to_ascii_uppercase() - b'A'));
    let place = options.iter().position(|option| option == label).or_else(by_letter);
    let found = place.and_then(|place| Some((options.get(place)?, ('A'..='J').nth(place)?)));
    let (text, letter) = found.with_context(|| {
        format!("the row's answer `{label}` is none of its options; give an option's text or letter")
    })?;
    Ok(json!([text, letter]))
}
