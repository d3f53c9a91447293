//! Anthropic's Messages route: a whole request, and a whole reply.

use serde_json::{Value, json};

use super::agents::{SoFar, put, take, take_limit};
use super::update::{Update, finish_from};
use crate::backend::http::failure;
use crate::backend::request::{Fields, object};
use crate::json::items;
use crate::model::{Failure, Finish, Message, THINKING_SWITCHES, ToolCall, template_options};

/// `fields` are those of the same request as a chat.
pub fn encode(mut fields: Fields, turns: &[Message]) -> Fields {
    let limit = take_limit(&mut fields);
    put(&mut fields, "max_tokens", limit);
    let stop = take(&mut fields, "stop");
    put(
        &mut fields,
        "stop_sequences",
        if stop.is_string() {
            json!([stop])
        } else {
            stop
        },
    );
    // Temperature 0 needs neither, and some servers refuse the values that turn them off.
    fields.retain(|name, value| {
        !(name == "top_k" && value.as_i64() <= Some(0) || name == "top_p" && *value == 1.0)
    });
    // A last turn by the assistant is continued in any case.
    fields.retain(|name, _| {
        !["continue_final_message", "add_generation_prompt"].contains(&name.as_str())
    });
    add_tools(&mut fields);
    add_output_options(&mut fields);

    let is_system = |turn: &&Message| ["system", "developer"].contains(&turn.role.as_str());
    let system = Vec::from_iter(turns.iter().take_while(is_system).map(Message::text));
    if !system.is_empty() {
        fields.insert("system".into(), system.join("\n").into());
    }
    let mut messages: Vec<Value> = Vec::new();
    for turn in &turns[system.len()..] {
        let blocks = blocks(turn);
        match messages.last_mut() {
            // The results of one turn's calls stand in one message.
            Some(last) if turn.role == "tool" && last["content"][0]["type"] == "tool_result" => {
                last["content"] = [items(&last["content"]), items(&blocks)].concat().into();
            }
            _ => messages.push(json!({
                "role": if turn.role == "assistant" { "assistant" } else { "user" },
                "content": blocks,
            })),
        }
    }
    if !turns.is_empty() {
        fields.insert("messages".into(), messages.into());
    }
    fields
}

fn add_tools(fields: &mut Fields) {
    let (tools, choice) = (take(fields, "tools"), take(fields, "tool_choice"));
    let is_one_at_a_time = take(fields, "parallel_tool_calls") == false;
    let mut listed = Vec::new();
    for tool in items(&tools) {
        let mut function = object(tool["function"].clone());
        let schema = function.shift_remove("parameters");
        function.insert(
            "input_schema".into(),
            schema.unwrap_or(json!({"type": "object", "properties": {}})),
        );
        listed.push(Value::from(function));
    }
    if listed.is_empty() {
        return;
    }
    fields.insert("tools".into(), listed.into());
    let mut choice = match choice.as_str() {
        Some("required") => json!({"type": "any"}),
        Some(kind) => json!({"type": kind}),
        None if choice.is_object() => json!({"type": "tool", "name": choice["function"]["name"]}),
        None if is_one_at_a_time => json!({"type": "auto"}),
        None => return,
    };
    if is_one_at_a_time {
        choice["disable_parallel_tool_use"] = true.into();
    }
    fields.insert("tool_choice".into(), choice);
}

fn add_output_options(fields: &mut Fields) {
    if let Some(is_on) = template_options(fields)
        .get(THINKING_SWITCHES[0])
        .and_then(Value::as_bool)
    {
        fields.insert(
            "thinking".into(),
            json!({"type": if is_on { "adaptive" } else { "disabled" }}),
        );
    }
    let (effort, format, mut options) = (
        take(fields, "reasoning_effort"),
        take(fields, "response_format"),
        Fields::new(),
    );
    if effort != "none" {
        put(&mut options, "effort", effort);
    }
    if format.is_object() && format["type"] != "text" {
        let any_object = json!({"type": "object"});
        let schema = format["json_schema"].get("schema").unwrap_or(&any_object);
        options.insert(
            "format".into(),
            json!({"type": "json_schema", "schema": schema}),
        );
    }
    if !options.is_empty() {
        fields.insert("output_config".into(), options.into());
    }
}

