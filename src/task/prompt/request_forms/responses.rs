//! A body for OpenAI's Responses route.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::chat_parts::{self, content_of, rename};
use crate::backend::Fields;
use crate::json::items;

/// These say what the server keeps or tells, and not what the model is asked.
const NOT_ASKED: [&str; 6] = [
    "store",
    "include",
    "metadata",
    "truncation",
    "background",
    "prompt_cache_key",
];

pub fn is_it(body: &Fields) -> bool {
    let has = |name: &str| body.get(name).is_some_and(|value| !value.is_null());
    has("input") && !has("messages") && !has("prompt")
}

pub fn as_chat(mut body: Fields, beyond: &mut Vec<String>) -> Result<Fields> {
    let is_embedding = body
        .get("model")
        .and_then(Value::as_str)
        .is_some_and(|name| name.contains("embed"))
        || ["encoding_format", "dimensions"]
            .iter()
            .any(|name| body.contains_key(*name));
    anyhow::ensure!(
        !is_embedding,
        "the row asks for embeddings, which are not tested; leave it out, or pass --skip-bad-rows"
    );
    let mut take = |name: &str| body.shift_remove(name).unwrap_or_default();
    let (instructions, input, tools, choice) = (
        take("instructions"),
        take("input"),
        take("tools"),
        take("tool_choice"),
    );
    let (text, reasoning) = (take("text"), take("reasoning"));
    for name in ["previous_response_id", "conversation"] {
        ensure!(
            take(name).is_null(),
            "the row's `{name}` refers to what only its own server knows; write the whole \
             conversation under `input`"
        );
    }
    let is_conversation =
        input.is_string() || (input.is_array() && items(&input).iter().all(Value::is_object));
    ensure!(
        is_conversation,
        "the row asks for embeddings, or its `input` is no text and no list of items; remove it, \
         or pass --skip-bad-rows"
    );
    body.retain(|name, _| !NOT_ASKED.contains(&name.as_str()));

    let mut turns = Vec::new();
    if instructions.is_string() {
        turns.push(json!({"role": "system", "content": instructions}));
    }
    if input.is_string() {
        turns.push(json!({"role": "user", "content": input}));
    }
    for item in items(&input) {
        add_item(item, &mut turns, beyond);
    }
    body.insert("messages".into(), turns.into());
    rename(&mut body, "max_output_tokens", "max_tokens");

    let (functions, others): (Vec<_>, Vec<_>) = items(&tools)
        .iter()
        .partition(|tool| tool["type"] == "function");
    beyond.extend(
        others
            .iter()
            .map(|tool| format!("the tool {}", tool["type"])),
    );
    if !functions.is_empty() {
        let listed = functions
            .iter()
            .map(|tool| chat_parts::tool(tool, "parameters"));
        body.insert("tools".into(), listed.collect());
    }
    match &choice {
        Value::Null => {}
        Value::String(_) => drop(body.insert("tool_choice".into(), choice)),
        _ if choice["type"] == "function" => drop(body.insert(
            "tool_choice".into(),
            chat_parts::named_choice(&choice["name"]),
        )),
        _ => beyond.push(format!("a tool_choice of the type {}", choice["type"])),
    }
    if reasoning["effort"].is_string() {
        body.insert("reasoning_effort".into(), reasoning["effort"].clone());
    }
    if let Some(mut format) = text["format"].as_object().cloned() {
        let kind = format.shift_remove("type").unwrap_or_default();
        let mut wanted = json!({"type": kind});
        if kind == "json_schema" {
            wanted["json_schema"] = format.into();
        }
        body.insert("response_format".into(), wanted);
    }
    Ok(body)
}

fn add_item(item: &Value, turns: &mut Vec<Value>, beyond: &mut Vec<String>) {
    match item["type"].as_str().unwrap_or("message") {
        "message" if item["role"] == "assistant" => {
            assistants_turn(turns, "content")["content"] = content(&item["content"], beyond);
        }
        "message" => {
            turns.push(json!({"role": item["role"], "content": content(&item["content"], beyond)}))
        }
        "reasoning" => {
            let texts = items(&item["content"])
                .iter()
                .filter_map(|part| part["text"].as_str());
            chat_parts::set_reasoning(
                assistants_turn(turns, "reasoning"),
                &String::from_iter(texts),
            );
        }
        "function_call" => {
            let call = chat_parts::call(
                &item["call_id"],
                &item["name"],
                item["arguments"].as_str().unwrap_or("{}"),
            );
            let turn = assistants_turn(turns, "");
            turn["tool_calls"] = [items(&turn["tool_calls"]), &[call]].concat().into();
        }
        "function_call_output" => {
            turns.push(json!({
                "role": "tool",
                "tool_call_id": item["call_id"],
                "content": content(&item["output"], beyond),
            }));
        }
        other => beyond.push(format!("an item of the type {other:?}")),
    }
}

/// Reasoning, text and calls that follow each other are one turn. A second `key` begins another.
fn assistants_turn<'a>(turns: &'a mut Vec<Value>, key: &str) -> &'a mut Value {
    let is_open = |turn: &Value| turn["role"] == "assistant" && turn[key].is_null();
    if !turns.last().is_some_and(is_open) {
        turns.push(json!({"role": "assistant", "content": null}));
    }
    let last = turns.len() - 1;
    &mut turns[last]
}

fn content(written: &Value, beyond: &mut Vec<String>) -> Value {
    let Some(listed) = written.as_array() else {
        return written.clone();
    };
    let mut parts = Vec::new();
    for part in listed {
        if part["text"].is_string() {
            parts.push(json!({"type": "text", "text": part["text"]}));
        } else if part["image_url"].is_string() {
            parts.push(json!({"type": "image_url", "image_url": {"url": part["image_url"]}}));
        } else {
            beyond.push(format!("a part of the type {}", part["type"]));
        }
    }
    content_of(parts)
}
