//! Chats on the agents' routes, thinking, and adapters.

use serde_json::{Value, json};

use crate::support::agent_routes;
use crate::support::faulty_engine::{Engine, SOUND};
use crate::support::server::{Reply, Server, describe};
use crate::support::workspace::Workspace;

const REQUESTS: &str = "--task requests --data rows.jsonl --warmup 0";

/// It thinks, says the last turn again, and makes a call if it has tools.
fn echoing() -> Server {
    Server::start(|request| {
        if !agent_routes::is_of_agents(request) {
            return if request.generates() {
                request.answer("by chat")
            } else {
                describe("vllm", request)
            };
        }
        let chat = agent_routes::as_chat(request);
        let calls = chat.body["tools"]
            .is_array()
            .then(|| json!([{"function": {"name": "f", "arguments": "{\"a\":1}"}}]));
        let finish = if calls.is_some() {
            "tool_calls"
        } else {
            "stop"
        };
        let message = json!({"reasoning": "Hm, so.", "content": chat.prompt().rsplit('\n').next(), "tool_calls": calls});
        agent_routes::reply(
            request,
            &json!({"choices": [{"message": message, "finish_reason": finish}], "usage": {"prompt_tokens": 9, "completion_tokens": 5}}),
        )
    })
}

fn last_sent(server: &Server) -> (String, Value) {
    let request = server
        .seen()
        .into_iter()
        .rfind(|own| own.body["stream"].is_boolean())
        .unwrap();
    (request.path, request.body)
}

fn with_row(row: Value) -> Workspace {
    let workspace = Workspace::new();
    workspace.write_rows("rows.jsonl", [row]);
    workspace
}

#[test]
fn a_chat_gets_the_same_reply_on_either_route_streamed_and_not() {
    let tools =
        json!([{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]);
    let workspace = with_row(
        json!({"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "a b c"}, {"role": "assistant", "content": "a b c", "tool_calls": [{"function": {"name": "f", "arguments": "{\"a\": 1}"}}]}], "tools": tools}),
    );
    for (place, flags) in [
        "responses",
        "messages",
        r#"responses --extra-body '{"stream": false}'"#,
        r#"messages --extra-body '{"stream": false}'"#,
    ]
    .iter()
    .enumerate()
    {
        let server = echoing();
        let result = workspace
            .run_on(&server, &format!("{REQUESTS} --api {flags} --out {place}"))
            .exits(0)
            .result();
        assert_eq!(
            (
                &result["score"]["mean"],
                &result["input_tokens"],
                result["ttft_ms"].is_object()
            ),
            (&json!(1.0), &json!(9), place < 2)
        );
        let record = &workspace.timed_records(&place.to_string())[0];
        assert_eq!(
            [
                &record["output"],
                &record["reasoning"],
                &record["tool_calls"]
            ],
            [
                &json!("a b c"),
                &json!("Hm, so."),
                &json!([{"name": "f", "arguments": {"a": 1}}])
            ]
        );
        let (path, body) = last_sent(&server);
        assert!(
            flags.starts_with(&path["/v1/".len()..])
                && body["cache_salt"].is_string()
                && body.get("stream_options").is_none()
        );
        workspace
            .run(&format!("show {place} 0 --curl"))
            .says(&[&path]);
    }
}

