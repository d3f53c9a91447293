//! A record of LiteLLM: its standard logging payload, or a row of its proxy's spend logs.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use crate::backend::{Fields, object};
use crate::model::Route;

/// These stand among the request's fields, and are for the proxy.
const OF_THE_PROXY: [&str; 13] = [
    "max_retries",
    "num_retries",
    "timeout",
    "extra_headers",
    "headers",
    "api_key",
    "api_base",
    "api_version",
    "metadata",
    "proxy_server_request",
    "secret_fields",
    "drop_params",
    "custom_llm_provider",
];

pub fn is_it(row: &Fields) -> bool {
    ["model_parameters", "proxy_server_request"]
        .iter()
        .any(|key| row.get(*key).is_some_and(Value::is_object))
}

pub fn request(row: Fields) -> Result<(Fields, Option<Route>)> {
    let mut record = Value::Object(row);
    let call_type = record["call_type"]
        .as_str()
        .unwrap_or("completion")
        .to_owned();
    let (key, route) = match call_type.as_str() {
        "completion" | "acompletion" => ("messages", None),
        "text_completion" | "atext_completion" => ("prompt", None),
        "responses" | "aresponses" => ("input", Some(Route::Responses)),
        "anthropic_messages" => ("messages", Some(Route::Messages)),
        other => bail!(
            "the record is of a call of the type {other:.40}, which generates no text; remove it, \
             or pass --skip-bad-rows"
        ),
    };
    let mut body = if record["model_parameters"].is_object() {
        let mut asked = record["messages"].take();
        // A prompt is logged as if it were a chat.
        if key == "prompt" && asked[0]["content"].is_string() {
            asked = asked[0]["content"].take();
        }
        let mut body = object(record["model_parameters"].take());
        body.insert(key.into(), asked);
        body.insert("model".into(), record["model"].take());
        body
    } else {
        let whole = &record["proxy_server_request"];
        object(whole.get("body").unwrap_or(whole).clone())
    };
    body.retain(|name, _| {
        !OF_THE_PROXY.contains(&name.as_str())
            && !name.starts_with("litellm_")
            && !crate::secret::is_secret_name(name)
    });
    let text = Value::from(body.clone()).to_string();
    ensure!(
        !text.contains("redacted-by-litellm") && !text.contains("litellm_truncated"),
        "LiteLLM has redacted or cut this record's request; log whole messages, or pass \
         --skip-bad-rows"
    );
    Ok((body, route))
}
