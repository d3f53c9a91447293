//! The three shapes in which servers give logprobs.

use serde_json::Value;

use crate::model::{Candidate, TokenLogprobs};

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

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
        Some(Candidate {
            text: entry["token"].as_str()?.into(),
            id: id(&entry["id"]),
            logprob: entry["logprob"].as_f64()?,
        })
    };
    let token = |entry: &Value| {
        Some(TokenLogprobs {
            chosen: candidate(entry)?,
            top: items(&entry["top_logprobs"])
                .iter()
                .filter_map(candidate)
                .collect(),
        })
    };
    items(content).iter().filter_map(token).collect()
}

fn from_legacy(shape: &Value) -> Vec<TokenLogprobs> {
    let candidate = |text: &str, logprob: &Value| {
        Some(Candidate {
            text: text.into(),
            id: None,
            logprob: logprob.as_f64()?,
        })
    };
    let token = |(place, text): (usize, &Value)| {
        let top = shape["top_logprobs"][place]
            .as_object()
            .into_iter()
            .flatten();
        Some(TokenLogprobs {
            chosen: candidate(text.as_str()?, &shape["token_logprobs"][place])?,
            top: top
                .filter_map(|(text, logprob)| candidate(text, logprob))
                .collect(),
        })
    };
    items(&shape["tokens"])
        .iter()
        .enumerate()
        .filter_map(token)
        .collect()
}

/// SGLang's `[logprob, id, text]`.
pub fn from_triples(chosen: &Value, top: &Value) -> Vec<TokenLogprobs> {
    let candidate = |triple: &Value| {
        Some(Candidate {
            text: triple[2].as_str().unwrap_or_default().into(),
            id: id(&triple[1]),
            logprob: triple[0].as_f64()?,
        })
    };
    let token = |(place, triple): (usize, &Value)| {
        Some(TokenLogprobs {
            chosen: candidate(triple)?,
            top: items(&top[place]).iter().filter_map(candidate).collect(),
        })
    };
    items(chosen).iter().enumerate().filter_map(token).collect()
}
