//! Values as people type them: sizes such as `4k`, and numbers with or without quotes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use serde::de::{Deserialize, Deserializer, Error};
use serde_json::Value;

use crate::model::plain_text;

/// Well above any model's window.
const MAX_SIZE: u64 = 1 << 24;

pub fn size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_lowercase().replace('_', "");
    let (digits, unit) = match (lower.strip_suffix('k'), lower.strip_suffix('m')) {
        (Some(digits), _) => (digits, 1 << 10),
        (_, Some(digits)) => (digits, 1 << 20),
        _ => (lower.as_str(), 1),
    };
    match digits.parse().map(|number: u64| number.checked_mul(unit)) {
        Ok(Some(tokens @ 1..=MAX_SIZE)) => Ok(tokens),
        _ => Err(format!(
            "`{text}` is not a number of tokens from 1 to 16m; write it as 4096 or 4k"
        )),
    }
}

pub fn optional_size<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    Option::<Value>::deserialize(input)?
        .map(|value| size(&plain_text(&value)).map_err(D::Error::custom))
        .transpose()
}

pub fn sizes<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u64>, D::Error> {
    texts(input)?
        .iter()
        .map(|text| size(text).map_err(D::Error::custom))
        .collect()
}

pub fn optional<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    let parse = |text: String| {
        text.trim()
            .parse()
            .map_err(|error| D::Error::custom(format!("`{text}`: {error}")))
    };
    Option::<Value>::deserialize(input)?
        .map(|value| parse(plain_text(&value)))
        .transpose()
}

/// One value or a list of them.
pub fn as_texts(value: &Value) -> Vec<String> {
    value.as_array().map_or_else(
        || vec![plain_text(value)],
        |items| items.iter().map(plain_text).collect(),
    )
}

pub fn texts<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    Value::deserialize(input).map(|value| as_texts(&value))
}

pub fn text_map<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<String, String>, D::Error> {
    let map = BTreeMap::<String, Value>::deserialize(input)?;
    Ok(map
        .into_iter()
        .map(|(key, value)| (key, plain_text(&value)))
        .collect())
}

pub fn text_lists<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<String, Vec<String>>, D::Error> {
    let map = BTreeMap::<String, Value>::deserialize(input)?;
    Ok(map
        .into_iter()
        .map(|(key, value)| (key, as_texts(&value)))
        .collect())
}

/// A hint at the known name that `name` is probably a slip for, or nothing.
pub fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let scored = known
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(name, candidate), candidate));
    let best = scored
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    best.map_or_else(String::new, |(_, candidate)| {
        format!(" (did you mean `{candidate}`?)")
    })
}
