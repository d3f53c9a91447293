//! OpenAI's Responses route: a whole request, and a whole reply.

use serde_json::{Value, json};

use super::agents::{SoFar, put, take, take_limit};
use super::update::{Update, finish_from};
use crate::backend::http::failure;
use crate::backend::request::{Fields, object};
use crate::json::items;
use crate::model::{Failure, Finish, Message};

/// `fields` are those of the same request as a chat.
pub fn encode(mut fields: Fields, turns: &[Message]) -> Fields {
    let limit = take_limit(&mut fields);
    put(&mut fields, "max_output_tokens", limit);
    // The client cuts at these.
    take(&mut fields, "stop");
    fields.insert("store".into(), false.into());

    if let Value::Array(tools) = take(&mut fields, "tools") {
        fields.insert("tools".into(), tools.iter().map(flat).collect());
    }
    let choice = take(&mut fields, "tool_choice");
    put(
        &mut fields,
        "tool_choice",
        if choice.is_object() {
            flat(&choice)
        } else {
            choice
        },
    );
    let format = take(&mut fields, "response_format");
    if format.is_object() {
        fields.insert("text".into(), json!({"format": flat(&format)}));
    }
    let effort = take(&mut fields, "reasoning_effort");
    if effort.is_string() {
        fields.insert("reasoning".into(), json!({"effort": effort}));
    }

    let mut input = Vec::new();
    for (place, turn) in turns.iter().enumerate() {
        add_items(turn, place, &mut input);
    }
    if !turns.is_empty() {
        fields.insert("input".into(), input.into());
    }
    fields
}

/// A chat nests under its `type` what this route has beside it.
fn flat(nested: &Value) -> Value {
    let kind = nested["type"].as_str().unwrap_or("function");
    let mut fields = object(json!({"type": kind}));
    fields.extend(object(nested[kind].clone()));
    fields.into()
}

fn add_items(turn: &Message, place: usize, input: &mut Vec<Value>) {
    let rest = Value::from(turn.rest.clone());
    if turn.role == "tool" {
        return input.push(json!({
            "type": "function_call_output",
            "call_id": rest["tool_call_id"],
            "output": content(turn),
        }));
    }
    if let Some(text) = rest["reasoning"]
        .as_str()
        .or(rest["reasoning_content"].as_str())
    {
        let content = json!([{"type": "reasoning_text", "text": text}]);
        input.push(json!({
            "type": "reasoning",
            "id": format!("rs_{place}"),
            "summary": [],
            "content": content,
        }));
    }
    let calls = items(&rest["tool_calls"]);
    if turn.role != "assistant" {
        input.push(json!({"type": "message", "role": turn.role, "content": content(turn)}));
    } else if calls.is_empty() || !turn.text().is_empty() {
        let content = json!([{"type": "output_text", "text": turn.text(), "annotations": []}]);
        input.push(json!({
            "type": "message",
            "id": format!("msg_{place}"),
            "status": "completed",
            "role": "assistant",
            "content": content,
        }));
    }
    for call in calls {
        let function = &call["function"];
        let arguments = crate::model::plain_text(&function["arguments"]);
        input.push(json!({
            "type": "function_call",
            "call_id": call["id"],
            "name": function["name"],
            "arguments": arguments,
        }));
    }
}

fn content(turn: &Message) -> Value {
    let Some(Value::Array(parts)) = &turn.content else {
        return turn.text().into();
    };
    let part = |part: &Value| match &part["image_url"] {
        Value::Null => json!({"type": "input_text", "text": part.get("text").unwrap_or(part)}),
        image => {
            json!({
                "type": "input_image",
                "image_url": image.get("url").unwrap_or(image),
                "detail": image["detail"].as_str().unwrap_or("auto"),
            })
        }
    };
    parts.iter().map(part).collect()
}

/// Reads a streamed event, or a whole reply.
pub fn parse(data: &str, so_far: &mut SoFar) -> Result<Update<'static>, Failure> {
    let event: Value =
        serde_json::from_str(data).map_err(|error| failure::malformed(error, data))?;
    let (mut update, item) = (Update::default(), &event["item"]);
    match event["type"]
        .as_str()
        .unwrap_or_default()
        .trim_start_matches("response.")
    {
        "error" => return Err(failure::from_event(data)),
        "output_text.delta" | "refusal.delta" => so_far.text(&event["delta"], &mut update),
        "reasoning_text.delta" | "reasoning_summary_text.delta" => {
            so_far.reasoning(&event["delta"], &mut update)
        }
        "output_item.added" if item["type"] == "function_call" => {
            so_far.call(&item["name"], &mut update)
        }
        "function_call_arguments.delta" => {
            so_far.arguments(event["delta"].as_str().unwrap_or_default(), &mut update)
        }
        "output_item.done" if item["type"] == "function_call" && so_far.awaits_arguments => {
            so_far.arguments(item["arguments"].as_str().unwrap_or_default(), &mut update);
        }
        "completed" | "incomplete" | "failed" => end(&event["response"], so_far, &mut update)?,
        "" => end(&event, so_far, &mut update)?,
        _ => {}
    }
    Ok(update)
}

/// The last event has the whole reply. Only what has not been streamed is taken from it.
fn end(response: &Value, so_far: &mut SoFar, update: &mut Update) -> Result<(), Failure> {
    if !response["error"].is_null() || response["object"] == "error" {
        return Err(failure::from_event(&response.to_string()));
    }
    let (had_text, had_reasoning, had_calls) =
        (so_far.has_text, so_far.has_reasoning, so_far.calls > 0);
    for item in items(&response["output"]) {
        let parts = items(&item["content"]);
        match item["type"].as_str() {
            Some("message") if !had_text => {
                for part in parts {
                    so_far.text(part.get("text").unwrap_or(&part["refusal"]), update);
                }
            }
            Some("reasoning") if !had_reasoning => {
                for part in if parts.is_empty() {
                    items(&item["summary"])
                } else {
                    parts
                } {
                    so_far.reasoning(&part["text"], update);
                }
            }
            Some("function_call") if !had_calls => {
                so_far.call(&item["name"], update);
                so_far.arguments(item["arguments"].as_str().unwrap_or_default(), update);
            }
            _ => {}
        }
    }
    update.finish = match (
        response["status"].as_str(),
        response["incomplete_details"]["reason"].as_str(),
    ) {
        (Some("completed"), _) if so_far.calls > 0 => Some(Finish::ToolCalls),
        (Some("completed"), _) => Some(Finish::Stop),
        (Some("incomplete"), None | Some("max_output_tokens")) => Some(Finish::Length),
        (Some("incomplete"), Some(reason)) => finish_from(reason)?,
        (Some("failed"), _) => finish_from("error")?,
        (Some("cancelled"), _) => finish_from("cancelled")?,
        _ => None,
    };
    let usage = &response["usage"];
    update.prompt_tokens = usage["input_tokens"]
        .as_u64()
        .or(usage["prompt_tokens"].as_u64());
    update.output_tokens = usage["output_tokens"]
        .as_u64()
        .or(usage["completion_tokens"].as_u64());
    update.cached_tokens = usage["input_tokens_details"]["cached_tokens"].as_u64();
    Ok(())
}
