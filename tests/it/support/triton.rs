//! Triton, as it answered with NVIDIA's own TensorRT-LLM models in front of a scripted engine. The
//! server here gives those replies, and refuses any input that the model's recorded configuration
//! lacks.

use serde_json::{Value, json};

use crate::support::dialects::refusal;
use crate::support::server::{Reply, Request, Server};
use crate::support::workspace::repository;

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
