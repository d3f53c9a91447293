//! Requests as other tools save them.

use serde_json::{Value, json};

use crate::support::server::Server;
use crate::support::workspace::{Ran, Workspace};

const RUN: &str = "--task requests --data rows.jsonl --warmup 0";

fn run(text: &str, flags: &str) -> (Ran, Vec<Value>) {
    let (workspace, server) = (
        Workspace::new(),
        Server::vllm(|request| request.answer("ok")),
    );
    workspace.write("rows.jsonl", text);
    let ran = workspace.run_on(&server, &format!("{RUN} {flags}"));
    (
        ran,
        server
            .generations()
            .into_iter()
            .map(|own| own.body)
            .collect(),
    )
}

fn sent_as_chat(row: &Value) -> Value {
    let (ran, mut sent) = run(&row.to_string(), "--api chat");
    ran.exits(0);
    sent.remove(0)
}

fn tools() -> Value {
    json!([{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}])
}

fn hi() -> Value {
    json!([{"role": "user", "content": "Hi"}])
}

#[test]
fn a_litellm_record_gives_its_request_and_nothing_of_its_own() {
    let parameters = json!({"tools": tools(), "max_tokens": 7, "max_retries": 2, "extra_body": {}});
    let record = json!({"id": "chatcmpl-1", "call_type": "acompletion", "messages": hi(), "model_parameters": parameters, "requester_ip_address": "10.1.2.3", "response": {"choices": ["old"]}});
    let body = sent_as_chat(&record);
    assert_eq!(
        [&body["messages"], &body["tools"], &body["max_tokens"]],
        [&hi(), &tools(), &json!(7)]
    );
    assert!(
        !["10.1.2.3", "old", "retries", "call_type"]
            .iter()
            .any(|own| body.to_string().contains(own))
    );
}

#[test]
fn a_body_of_another_route_is_the_same_chat() {
    let call = json!({"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{\"a\":1}"}});
    let wanted = json!([
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "So.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "done"},
    ]);
    let messages = json!({
        "system": "Be brief.", "max_tokens": 7, "tool_choice": {"type": "any"},
        "tools": [{"name": "f", "input_schema": {"type": "object"}}],
        "messages": [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": [{"type": "text", "text": "So."}, {"type": "tool_use", "id": "c1", "name": "f", "input": {"a": 1}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "done"}]},
        ],
    });
    let responses = json!({
        "instructions": "Be brief.", "max_output_tokens": 7, "tool_choice": "required",
        "tools": [{"type": "function", "name": "f", "parameters": {"type": "object"}}],
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
            {"role": "assistant", "content": "So."},
            {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{\"a\":1}"},
            {"type": "function_call_output", "call_id": "c1", "output": "done"},
        ],
    });
    let batch_line =
        json!({"custom_id": "1", "method": "POST", "url": "/v1/responses", "body": responses});
    for row in [
        json!({"custom_id": "1", "params": messages}),
        messages,
        responses,
        batch_line,
    ] {
        let body = sent_as_chat(&row);
        assert_eq!(
            [
                &body["messages"],
                &body["tools"],
                &body["tool_choice"],
                &body["max_tokens"]
            ],
            [&wanted, &tools(), &json!("required"), &json!(7)]
        );
    }
}

#[test]
fn sglangs_log_gives_each_request_once() {
    let events = [
        json!({"event": "request.received.openai", "obj": {"messages": hi(), "tools": tools(), "separate_reasoning": true, "no_stop_trim": false}}),
        json!({"event": "request.received", "rid": "a", "obj": {"text": "<user>Hi"}}),
        json!({"event": "request.finished", "rid": "a", "obj": {"text": "<user>Hi"}, "out": {}}),
        json!({"event": "request.received", "rid": "b", "obj": {"text": "Once", "input_ids": null, "sampling_params": {"max_new_tokens": 3}}}),
    ];
    let log = String::from_iter(events.map(|event| {
        format!("[2026-12-01 10:00:00] {event}\n[2026-12-01 10:00:00] Decode batch.\n")
    }));
    let (ran, sent) = run(&log, "");
    ran.exits(0);
    assert_eq!(
        (
            sent.len(),
            &sent[0]["tools"],
            &sent[1]["prompt"],
            &sent[1]["max_tokens"]
        ),
        (2, &tools(), &json!("Once"), &json!(3))
    );
    assert!(sent[0].get("separate_reasoning").is_none() && sent[0].get("no_stop_trim").is_none());
}

#[test]
fn a_form_that_is_not_sure_is_refused_before_anything_is_sent() {
    let cut = format!("{0}...{0}", "a".repeat(1024));
    for (row, cause) in [
        (json!({"messages": hi(), "response": "old"}), "`response`"),
        (
            json!({"messages": hi(), "modelParameters": {"max_tokens": 5}}),
            "under `modelParameters`",
        ),
        (
            json!({"messages": hi(), "system": "Be brief.", "tools": tools()}),
            "mixes",
        ),
        (
            json!({"input": "Hi", "previous_response_id": "resp_1"}),
            "previous_response_id",
        ),
        (json!({"input": ["a", "b"]}), "embeddings"),
        (
            json!({"messages": [{"role": "user", "content": "redacted-by-litellm"}], "model_parameters": {}}),
            "redacted",
        ),
        (
            json!({"event": "request.received", "obj": {"text": cut}}),
            "--log-requests-level 3",
        ),
    ] {
        let (ran, sent) = run(&row.to_string(), "");
        ran.refuses(&["rows.jsonl:1", cause]);
        assert!(sent.is_empty());
    }
}