/// Plain text stays text.
fn blocks(turn: &Message) -> Value {
    let rest = Value::from(turn.rest.clone());
    let content = match &turn.content {
        Some(Value::Array(parts)) => parts.iter().map(block).collect(),
        _ => Value::from(turn.text()),
    };
    if turn.role == "tool" {
        return json!([{"type": "tool_result", "tool_use_id": rest["tool_call_id"], "content": content}]);
    }
    let (reasoning, calls) = (
        rest["reasoning"]
            .as_str()
            .or(rest["reasoning_content"].as_str()),
        items(&rest["tool_calls"]),
    );
    if reasoning.is_none() && calls.is_empty() {
        return content;
    }
    let mut blocks = Vec::from_iter(
        reasoning.map(|text| json!({"type": "thinking", "thinking": text, "signature": ""})),
    );
    if !turn.text().is_empty() {
        blocks.push(json!({"type": "text", "text": turn.text()}));
    }
    for call in calls {
        let input = ToolCall::read(call).map(|own| own.arguments);
        blocks.push(json!({
            "type": "tool_use",
            "id": call["id"],
            "name": call["function"]["name"],
            "input": input,
        }));
    }
    blocks.into()
}

fn block(part: &Value) -> Value {
    let Some(url) = part["image_url"]["url"]
        .as_str()
        .or(part["image_url"].as_str())
    else {
        return json!({"type": "text", "text": part.get("text").unwrap_or(part)});
    };
    let source = match url
        .strip_prefix("data:")
        .and_then(|rest| rest.split_once(";base64,"))
    {
        Some((kind, data)) => json!({"type": "base64", "media_type": kind, "data": data}),
        None => json!({"type": "url", "url": url}),
    };
    json!({"type": "image", "source": source})
}

/// Reads a streamed event, or a whole reply.
pub fn parse(data: &str, so_far: &mut SoFar) -> Result<Update<'static>, Failure> {
    let event: Value =
        serde_json::from_str(data).map_err(|error| failure::malformed(error, data))?;
    if !event["error"].is_null() || event["object"] == "error" {
        return Err(failure::from_event(data));
    }
    let (mut update, delta) = (Update::default(), &event["delta"]);
    match event["type"].as_str() {
        Some("message_start") => count_prompt(&event["message"]["usage"], &mut update),
        Some("content_block_start") => begin_block(&event["content_block"], so_far, &mut update),
        Some("content_block_delta") => {
            so_far.text(&delta["text"], &mut update);
            so_far.reasoning(&delta["thinking"], &mut update);
            so_far.arguments(
                delta["partial_json"].as_str().unwrap_or_default(),
                &mut update,
            );
        }
        Some("content_block_stop") => end_block(so_far, &mut update),
        Some("message_delta") => end(delta, &event["usage"], &mut update)?,
        Some("message") | None => {
            for block in items(&event["content"]) {
                begin_block(block, so_far, &mut update);
                end_block(so_far, &mut update);
            }
            end(&event, &event["usage"], &mut update)?;
        }
        Some(_) => {}
    }
    Ok(update)
}

fn begin_block(block: &Value, so_far: &mut SoFar, update: &mut Update) {
    so_far.text(&block["text"], update);
    so_far.reasoning(&block["thinking"], update);
    if block["type"] == "tool_use" {
        so_far.call(&block["name"], update);
        if block["input"]
            .as_object()
            .is_some_and(|input| !input.is_empty())
        {
            so_far.arguments(&block["input"].to_string(), update);
        }
    }
}

/// A call that takes no arguments has no pieces of them.
fn end_block(so_far: &mut SoFar, update: &mut Update) {
    if so_far.awaits_arguments {
        let had_output = update.has_output;
        so_far.arguments("{}", update);
        update.has_output = had_output;
    }
}

/// This route counts apart what came from the cache, and what went into it.
fn count_prompt(usage: &Value, update: &mut Update) {
    let count = |name: &str| usage[name].as_u64();
    update.cached_tokens = count("cache_read_input_tokens");
    let others = update
        .cached_tokens
        .unwrap_or(0)
        .saturating_add(count("cache_creation_input_tokens").unwrap_or(0));
    update.prompt_tokens = count("input_tokens")
        .map(|own| own.saturating_add(others))
        .filter(|all| *all > 0);
}

fn end(ending: &Value, usage: &Value, update: &mut Update) -> Result<(), Failure> {
    update.finish = match ending["stop_reason"].as_str().unwrap_or_default() {
        "end_turn" => Some(Finish::Stop),
        "model_context_window_exceeded" => Some(Finish::Length),
        "refusal" => finish_from("content_filter")?,
        other => finish_from(other)?,
    };
    count_prompt(usage, update);
    update.output_tokens = usage["output_tokens"]
        .as_u64()
        .filter(|_| update.finish.is_some());
    Ok(())
}
