//! What each engine is sent.

use serde_json::json;

use crate::support::dialects::{replaying, workspace};
use crate::support::server::{Reply, Request, Server, describe};

#[test]
fn recorded_engines_are_recognised_and_sent_neutral_greedy_settings() {
    for (recording, keys, engine, neutral) in [
        (
            "vllm-0.32.0",
            "",
            "vllm",
            json!({"temperature": 0.0, "repetition_penalty": 1.0, "top_p": 1.0}),
        ),
        (
            "sglang-1.0.1",
            "",
            "sglang",
            json!({"temperature": 0.0, "repetition_penalty": 1.0, "top_k": -1}),
        ),
        (
            "sglang-1.0.1",
            ",engine=sglang-native",
            "sglang-native",
            json!({"temperature": 0.0, "repetition_penalty": 1.0}),
        ),
        (
            "llama.cpp-b9222",
            "",
            "llamacpp",
            json!({"temperature": 0.0, "repeat_penalty": 1.0, "top_k": 1, "min_p": 0.0}),
        ),
        (
            "ollama-0.24.0",
            "",
            "openai",
            json!({"temperature": 0.0, "frequency_penalty": 0.0}),
        ),
    ] {
        let server = replaying(recording);
        let ran = workspace()
            .run(&format!(
                "run --backend a={}{keys} --task echo.toml --format json",
                server.url
            ))
            .exits(0);
        let info = &ran.json()["backends"][0];
        assert!(
            info["engine"] == engine && info["version"].is_string(),
            "{info}"
        );
        for fields in [&server.generations()[0].body, &info["sampling"]] {
            let fields = fields.get("sampling_params").unwrap_or(fields);
            for (name, value) in neutral.as_object().unwrap() {
                assert_eq!(&fields[name], value, "{name} on {engine}");
            }
        }
        workspace()
            .run(&format!("probe {}{keys}", server.url))
            .exits(0)
            .says(&[&format!("engine {engine}")]);
    }
}

/// This takes the HTTP library's way, as TLS does.
#[test]
fn a_proxy_carries_requests_to_other_hosts() {
    let proxy =
        Server::start(
            |request| match request.path.strip_prefix("http://model.invalid").unwrap() {
                "/v1/completions" if request.number == 0 => Reply {
                    headers: "retry-after: 0\r\n".into(),
                    ..Reply::error(429, "busy")
                },
                "/v1/completions" => request.answer(&request.prompt()),
                path => describe(
                    "vllm",
                    &Request {
                        path: path.into(),
                        ..request.clone()
                    },
                ),
            },
        );
    let workspace = workspace()
        .with("HTTP_PROXY", &proxy.url)
        .with("http_proxy", &proxy.url);
    let result = workspace
        .run(
            "run --backend a=http://model.invalid --task echo.toml --retries 1 --warmup 0 \
             --format json",
        )
        .exits(0)
        .result();
    assert!(
        result["score"]["mean"] == 1.0 && result["retried"] == 1 && result["ttft_ms"].is_object()
    );
}

#[test]
fn a_base_path_headers_and_extra_fields_are_honoured() {
    let server = Server::start(|request| match request.path.strip_prefix("/team/a") {
        Some("/v1/completions") => request.answer(&request.prompt()),
        Some(path) => describe(
            "other",
            &Request {
                path: path.into(),
                ..request.clone()
            },
        ),
        None => Reply::error(404, "no such team"),
    });
    let workspace = workspace()
        .with("KEY", "key-1234")
        .with("TEAM", "team-1234");
    let backend = "api-key-env = 'KEY'\nheaders-env = { x-team = 'TEAM' }\nextra-body = { \
                   priority = 3 }\nremove-fields = ['top_p']";
    workspace.write(
        "suite.toml",
        format!(
            "task = 'echo.toml'\n[[backend]]\nname = 'a'\nurl = '{}/team/a/v1/'\n{backend}",
            server.url
        ),
    );
    assert_eq!(
        workspace
            .run("run suite.toml --format json")
            .exits(0)
            .result()["score"]["mean"],
        1.0
    );
    let request = &server.generations()[0];
    assert_eq!(
        (
            &*request.headers["authorization"],
            &*request.headers["x-team"]
        ),
        ("Bearer key-1234", "team-1234")
    );
    assert_eq!(
        (&request.body["priority"], request.body.get("top_p")),
        (&json!(3), None)
    );
}
