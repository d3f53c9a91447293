//! A body for Anthropic's Messages route.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::chat_parts::{self, content_of, rename};
use crate::backend::Fields;
use crate::json::{items, unmark_long_numbers};
use crate::model::thinking_fields;

/// A body with none of either route's marks means the same on both.
pub fn is_it(body: &Fields) -> Result<bool> {
    let field = |name: &str| body.get(name).unwrap_or(&Value::Null);
    let (turns, tools) = (items(field("messages")), items(field("tools")));
    let is_own_block = |block: &Value| {
        matches!(block["type"].as_str(), Some("tool_use" | "tool_result"))
            || block["source"].is_object()
    };
    let has_own_marks = ["system", "stop_sequences", "anthropic_version"]
        .iter()
        .any(|name| !field(name).is_null())
        || tools.iter().any(|tool| !tool["input_schema"].is_null())
        || turns
            .iter()
            .flat_map(|turn| items(&turn["content"]))
            .any(is_own_block);
    let has_chats_marks = tools.iter().any(|tool| !tool["function"].is_null())
        || turns
            .iter()
            .any(|turn| turn["role"] == "tool" || !turn["tool_calls"].is_null())
        || !field("response_format").is_null();
    ensure!(
        !(has_own_marks && has_chats_marks),
        "the row mixes Anthropic's form, such as a `system` field or `input_schema`, with \
         OpenAI's; write it in one of them"
    );
    Ok(has_own_marks && !turns.is_empty())
}

pub fn as_chat(mut body: Fields, beyond: &mut Vec<String>) -> Result<Fields> {
    let mut take = |name: &str| body.shift_remove(name).unwrap_or_default();
    let (system, written, tools, choice) = (
        take("system"),
        take("messages"),
        take("tools"),
        take("tool_choice"),
    );
    let (thinking, output) = (take("thinking"), take("output_config"));
    take("anthropic_version");
    take("metadata");
    ensure!(
        written.is_array(),
        "`messages` is no list; give a list of turns, each with a `role`"
    );

    let mut turns = Vec::new();
    if !system.is_null() {
        add_turn(
            &json!({"role": "system", "content": system}),
            &mut turns,
            beyond,
        );
    }
    for turn in items(&written) {
        add_turn(turn, &mut turns, beyond);
    }
    // On this route a last turn by the assistant is the beginning of the reply.
    if turns.last().is_some_and(|turn| turn["role"] == "assistant") {
        body.insert("continue_final_message".into(), true.into());
        body.insert("add_generation_prompt".into(), false.into());
    }
    body.insert("messages".into(), turns.into());
    rename(&mut body, "stop_sequences", "stop");

    let (functions, others): (Vec<_>, Vec<_>) = items(&tools)
        .iter()
        .partition(|tool| tool["input_schema"].is_object());
    beyond.extend(
        others
            .iter()
            .map(|tool| format!("the tool {}", tool["type"])),
    );
    if !functions.is_empty() {
        let listed = functions
            .iter()
            .map(|tool| chat_parts::tool(tool, "input_schema"));
        body.insert("tools".into(), listed.collect());
    }
    match choice["type"].as_str() {
        Some("any") => body.insert("tool_choice".into(), "required".into()),
        Some("tool") => body.insert(
            "tool_choice".into(),
            chat_parts::named_choice(&choice["name"]),
        ),
        Some(other) => body.insert("tool_choice".into(), other.into()),
        None => None,
    };
    if choice["disable_parallel_tool_use"] == true {
        body.insert("parallel_tool_calls".into(), false.into());
    }
    if let Some(kind) = thinking["type"].as_str() {
        body = crate::backend::with_extra(thinking_fields(kind != "disabled"), &body);
    }
    if output["effort"].is_string() {
        body.insert("reasoning_effort".into(), output["effort"].clone());
    }
    if output["format"]["schema"].is_object() {
        let named = json!({"name": "reply", "schema": output["format"]["schema"]});
        body.insert(
            "response_format".into(),
            json!({"type": "json_schema", "json_schema": named}),
        );
    }
    Ok(body)
}

/// Results of tools become turns of their own, before whatever else their turn says.
fn add_turn(turn: &Value, turns: &mut Vec<Value>, beyond: &mut Vec<String>) {
    let Some(blocks) = turn["content"].as_array() else {
        return turns.push(json!({"role": turn["role"], "content": turn["content"]}));
    };
    let (mut parts, mut calls, mut reasoning) = (Vec::new(), Vec::new(), String::new());
    for block in blocks {
        match block["type"].as_str() {
            Some("tool_use") => {
                let arguments = unmark_long_numbers(&block["input"].to_string()).to_string();
                calls.push(chat_parts::call(&block["id"], &block["name"], &arguments));
            }
            Some("tool_result") => {
                let content = match &block["content"] {
                    Value::String(text) => json!(text),
                    listed => content_of(
                        items(listed)
                            .iter()
                            .filter_map(|own| part(own, beyond))
                            .collect(),
                    ),
                };
                turns.push(json!({
                    "role": "tool",
                    "tool_call_id": block["tool_use_id"],
                    "content": content,
                }));
            }
            Some("thinking") => reasoning += block["thinking"].as_str().unwrap_or_default(),
            _ => parts.extend(part(block, beyond)),
        }
    }
    if parts.is_empty() && calls.is_empty() && reasoning.is_empty() {
        return;
    }
    let mut own = json!({"role": turn["role"], "content": content_of(parts)});
    if !calls.is_empty() {
        own["tool_calls"] = calls.into();
    }
    chat_parts::set_reasoning(&mut own, &reasoning);
    turns.push(own);
}

fn part(block: &Value, beyond: &mut Vec<String>) -> Option<Value> {
    let source = &block["source"];
    let url = match (block["type"].as_str(), source["data"].as_str()) {
        (Some("text"), _) => return Some(json!({"type": "text", "text": block["text"]})),
        (Some("image"), Some(data)) => json!(format!(
            "data:{};base64,{data}",
            source["media_type"].as_str().unwrap_or("image/png")
        )),
        (Some("image"), None) if source["url"].is_string() => source["url"].clone(),
        _ => {
            beyond.push(format!("a block of the type {}", block["type"]));
            return None;
        }
    };
    Some(json!({"type": "image_url", "image_url": {"url": url}}))
}
