//! Replies recorded from real engines, read by the product and by a naive reader of whole files.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::http::failure;
use super::metrics::{Metrics, growth};
use super::wire::expected::Expected;
use super::wire::format::Wire;
use super::wire::reply::ReplyReader;
use crate::model::{Api, CountSource, Counters, FailureKind, Finish, Response};

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures")
}

fn body(file: &Path) -> String {
    let reply = std::fs::read_to_string(file).unwrap();
    reply.split_once("\r\n\r\n").unwrap().1.to_owned()
}

fn read(body: &str, route: &str) -> Response {
    let wire = if route == "/generate" {
        Wire::SglangNative { cumulative: true }
    } else {
        Wire::OpenAi
    };
    let mut expected = Expected {
        max_tokens: 1000,
        ..Expected::default()
    };
    expected.api = if route.contains("chat") {
        Api::Chat
    } else {
        Api::Completions
    };
    let mut reply = ReplyReader::new(wire, expected);
    let mut reads = body.as_bytes().chunks(7).zip(1..);
    let fed = reads.try_for_each(|(bytes, now)| reply.feed(bytes, now));
    reply.finish(fed, 1_000_000)
}

pub fn completion(engine: &str, name: &str) -> Response {
    let file = folder().join(engine).join(format!("{name}.response"));
    read(&body(&file), "/v1/completions")
}

fn events(body: &str) -> Vec<Value> {
    let streamed = body
        .lines()
        .filter_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok());
    serde_json::from_str(body).map_or_else(|_| streamed.collect(), |whole| vec![whole])
}

fn check_generation(name: &str, body: &str, route: &str) {
    let (response, events) = (read(body, route), events(body));
    let all = |pointers: &[&str]| {
        let mut values = Vec::new();
        for event in &events {
            values.extend(pointers.iter().filter_map(|pointer| event.pointer(pointer)));
        }
        values.retain(|value| !value.is_null());
        values
    };
    if let Some(error) = all(&["/error/message"]).first() {
        let message = response.failure.expect(name).message;
        assert!(error.as_str().unwrap().starts_with(&message), "{name}");
        return;
    }
    assert_eq!(response.failure, None, "{name}");
    let pieces = all(&[
        "/choices/0/text",
        "/choices/0/delta/content",
        "/choices/0/message/content",
    ]);
    let text: String = all(&["/text"])
        .last()
        .into_iter()
        .chain(&pieces)
        .filter_map(|piece| piece.as_str())
        .collect();
    assert_eq!(response.output, text, "{name}");

    let last_count = |pointers: &[&str]| {
        let mut counts = all(pointers).into_iter().filter_map(Value::as_u64);
        counts.rfind(|count| *count > 0)
    };
    assert_eq!(
        response.usage.prompt_tokens,
        last_count(&["/usage/prompt_tokens", "/meta_info/prompt_tokens"]),
        "{name}"
    );
    match last_count(&["/usage/completion_tokens", "/meta_info/completion_tokens"]) {
        Some(count) => assert_eq!(
            (response.usage.output_tokens, response.usage.output_source),
            (Some(count), CountSource::Server),
            "{name}"
        ),
        None => assert_eq!(response.usage.output_source, CountSource::Chunks, "{name}"),
    }
    let reason = all(&["/choices/0/finish_reason", "/meta_info/finish_reason/type"])
        .pop()
        .expect(name);
    let finish = if reason == "length" {
        Finish::Length
    } else {
        Finish::Stop
    };
    assert_eq!(response.finish, Some(finish), "{name}");
    assert_eq!(
        response.ttft_ms().is_some(),
        !body.starts_with('{'),
        "{name}"
    );

    let lists = all(&[
        "/choices/0/logprobs/content",
        "/choices/0/logprobs/token_logprobs",
    ]);
    let native = all(&["/meta_info/output_token_logprobs"]).pop();
    let entries = lists
        .into_iter()
        .chain(native)
        .flat_map(|list| list.as_array().unwrap());
    let logprobs = Vec::from_iter(entries.filter_map(|entry| {
        entry
            .as_f64()
            .or(entry["logprob"].as_f64())
            .or(entry[0].as_f64())
    }));
    assert_eq!(
        Vec::from_iter(response.logprobs.iter().map(|token| token.chosen.logprob)),
        logprobs,
        "{name}"
    );
}

/// Returns how many replies to generation requests there were.
fn check_all(captures: &Path) -> usize {
    let mut checked = 0;
    for entry in std::fs::read_dir(captures).unwrap() {
        let engine = entry.unwrap().path();
        let index: Value =
            serde_json::from_slice(&std::fs::read(engine.join("index.json")).unwrap()).unwrap();
        for (name, about) in index.as_object().unwrap() {
            let route = about["path"].as_str().unwrap();
            let status = about["status"].as_str().unwrap().parse().unwrap();
            if !route.contains("completion") && !route.contains("generate") {
                continue;
            }
            let file = engine.join(format!("{name}.response"));
            let (body, name) = (body(&file), file.display().to_string());
            if status != 200 {
                let failure = failure::from_status(status, None, body.as_bytes());
                assert_eq!(
                    failure.kind == FailureKind::OverWindow,
                    name.contains("context"),
                    "{name}: {failure:?}"
                );
                let said = events(&body).iter().find_map(|event| {
                    event["error"]["message"]
                        .as_str()
                        .or(event["message"].as_str())
                        .map(String::from)
                });
                assert!(
                    said.is_none_or(|said| failure
                        .message
                        .contains(&said.trim()[..said.trim().len().min(100)])),
                    "{name}: {failure:?}"
                );
            } else if route.starts_with("/v1/") || route == "/generate" {
                check_generation(&name, &body, route);
            } else {
                // We never call the engines' other routes.
                continue;
            }
            checked += 1;
        }
    }
    checked
}

#[test]
fn replies_of_each_engine_are_read_rightly() {
    assert_eq!(check_all(&folder()), 55);
}

#[test]
#[ignore = "needs PARIBENCH_REFERENCE"]
fn every_reference_capture_is_read_rightly() {
    assert!(
        check_all(&Path::new(&std::env::var("PARIBENCH_REFERENCE").unwrap()).join("captures"))
            > 150
    );
}

#[test]
fn acceptance_is_read_from_vllm_counters_and_llama_cpp_replies() {
    let [before, after] = ["before", "after"].map(|when| {
        let metrics = Metrics(body(
            &folder().join(format!("vllm-0.32.0-ngram/metrics_{when}.response")),
        ));
        Counters {
            drafts: metrics.drafts("vllm:"),
            ..Counters::default()
        }
    });
    let drafts = growth(&before, &after).drafts.unwrap();
    assert_eq!(
        (
            drafts.steps,
            drafts.proposed,
            drafts.accepted,
            drafts.accepted_by_position
        ),
        (Some(12), 48, 48, vec![12; 4])
    );
    assert_eq!(
        growth(&after, &before).drafts,
        None,
        "counters that were reset tell nothing"
    );

    let drafts = completion("llama.cpp-b9222-ngram", "completion_copy_repetitive_stream")
        .usage
        .drafts
        .unwrap();
    assert!(drafts.accepted > 0 && drafts.accepted <= drafts.proposed);
}
