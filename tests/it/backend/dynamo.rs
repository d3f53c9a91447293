//! Dynamo's front end, by its recorded replies.

use serde_json::json;

use crate::support::dialects::{refusal, workspace};
use crate::support::language_model::{Dialect, model, next_token, respond};
use crate::support::server::{Reply, Server};
use crate::support::workspace::repository;

/// The fields that it was seen to take.
const KNOWN: &str = "model prompt stream stream_options max_tokens temperature top_p \
                     presence_penalty frequency_penalty ignore_eos logprobs stop cache_salt \
                     skip_special_tokens top_k min_p repetition_penalty return_tokens_as_token_ids";

fn recorded(name: &str, status: u16) -> Reply {
    let reply = std::fs::read_to_string(repository(&format!(
        "tests/captures/dynamo-1.6.1/{name}.response"
    )))
    .unwrap();
    Reply::text(status, reply.split_once("\r\n\r\n").unwrap().1)
}

fn dynamo() -> Server {
    Server::start(|request| match request.path.as_str() {
        "/v1/models" => recorded("models", 200),
        "/openapi.json" => recorded("openapi", 200),
        _ if !request.generates() => recorded("tokenize", 404),
        _ if request.body["logprobs"].as_u64() > Some(5) => recorded("completion_logprobs_10", 400),
        _ => refusal(&request.body, KNOWN).unwrap_or_else(|| {
            respond(Dialect::Vllm, request, &|_, context| {
                next_token(context, 0.0)
            })
        }),
    })
}

#[test]
fn it_is_sent_what_vllm_is_and_its_kl_covers_every_token() {
    let (vllm, dynamo) = (model(Dialect::Vllm, 0.0), dynamo());
    let flags = format!(
        "--backend b={} --task recite --lengths 100 --samples 8 --max-tokens 6 --max-kl 0.003 \
         --max-score-drop off --warmup 0",
        dynamo.url
    );
    let ran = workspace().run_on(&vllm, &flags).exits(0);
    assert_eq!(ran.each("comparisons", "/kl/coverage"), ["all"]);
    assert_eq!(ran.each("backends", "/version")[1], "1.6.1");
    let [ours, theirs] = [vllm, dynamo].map(|server| {
        let mut body = server.generations().remove(0).body;
        assert!(body["cache_salt"].is_string());
        (body["cache_salt"], body["model"]) = (json!(""), json!(""));
        body
    });
    assert_eq!(ours, theirs);
}
