//! Triton, as it answered with NVIDIA's own TensorRT-LLM models in front of a scripted engine. The
//! server here gives those replies, and refuses any input that the model's recorded configuration
//! lacks.

use serde_json::{Value, json};

use crate::dialects::{ALL_KINDS, refusal, workspace};
use crate::server::{Reply, Request, Server};
use crate::workspace::{Ran, is_unknown, repository};

const ANSWER: &str = " The answer is 答案是四十二 café 🙂 18\n#### 18\n\n";

fn recorded(folder: &str, name: &str) -> Option<Reply> {
    let text = std::fs::read_to_string(repository(&format!(
        "tests/triton-captures/{folder}/{name}.response"
    )))
    .ok()?;
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    Some(Reply::text(head[9..12].parse().unwrap(), body))
}

fn respond(folder: &str, request: &Request) -> Option<Reply> {
    let (model, route) = match request.path.as_str() {
        "/v2" => return recorded(folder, "server"),
        "/v2/repository/index" => return recorded(folder, "repository"),
        path => path.strip_prefix("/v2/models/")?.split_once('/')?,
    };
    let config = recorded(folder, &format!("config_{model}"))?;
    if route == "config" {
        return Some(config);
    }
    let config: Value = serde_json::from_str(&config.body).unwrap();
    let inputs = Vec::from_iter(
        config["input"]
            .as_array()
            .unwrap()
            .iter()
            .map(|input| input["name"].as_str().unwrap()),
    );
    if let Some(refused) = refusal(&request.body, &inputs.join(" ")) {
        return Some(refused);
    }
    if request.body.get("sampling_param_stop").is_some() {
        return Some(Reply::text(
            400,
            json!({"error": "text input must be of type `str`"}),
        ));
    }
    match (model, route) {
        ("ensemble", _) if request.body.get("stop_words").is_some() => {
            recorded("classic-r25.05", "ensemble_stream_stop")
        }
        ("ensemble", _) => recorded("classic-r25.05", "ensemble_stream"),
        ("tensorrt_llm_bls", _) => recorded(folder, "bls_stream"),
        ("decoupled", _) => recorded(folder, "decoupled_stream"),
        (_, "generate") => recorded(folder, "generate"),
        _ => recorded(folder, "err_stream_not_decoupled"),
    }
}

pub fn triton(folder: &'static str) -> Server {
    Server::start(move |request| {
        respond(folder, request).unwrap_or(Reply::text(404, json!({"error": "not found"})))
    })
}

/// Returns also the answer that was stored.
fn asked(server: &Server, keys: &str) -> (Ran, String) {
    let workspace = workspace();
    let line = format!(
        "run --backend a={}{keys} --task echo.toml --set stop=Question: --format json --out run",
        server.url
    );
    let ran = workspace.run(&line).exits(0);
    (
        ran,
        workspace.timed_records("run")[0]["output"]
            .as_str()
            .unwrap()
            .into(),
    )
}

#[test]
fn every_layout_takes_every_kind_of_request() {
    for folder in ["classic-r25.04", "classic-r25.05", "llmapi-r25.05"] {
        let server = triton(folder);
        for flags in ["--api chat", "--temperature 0.7"] {
            let ran = workspace()
                .run_on(&server, &format!("{ALL_KINDS} {flags}"))
                .exits(0);
            assert_eq!(ran.json()["backends"][0]["engine"], "triton");
        }
        assert!(
            server
                .generations()
                .iter()
                .any(|request| request.prompt().starts_with("user : 0")),
            "the chat template is applied by us"
        );
    }
}

#[test]
fn a_model_that_is_not_decoupled_is_asked_without_a_stream() {
    let (ran, answer) = asked(&triton("llmapi-r25.05"), "");
    assert!(answer == ANSWER && is_unknown(&ran.result(), "ttft_ms"));
    let (ran, answer) = asked(&triton("llmapi-r25.05"), ",model=decoupled");
    assert!(answer == ANSWER && ran.result()["ttft_ms"].is_object());
}

#[test]
fn the_model_that_decodes_rightly_is_preferred_and_the_other_is_warned_of() {
    let (ran, answer) = asked(&triton("classic-r25.05"), "");
    assert!(answer == ANSWER && !ran.out.contains("characters_garbled"));
    let (ran, answer) = asked(&triton("classic-r25.04"), "");
    ran.warns("characters_garbled");
    assert!(
        answer.contains(char::REPLACEMENT_CHARACTER) && answer.ends_with("#### 18\n\n"),
        "{answer}"
    );
}

#[test]
fn inputs_have_the_names_that_the_model_lists() {
    for (folder, length, seed) in [
        ("classic-r25.04", "min_length", "random_seed"),
        ("classic-r25.05", "min_tokens", "seed"),
    ] {
        let server = triton(folder);
        workspace()
            .run_on(
                &server,
                "--task random --input-len 8 --output-len 3 --samples 1 --temperature 1 \
                 --tokenizer tokenizer",
            )
            .exits(0);
        let body = &server.generations()[0].body;
        assert!(body[length] == 3 && body[seed].is_number(), "{body}");
    }
}
