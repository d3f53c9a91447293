//! An event of SGLang's JSON request log, which has the request under `obj`.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::chat_parts::rename;
use crate::backend::{Fields, object};

/// Below level 3, a longer text or list keeps this much of each end, around `...`.
const KEPT_OF_EACH_END: usize = 1024;
/// The log spells out SGLang's defaults, which other servers may not know. All other switches are off
/// by default.
const ON_BY_DEFAULT: [&str; 5] = [
    "separate_reasoning",
    "stream_reasoning",
    "skip_special_tokens",
    "parallel_tool_calls",
    "add_generation_prompt",
];

pub fn is_it(row: &Fields) -> bool {
    row.get("obj").is_some_and(Value::is_object)
}

pub fn request(mut row: Fields) -> Result<Fields> {
    let logged = row["obj"].take();
    ensure!(
        !is_cut(&logged),
        "SGLang has cut the middle out of this request; log with --log-requests-level 3, or pass \
         --skip-bad-rows"
    );
    let is_native = ["messages", "prompt", "input"]
        .iter()
        .all(|key| logged[key].is_null());
    let mut body = if is_native {
        of_native_route(logged)?
    } else {
        object(logged)
    };
    let has_tools = body.contains_key("tools");
    body.retain(|name, value| match value {
        Value::Null => false,
        Value::Bool(is_on) => *is_on != ON_BY_DEFAULT.contains(&name.as_str()),
        _ => name != "rid" && (has_tools || name != "tool_choice"),
    });
    Ok(body)
}

fn of_native_route(mut logged: Value) -> Result<Fields> {
    let has_media = ["image_data", "video_data", "audio_data"]
        .iter()
        .any(|key| !logged[key].is_null());
    ensure!(
        !has_media,
        "the request has media for SGLang's own route, which no other can be given; pass \
         --skip-bad-rows"
    );
    let prompt = ["text", "input_ids"]
        .into_iter()
        .find(|key| !logged[key].is_null());
    let prompt = prompt
        .context("the log has no prompt for this request; log with --log-requests-level 3")?;
    let mut body = object(logged["sampling_params"].take());
    rename(&mut body, "max_new_tokens", "max_tokens");
    rename(&mut body, "min_new_tokens", "min_tokens");
    body.insert("prompt".into(), logged[prompt].take());
    Ok(body)
}

fn is_cut(value: &Value) -> bool {
    match value {
        Value::String(text) => {
            text.chars().count() == 2 * KEPT_OF_EACH_END + 3
                && text
                    .chars()
                    .skip(KEPT_OF_EACH_END)
                    .take(3)
                    .eq("...".chars())
        }
        Value::Array(items) => {
            items.get(KEPT_OF_EACH_END).is_some_and(|own| own == "...") || items.iter().any(is_cut)
        }
        Value::Object(fields) => fields.values().any(is_cut),
        _ => false,
    }
}
