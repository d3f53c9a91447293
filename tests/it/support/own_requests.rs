//! Rows of a user's own requests, and servers that parse tool calls out of generated text.

use serde_json::{Value, json};

use crate::support::server::{Reply, Request, Server};
use crate::support::workspace::{Ran, Workspace};

pub const WORK: &str = "--task requests --data rows.jsonl --warmup 0";
pub const PARIS: &str =
    r#"<tool_call> {"name": "get_weather", "arguments": {"city": "Paris"}} </tool_call>"#;
pub const DELETE: &str =
    r#"<tool_call> {"name": "delete_account", "arguments": {"user": "Paris"}} </tool_call>"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Parser {
    Right,
    /// It leaves the markup in the content.
    Absent,
    /// In a stream it loses the last characters of the arguments.
    Clipping,
}

/// The message that a server makes of generated text, with its finish reason.
fn parsed(raw: &str, parser: Parser, streams: bool) -> (Value, &'static str) {
    let mut parts = raw.split("<tool_call>");
    let content = parts.next().unwrap();
    let mut calls = Vec::new();
    for (index, part) in parts.enumerate() {
        let call: Value =
            serde_json::from_str(part.trim().trim_end_matches("</tool_call>")).unwrap();
        let mut arguments = call["arguments"]
            .as_str()
            .map_or(call["arguments"].to_string(), String::from);
        if parser == Parser::Clipping && streams {
            arguments.truncate(arguments.len() - 2);
        }
        let id = format!("call-{:?}", std::time::Instant::now());
        calls.push(json!({
            "index": index,
            "id": id,
            "function": {"name": call["name"], "arguments": arguments},
        }));
    }
    if calls.is_empty() || parser == Parser::Absent {
        return (json!({"content": raw}), "stop");
    }
    (
        json!({"content": content, "tool_calls": calls}),
        "tool_calls",
    )
}

/// Its tokens are words. `rival` is a word that was nearly as likely as any other.
pub fn reply(request: &Request, raw: &str, parser: Parser, rival: &str) -> Reply {
    let streams = request.body["stream"] == true;
    let (message, finish) = parsed(raw, parser, streams);
    let words = Vec::from_iter(raw.split_inclusive(' '));
    let usage = json!({"prompt_tokens": 9, "completion_tokens": words.len()});
    if !request.path.contains("chat") {
        return Reply::json(
            json!({"choices": [{"text": raw, "finish_reason": "stop"}], "usage": usage}),
        );
    }
    if streams {
        return Reply::stream([
            json!({"choices": [{"delta": message}]}),
            json!({"choices": [{"delta": {}, "finish_reason": finish}], "usage": usage}),
        ]);
    }
    let entry = |word: &&str| {
        let top = json!([{"token": word, "logprob": -0.7}, {"token": rival, "logprob": -0.71}, {"token": "x", "logprob": -9.0}]);
        json!({"token": word, "logprob": -0.7, "top_logprobs": top})
    };
    let logprobs = json!({"content": Vec::from_iter(words.iter().map(entry))});
    Reply::json(json!({
        "choices": [{"message": message, "finish_reason": finish, "logprobs": logprobs}],
        "usage": usage,
    }))
}

pub fn generating(raw: impl Fn(&Request) -> String + Send + Sync + 'static) -> Server {
    Server::vllm(move |request| reply(request, &raw(request), Parser::Right, "y"))
}

pub fn always(raw: &'static str, parser: Parser) -> Server {
    Server::vllm(move |request| reply(request, raw, parser, "y"))
}

pub fn tools() -> Value {
    let function = |name: &str, parameter: &str| {
        let parameters = json!({
            "type": "object",
            "properties": {parameter: {"type": "string"}},
            "required": [parameter],
        });
        json!({"type": "function", "function": {"name": name, "parameters": parameters}})
    };
    json!([
        function("get_weather", "city"),
        function("delete_account", "user")
    ])
}

pub fn asking(text: impl ToString) -> Value {
    json!([{"role": "user", "content": text.to_string()}])
}

pub fn with_rows(rows: impl IntoIterator<Item = Value>) -> Workspace {
    let workspace = Workspace::new();
    workspace.write_rows("rows.jsonl", rows);
    workspace
}

pub fn with_tool_rows(count: usize) -> Workspace {
    with_rows((0..count).map(|row| json!({"messages": asking(row), "tools": tools()})))
}

pub fn gate(workspace: &Workspace, [a, b]: [&Server; 2], flags: &str) -> Ran {
    workspace.run(&format!(
        "run --backend a={} --backend b={} {WORK} --gate --format json {flags}",
        a.url, b.url
    ))
}
