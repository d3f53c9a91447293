//! Servers that give few logprobs, refuse them, or would crash of them.

use serde_json::json;

use crate::support::dialects::workspace;
use crate::support::language_model::{Dialect, model, next_token, respond};
use crate::support::server::{Reply, Request, Server};
use crate::support::workspace::Ran;

fn healthy(dialect: Dialect, request: &Request) -> Reply {
    respond(dialect, request, &|_, context| next_token(context, 0.0))
}

fn gate(candidate: &Server) -> Ran {
    let work = "--task recite --lengths 100 --samples 8 --max-tokens 6 --max-kl 0.003 \
                --max-score-drop off --warmup 0";
    workspace().run_on(
        &model(Dialect::Vllm, 0.0),
        &format!("--backend b={} {work}", candidate.url),
    )
}

fn asked_for_logprobs(server: &Server) -> Vec<u64> {
    server
        .generations()
        .iter()
        .filter_map(|own| own.body["logprobs"].as_u64())
        .collect()
}

#[test]
fn as_many_candidates_are_asked_for_as_a_server_allows() {
    let server = Server::start(|request| match request.body["logprobs"].as_u64() {
        Some(count @ 6..) => Reply::error(
            400,
            &format!("Requested sample logprobs of {count}, which is greater than max allowed: 5"),
        ),
        _ => healthy(Dialect::Vllm, request),
    });
    assert_eq!(
        gate(&server).exits(0).each("comparisons", "/kl/coverage"),
        ["all"]
    );
    assert_eq!(asked_for_logprobs(&server)[..3], [10, 5, 5]);
}

#[test]
fn the_first_refusal_under_speculation_is_the_last() {
    let server = Server::start(|request| match request.body["logprobs"].is_null() {
        true => healthy(Dialect::Trtllm, request),
        false => Reply::stream([
            json!({"error": {"message": "The following output options are not supported with speculative decoding: logprobs."}}),
        ]),
    });
    let ran = gate(&server).exits(4).says(&["speculative decoding"]);
    assert!(asked_for_logprobs(&server).len() == 1 && !ran.out.contains("retry-failed"));
}

#[test]
fn an_old_trtllm_that_speculates_is_never_asked() {
    for (version, tokens_a_step, is_asked) in [
        ("1.2.1", 2.5, false),
        ("1.3.0rc4", 2.5, false),
        ("1.2.1", 1.0, true),
        ("1.4.0rc1", 2.5, true),
    ] {
        let server = Server::start(move |request| match request.path.as_str() {
            "/version" => Reply::json(json!({"version": version})),
            "/v1/completions" if request.body["stream"].is_null() => {
                Reply::json(json!({"choices": [{"avg_decoded_tokens_per_iter": tokens_a_step}]}))
            }
            _ => healthy(Dialect::Trtllm, request),
        });
        let ran = gate(&server);
        assert_eq!(
            (
                !asked_for_logprobs(&server).is_empty(),
                ran.out.contains("would crash")
            ),
            (is_asked, !is_asked),
            "{version}"
        );
    }
}
