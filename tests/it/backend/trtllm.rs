//! `trtllm-serve`, and NVIDIA's other OpenAI front ends.

use serde_json::{Value, json};

use crate::support::dialects::{ALL_KINDS, refusal, workspace};
use crate::support::server::{Reply, Request, Server};
use crate::support::trtllm::{Schema, respond, trtllm};
use crate::support::workspace::{json_lines, repository};

#[test]
fn both_schemas_take_every_kind_of_request() {
    for schema in [Schema::Older, Schema::Newer] {
        let server = trtllm(schema);
        for flags in [
            "--api chat --logprobs",
            "--api completions --logprobs --token-ids",
            "--temperature 0.7",
        ] {
            let ran = workspace()
                .run_on(&server, &format!("{ALL_KINDS} {flags}"))
                .exits(0);
            assert_eq!(ran.json()["backends"][0]["engine"], "trtllm");
        }
        let salts = server
            .generations()
            .iter()
            .any(|request| request.body["cache_salt"].is_string());
        assert_eq!(salts, schema == Schema::Newer);
        workspace()
            .run_on(
                &server,
                "--task echo.toml --extra-body '{\"cache_prompt\": true}'",
            )
            .exits(3)
            .says(&["not permitted: cache_prompt"]);
    }
}

/// The reference answer to a bundled Zeta prompt, and more after it.
fn perfect_zeta(request: &Request) -> String {
    let rows = json_lines(&std::fs::read_to_string(repository("data/zeta.jsonl")).unwrap());
    let is_asked = |row: &&Value| {
        ["input", "events"]
            .iter()
            .all(|key| request.prompt().contains(row[key].as_str().unwrap()))
    };
    rows.iter().find(is_asked).map_or(String::new(), |row| {
        format!("{} and so on", row["output"].as_str().unwrap())
    })
}

#[test]
fn perfect_answers_are_perfect_though_the_start_of_a_stop_string_is_streamed() {
    let vllm = Server::vllm(|request| {
        request.answer(
            perfect_zeta(request)
                .split("<|editable_region_end|>")
                .next()
                .unwrap(),
        )
    });
    let strict = Server::start(|request| respond(Schema::Newer, request, &perfect_zeta(request)));
    let workspace = workspace();
    let line = format!(
        "--backend b={} --task zeta --data bundled --warmup 0 --logprobs --out run",
        strict.url
    );
    assert_eq!(
        workspace
            .run_on(&vllm, &line)
            .exits(0)
            .each("results", "/score/mean"),
        [1.0; 2]
    );
    assert_eq!(
        workspace
            .run("compare run --format json")
            .each("comparisons", "/parity/identical"),
        [18]
    );
}

#[test]
fn a_prompt_over_max_num_tokens_is_over_the_window() {
    let ran = workspace()
        .run_on(
            &trtllm(Schema::Newer),
            "--task random --input-len 2100 --samples 1 --warmup 0 --tokenizer tokenizer",
        )
        .exits(3);
    assert_eq!(ran.result()["failures"], json!({"over_window": 1}));
}

#[test]
fn rounds_on_a_route_without_a_salt_are_not_taken_for_cold() {
    let (workspace, [a, b]) = (workspace(), [Server::solving(), trtllm(Schema::Older)]);
    workspace
        .run_on(
            &a,
            &format!(
                "--backend b={} --task echo.toml --rounds 3 --out run",
                b.url
            ),
        )
        .exits(0);
    let compared = workspace
        .run("compare run --format json")
        .warns("cache_unknown");
    assert_eq!(
        compared.each("comparisons", "/speed/ttft_ms/ratio"),
        [Value::Null]
    );
}

#[test]
fn dynamo_and_tritons_front_end_are_recognised_and_forced_to_length() {
    for (entry, engine) in [
        (
            json!({"id": "m", "owned_by": "nvidia", "context_window": 0}),
            "dynamo",
        ),
        (
            json!({"id": "m", "owned_by": "Triton Inference Server"}),
            "triton-openai",
        ),
    ] {
        let mut known = "model prompt stream stream_options max_tokens temperature top_p \
                         presence_penalty frequency_penalty ignore_eos"
            .to_owned();
        if engine == "dynamo" {
            known += " cache_salt skip_special_tokens top_k min_p repetition_penalty";
        }
        let server = Server::start(move |request| match request.path.as_str() {
            "/v1/models" => Reply::json(json!({"data": [entry]})),
            "/v1/completions" => {
                refusal(&request.body, &known).unwrap_or_else(|| request.answer("a b c"))
            }
            _ => Reply::error(404, "no such route"),
        });
        let ran = workspace()
            .run_on(
                &server,
                "--task random --input-len 8 --output-len 2 --tokenizer tokenizer",
            )
            .exits(0);
        assert_eq!(ran.json()["backends"][0]["engine"], engine);
        assert!(
            server
                .generations()
                .iter()
                .all(|request| request.body["ignore_eos"] == true)
        );
    }
}

#[test]
fn logprobs_survive_a_second_end_token() {
    let ran = workspace()
        .run_on(&trtllm(Schema::Newer), "--task echo.toml --logprobs")
        .exits(0);
    assert_eq!(ran.result()["untimed_lost"].as_u64().unwrap_or(0), 0);
    let server = trtllm(Schema::Newer);
    workspace().run_on(&server, "--task echo.toml --logprobs");
    assert_eq!(
        server.generations().pop().unwrap().body["include_stop_str_in_output"],
        true
    );
}

#[test]
fn gpt_oss_gets_the_effort_that_other_engines_give_it() {
    let server = Server::start(|request| match request.path.as_str() {
        "/v1/models" => {
            Reply::json(json!({"data": [{"id": "openai/gpt-oss-20b", "owned_by": "tensorrt_llm"}]}))
        }
        _ => crate::support::trtllm::respond(Schema::Newer, request, "0"),
    });
    for (flags, effort) in [
        ("", "medium"),
        (r#"--extra-body '{"reasoning_effort": "high"}'"#, "high"),
    ] {
        workspace()
            .run_on(&server, &format!("--task echo.toml --api chat {flags}"))
            .exits(0);
        assert_eq!(
            server.generations().pop().unwrap().body["reasoning_effort"],
            effort
        );
    }
}

#[test]
fn calls_are_forced_by_its_regex_format_or_not_judged() {
    let server = trtllm(Schema::Newer);
    workspace()
        .run(&format!("check {} --only tools.quotes", server.url))
        .exits(4);
    let sent = server.generations();
    assert!(
        sent.iter()
            .any(|own| own.body["response_format"]["type"] == "regex")
    );
    assert!(sent.iter().all(|own| own.body["tool_choice"].is_null()));
}
