//! Serves Responses and Messages in front of a chat route, as engines do. It knows only what our
//! tests send.

use serde_json::{Value, json};

use super::server::{Reply, Request};

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn call(id: &Value, name: &Value, arguments: String) -> Value {
    json!([{"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}])
}

fn turns(body: &Value) -> Vec<Value> {
    let mut turns = Vec::from_iter(
        body["system"]
            .as_str()
            .map(|text| json!({"role": "system", "content": text})),
    );
    for item in items(&body["input"]).iter().chain(items(&body["messages"])) {
        let blocks = items(&item["content"]);
        let mut turn = json!({"role": item["role"], "content": blocks.first().map_or(&item["content"], |block| &block["text"])});
        match (item["type"].as_str(), blocks.last()) {
            (Some("function_call"), _) => {
                turns.last_mut().unwrap()["tool_calls"] = call(
                    &item["call_id"],
                    &item["name"],
                    item["arguments"].as_str().unwrap().into(),
                );
                continue;
            }
            (Some("function_call_output"), _) => {
                turn = json!({"role": "tool", "content": item["output"]})
            }
            (_, Some(block)) if block["type"] == "tool_result" => {
                turn = json!({"role": "tool", "content": block["content"]})
            }
            (_, Some(block)) if block["type"] == "tool_use" => {
                turn["tool_calls"] = call(&block["id"], &block["name"], block["input"].to_string())
            }
            _ => {}
        }
        turns.push(turn);
    }
    turns
}

pub fn is_of_agents(request: &Request) -> bool {
    ["/v1/responses", "/v1/messages"].contains(&request.path.as_str())
}

/// The same request on the chat route, unstreamed.
pub fn as_chat(request: &Request) -> Request {
    let mut body = request.body.clone();
    body["messages"] = turns(&request.body).into();
    body["stream"] = false.into();
    if let Some(stop) = request.body.get("stop_sequences") {
        body["stop"] = stop.clone();
    }
    body["max_tokens"] = request
        .body
        .get("max_output_tokens")
        .unwrap_or(&request.body["max_tokens"])
        .clone();
    let tool = |own: &Value| {
        let parameters = own.get("parameters").unwrap_or(&own["input_schema"]);
        json!({"type": "function", "function": {"name": own["name"], "description": own["description"], "parameters": parameters}})
    };
    if request.body["tools"].is_array() {
        body["tools"] = items(&request.body["tools"]).iter().map(tool).collect();
    }
    Request {
        path: "/v1/chat/completions".into(),
        body,
        ..request.clone()
    }
}

/// `chat` is a whole reply of the chat route.
pub fn reply(request: &Request, chat: &Value) -> Reply {
    let (whole, events) = if request.path == "/v1/responses" {
        as_response(chat)
    } else {
        as_message(chat)
    };
    if request.body["stream"] != true {
        return Reply::json(whole);
    }
    let named = events.iter().map(|event| {
        format!(
            "event: {}\ndata: {event}\n\n",
            event["type"].as_str().unwrap()
        )
    });
    Reply::text(200, String::from_iter(named))
}

fn as_response(chat: &Value) -> (Value, Vec<Value>) {
    let (choice, usage) = (&chat["choices"][0], &chat["usage"]);
    let (message, mut output, mut events) = (&choice["message"], Vec::new(), Vec::new());
    for (field, item, part) in [
        ("reasoning", "reasoning", "reasoning_text"),
        ("content", "message", "output_text"),
    ] {
        output.push(json!({"type": item, "content": [{"type": part, "text": message[field]}]}));
        let words = message[field]
            .as_str()
            .unwrap_or_default()
            .split_inclusive(' ');
        events.extend(
            words.map(|word| json!({"type": format!("response.{part}.delta"), "delta": word})),
        );
    }
    for call in items(&message["tool_calls"]) {
        let function = &call["function"];
        output.push(json!({"type": "function_call", "call_id": "c", "name": function["name"], "arguments": function["arguments"]}));
        events.push(json!({"type": "response.output_item.added", "item": {"type": "function_call", "call_id": "c", "name": function["name"]}}));
        events.push(json!({"type": "response.function_call_arguments.delta", "delta": function["arguments"]}));
    }
    let status = if choice["finish_reason"] == "length" {
        "incomplete"
    } else {
        "completed"
    };
    let usage = json!({"input_tokens": usage["prompt_tokens"], "output_tokens": usage["completion_tokens"]});
    let whole = json!({"object": "response", "status": status, "output": output, "usage": usage});
    events.push(json!({"type": "response.completed", "response": whole}));
    (whole, events)
}

fn as_message(chat: &Value) -> (Value, Vec<Value>) {
    let (choice, usage) = (&chat["choices"][0], &chat["usage"]);
    let (message, mut content) = (&choice["message"], Vec::new());
    let mut events = vec![
        json!({"type": "message_start", "message": {"usage": {"input_tokens": usage["prompt_tokens"], "output_tokens": 0}}}),
    ];
    for (field, kind) in [("reasoning", "thinking"), ("content", "text")] {
        content.push(json!({"type": kind, kind: message[field]}));
        let words = message[field]
            .as_str()
            .unwrap_or_default()
            .split_inclusive(' ');
        events.extend(
            words.map(|word| json!({"type": "content_block_delta", "delta": {kind: word}})),
        );
    }
    for call in items(&message["tool_calls"]) {
        let function = &call["function"];
        let input: Value =
            serde_json::from_str(function["arguments"].as_str().unwrap()).unwrap_or(json!({}));
        content
            .push(json!({"type": "tool_use", "id": "c", "name": function["name"], "input": input}));
        events.push(json!({"type": "content_block_start", "content_block": {"type": "tool_use", "id": "c", "name": function["name"], "input": {}}}));
        events.push(json!({"type": "content_block_delta", "delta": {"partial_json": function["arguments"]}}));
    }
    let reason = match choice["finish_reason"].as_str() {
        Some("length") => "max_tokens",
        Some("tool_calls") => "tool_use",
        _ => "end_turn",
    };
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": usage["completion_tokens"]}}));
    let usage = json!({"input_tokens": usage["prompt_tokens"], "output_tokens": usage["completion_tokens"]});
    (
        json!({"type": "message", "content": content, "stop_reason": reason, "usage": usage}),
        events,
    )
}
