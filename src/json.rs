//! Reads JSON whose shape is not ours to decide, and keeps numbers that 64 bits cannot hold.

use crate::lazy_regex::LazyRegex;
use regex::Captures;
use serde_json::Value;
use std::borrow::Cow;

/// Anything that is not a list has no items.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Begins a string that stands for a number. Unicode keeps this character for a program's own use.
const NUMBER_MARK: char = '\u{fdd0}';

/// A string, or a number.
static LITERAL: LazyRegex =
    LazyRegex::new(r#""(?:[^"\\]|\\.)*"|-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"#);

fn is_too_long(literal: &str) -> bool {
    let is_whole = literal
        .trim_start_matches('-')
        .bytes()
        .all(|byte| byte.is_ascii_digit());
    is_whole && literal.parse::<i64>().is_err() && literal.parse::<u64>().is_err()
}

/// The whole numbers in JSON text that would be read as floats, and so lose digits.
pub fn long_numbers(text: &str) -> Vec<String> {
    let all = LITERAL.find_iter(text).map(|found| found.as_str());
    all.filter(|literal| is_too_long(literal))
        .map(String::from)
        .collect()
}

/// JSON text with each such number as a marked string.
pub fn mark_long_numbers(text: &str) -> Cow<'_, str> {
    static MAY_HAVE_ONE: LazyRegex = LazyRegex::new(r"[:,\[]\s*-?[0-9]{19}");
    if !MAY_HAVE_ONE.is_match(text) {
        return text.into();
    }
    LITERAL.replace_all(text, |found: &Captures| match &found[0] {
        number if is_too_long(number) => format!("\"{NUMBER_MARK}{number}\""),
        other => other.to_owned(),
    })
}

/// JSON text with its marked strings as numbers again.
pub fn unmark_long_numbers(text: &str) -> Cow<'_, str> {
    static MARKED: LazyRegex = LazyRegex::new("\"\u{fdd0}(-?[0-9]+)\"");
    MARKED.replace_all(text, "$1")
}

pub fn has_long_numbers(value: &Value) -> bool {
    match value {
        Value::String(text) => text.starts_with(NUMBER_MARK),
        Value::Array(items) => items.iter().any(has_long_numbers),
        Value::Object(fields) => fields.values().any(has_long_numbers),
        _ => false,
    }
}

/// Replaces each marked string in `value` with what `read` makes of its digits.
pub fn read_long_numbers(value: &mut Value, read: fn(&str) -> Value) {
    match value {
        Value::String(text) => {
            if let Some(digits) = text.strip_prefix(NUMBER_MARK) {
                *value = read(digits);
            }
        }
        Value::Array(items) => {
            for item in items {
                read_long_numbers(item, read);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                read_long_numbers(field, read);
            }
        }
        _ => {}
    }
}

/// For `read_long_numbers`, where the last digits do not matter.
pub fn as_float(digits: &str) -> Value {
    digits.parse::<f64>().map_or(Value::Null, Value::from)
}
