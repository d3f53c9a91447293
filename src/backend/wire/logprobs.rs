//! The shapes in which servers give logprobs.

use serde_json::Value;

use crate::json::items;
use crate::model::{Token, TokenLogprobs};

fn id(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

/// The chat shape or the legacy one: llama.cpp answers completions in the former.
pub fn from_openai(shape: &Value) -> Vec<TokenLogprobs> {
    if shape["content"].is_array() {
        from_chat(&shape["content"])
    } else {
        from_legacy(shape)
    }
}

fn from_chat(content: &Value) -> Vec<TokenLogprobs> {
    let candidate = |entry: &Value| {
        let text = entry["token"].as_str()?;
        Some(named(text, id(&entry["id"]), &entry["logprob"]))
    };
    let mut tokens = Vec::new();
    for entry in items(content) {
        if let Some(chosen) = candidate(entry) {
            let top = items(&entry["top_logprobs"]).iter().filter_map(candidate);
            tokens.push(among(chosen, top));
        }
    }
    tokens
}

/// JSON has no NaN, so servers write `null` for it. vLLM can be asked to write `token_id:N` for a
/// text.
fn named(text: &str, id: Option<u32>, logprob: &Value) -> Token {
    let logprob = logprob.as_f64().unwrap_or(f64::NAN);
    let (text, id) = match text.strip_prefix("token_id:").map(str::parse) {
        Some(Ok(id)) => (String::new(), Some(id)),
        _ => (text.into(), id),
    };
    Token { text, id, logprob }
}

/// Among the candidates, `null` also stands for an impossible token.
fn among(chosen: Token, top: impl Iterator<Item = Token>) -> TokenLogprobs {
    TokenLogprobs {
        chosen,
        top: top.filter(|token| token.logprob.is_finite()).collect(),
        ..TokenLogprobs::default()
    }
}

fn from_legacy(shape: &Value) -> Vec<TokenLogprobs> {
    let mut tokens = Vec::new();
    for (place, text) in items(&shape["tokens"]).iter().enumerate() {
        let (Some(text), Some(logprob)) = (text.as_str(), shape["token_logprobs"].get(place))
        else {
            continue;
        };
        // The first token of an echoed prompt was not predicted, so its `null` is no NaN.
        if place == 0 && logprob.is_null() && shape["top_logprobs"].get(0) == Some(&Value::Null) {
            continue;
        }
        let (listed, mut top) = (&shape["top_logprobs"][place], Vec::new());
        for (text, logprob) in listed.as_object().into_iter().flatten() {
            top.push(named(text, None, logprob));
        }
        // Older builds of Dynamo give a list in place of the map.
        for entry in items(listed) {
            top.extend(
                entry["token"]
                    .as_str()
                    .map(|text| named(text, None, &entry["logprob"])),
            );
        }
        tokens.push(among(named(text, None, logprob), top.into_iter()));
    }
    tokens
}

/// llama.cpp's native route lists every id, but has no entry for a part of a character, and no
/// candidates for a drafted token.
pub fn from_llamacpp(ids: &[u32], entries: &Value) -> Vec<TokenLogprobs> {
    let mut entries = from_chat(entries).into_iter().peekable();
    let mut tokens = Vec::new();
    for &id in ids {
        let untold = TokenLogprobs {
            chosen: named("", Some(id), &Value::Null),
            untold: true,
            ..TokenLogprobs::default()
        };
        let told = entries.next_if(|entry| entry.chosen.id == Some(id));
        tokens.push(told.unwrap_or(untold));
    }
    tokens
}

/// SGLang's `[logprob, id, text]`.
pub fn from_triples(chosen: &Value, top: &Value) -> Vec<TokenLogprobs> {
    let candidate = |triple: &Value| {
        let text = triple[2].as_str().unwrap_or_default();
        named(text, id(&triple[1]), &triple[0])
    };
    let mut tokens = Vec::new();
    for (place, triple) in items(chosen).iter().enumerate() {
        let others = items(&top[place]).iter().map(candidate);
        tokens.push(among(candidate(triple), others));
    }
    tokens
}