#[test]
fn a_row_goes_to_its_own_route_as_written() {
    let input = json!([{"role": "user", "content": "Hi"}]);
    let tools = json!([{"type": "web_search"}]);
    let (workspace, server) = (
        with_row(
            json!({"input": input, "tools": tools, "temperature": 0.9, "max_output_tokens": 20}),
        ),
        echoing(),
    );
    workspace.run_on(&server, REQUESTS).exits(0);
    let (path, body) = last_sent(&server);
    assert_eq!(
        (
            path.as_str(),
            [
                &body["input"],
                &body["tools"],
                &body["temperature"],
                &body["max_output_tokens"]
            ]
        ),
        ("/v1/responses", [&input, &tools, &json!(0.0), &json!(20)])
    );
    workspace
        .run_on(&server, &format!("{REQUESTS} --api chat"))
        .refuses(&["web_search", "cannot carry"]);

    let system =
        json!([{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]);
    with_row(json!({"system": system, "messages": input, "max_tokens": 20}))
        .run_on(&server, REQUESTS)
        .exits(0);
    let (path, body) = last_sent(&server);
    assert_eq!((path.as_str(), &body["system"]), ("/v1/messages", &system));
}

#[test]
fn what_a_route_cannot_carry_is_refused_by_name() {
    let (workspace, server) = (
        with_row(json!({"messages": [{"role": "user", "content": "Hi"}], "logit_bias": {"5": 1}})),
        echoing(),
    );
    for route in ["responses", "messages"] {
        workspace
            .run_on(&server, &format!("{REQUESTS} --api {route}"))
            .refuses(&["`logit_bias`", route]);
    }
    assert!(server.seen().iter().all(|own| own.body["stream"].is_null()));
}

#[test]
fn thinking_is_set_in_each_dialect_and_told_where_it_differs() {
    let workspace = with_row(json!({"messages": [{"role": "user", "content": "Hi"}]}));
    let server = echoing();
    for (flags, pointer, wanted) in [
        (
            "--thinking off",
            "/chat_template_kwargs",
            json!({"enable_thinking": false, "thinking": false}),
        ),
        (
            "--thinking on",
            "/chat_template_kwargs/enable_thinking",
            json!(true),
        ),
        (
            "--thinking off --api messages",
            "/thinking/type",
            json!("disabled"),
        ),
    ] {
        workspace
            .run_on(&server, &format!("{REQUESTS} {flags}"))
            .exits(0);
        assert_eq!(last_sent(&server).1.pointer(pointer), Some(&wanted));
    }
    workspace
        .run(&format!(
            "run --backend a={},engine=openai {REQUESTS} --thinking off",
            server.url
        ))
        .exits(0);
    let body = last_sent(&server).1;
    assert!(body["reasoning_effort"] == "none" && body.get("chat_template_kwargs").is_none());

    let [a, b] = [false, true].map(|thinks| Engine { thinks, ..SOUND }.serve());
    workspace
        .run(&format!("probe {}", a.url))
        .says(&["thinks no"]);
    workspace
        .run(&format!("probe {}", b.url))
        .says(&["thinks yes"]);
    workspace
        .run(&format!(
            "run --backend a={} --backend b={} {REQUESTS}",
            a.url, b.url
        ))
        .says(&["b (vllm 1.0, thinks)", "thinking off on a, on on b"]);
}

#[test]
fn an_adapter_is_asked_for_only_where_it_is_listed() {
    let server = Server::start(|request| match request.path.as_str() {
        "/v1/models" => Reply::json(
            json!({"data": [{"id": "m", "owned_by": "vllm"}, {"id": "sql", "parent": "m"}, {"id": "law", "parent": "m"}]}),
        ),
        _ if request.generates() => request.answer("a b"),
        _ => describe("vllm", request),
    });
    let workspace = Workspace::new();
    workspace.write_rows(
        "rows.jsonl",
        ["sql", "gpt-4o"].map(|model| json!({"prompt": "Hi", "model": model})),
    );
    workspace.run_on(&server, REQUESTS).exits(0);
    let bench = format!(
        "bench serve --base-url {} --dataset-name custom --dataset-path rows.jsonl --num-prompts \
         2 --max-concurrency 1 --lora-modules",
        server.url
    );
    workspace.run(&format!("{bench} law sql")).exits(0);
    assert_eq!(
        Vec::from_iter(
            server
                .generations()
                .iter()
                .map(|own| own.body["model"].clone())
        ),
        ["sql", "m", "law", "sql"]
    );
    workspace
        .run(&format!("{bench} tax"))
        .refuses(&["no adapter `tax`"]);
}

#[test]
fn sglang_is_told_an_adapter_in_its_own_way_and_no_seed_on_a_cpu() {
    let server = Server::start(|request| match request.path.as_str() {
        "/v1/models" => Reply::json(
            json!({"data": [{"id": "m", "owned_by": "sglang"}, {"id": "sql", "parent": "m"}]}),
        ),
        "/server_info" => Reply::json(json!({"device": "cpu"})),
        _ if request.generates() => request.answer("a b"),
        _ => describe("sglang", request),
    });
    let workspace = with_row(json!({"prompt": "Hi"}));
    workspace
        .run_on(
            &server,
            &format!("{REQUESTS} --adapters sql --temperature 0.7"),
        )
        .exits(0);
    let body = last_sent(&server).1;
    assert_eq!((&body["model"], body.get("seed")), (&json!("m:sql"), None));
    workspace
        .run(&format!(
            "run --backend a={},model=sql {REQUESTS}",
            server.url
        ))
        .exits(0);
    assert!(
        last_sent(&server).1["model"]
            .as_str()
            .unwrap()
            .ends_with(":sql")
    );
}

#[test]
fn a_damaged_event_fails_its_request_on_either_route() {
    let damaged = Server::start(|request| {
        if !agent_routes::is_of_agents(request) {
            return describe("vllm", request);
        }
        let events = "event: delta\ndata: {\"type\": \n\nevent: end\ndata: {\"status\": \
                      \"completed\", \"stop_reason\": \"end_turn\"}\n\n";
        Reply::text(200, events)
    });
    let workspace = with_row(json!({"messages": [{"role": "user", "content": "Hi"}]}));
    for route in ["responses", "messages"] {
        let ran = workspace
            .run_on(&damaged, &format!("{REQUESTS} --api {route}"))
            .exits(3);
        assert_eq!(ran.result()["failures"], json!({"malformed": 1}));
    }
}

#[test]
fn a_written_row_obeys_sessions_and_removed_fields() {
    let turn = |role: &str, text: &str| json!({"role": role, "content": text});
    let row = json!({"input": [turn("user", "one"), turn("assistant", "two"), turn("user", "three")], "truncation": "auto"});
    let (workspace, server) = (with_row(row), echoing());
    workspace
        .run_on(
            &server,
            &format!("{REQUESTS} --sessions --extra-body '{{\"truncation\":null}}'"),
        )
        .exits(0);
    let mut sent = server.seen();
    sent.retain(|own| own.body["input"].is_array());
    assert_eq!(
        Vec::from_iter(
            sent.iter()
                .map(|own| own.body["input"].as_array().unwrap().len())
        ),
        [1, 3]
    );
    assert!(sent.iter().all(|own| own.body.get("truncation").is_none()));
}

#[test]
fn the_client_cuts_at_a_users_stop_where_the_route_has_none() {
    let workspace = with_row(json!({"messages": [{"role": "user", "content": "one two three"}]}));
    workspace
        .run_on(
            &echoing(),
            &format!("{REQUESTS} --api responses --extra-body '{{\"stop\":\" two\"}}' --out run"),
        )
        .exits(0);
    assert_eq!(workspace.timed_records("run")[0]["output"], "one");
}

#[test]
fn thinking_off_stands_over_a_rows_own_effort() {
    let workspace = with_row(
        json!({"messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": "high"}),
    );
    let server = echoing();
    workspace
        .run(&format!(
            "run --backend a={},engine=openai {REQUESTS} --thinking off",
            server.url
        ))
        .exits(0);
    assert_eq!(last_sent(&server).1["reasoning_effort"], "none");
}
