//! A line of a batch file: OpenAI's, with `body`, or Anthropic's, with `params`.

use anyhow::{Result, bail};
use serde_json::Value;

use crate::backend::{Fields, object};
use crate::model::Route;

pub const BATCH_KEYS: [&str; 7] = [
    "id",
    "custom_id",
    "answer",
    "method",
    "url",
    "body",
    "params",
];

fn is_anthropics(row: &Fields) -> bool {
    row.contains_key("custom_id")
        && row
            .get("params")
            .is_some_and(|body| body["messages"].is_array())
}

pub fn is_it(row: &Fields) -> bool {
    row.get("body").is_some_and(Value::is_object) || is_anthropics(row)
}

pub fn other_keys(row: &Fields) -> Vec<String> {
    row.keys()
        .filter(|key| !BATCH_KEYS.contains(&key.as_str()))
        .cloned()
        .collect()
}

pub fn request(mut row: Fields) -> Result<(Fields, Option<Route>)> {
    if is_anthropics(&row) {
        return Ok((object(row["params"].take()), Some(Route::Messages)));
    }
    let url = row.get("url").and_then(Value::as_str);
    let route = match url.map(|url| url.trim_end_matches('/')) {
        None => None,
        Some(url) if url.ends_with("completions") => Some(Route::Chat),
        Some(url) if url.ends_with("responses") => Some(Route::Responses),
        Some(url) if url.ends_with("messages") => Some(Route::Messages),
        Some(url) => bail!(
            "the row is for {url:.80}, and only chat, completions, responses and messages can be \
             sent; remove it, or pass --skip-bad-rows"
        ),
    };
    Ok((object(row["body"].take()), route))
}
