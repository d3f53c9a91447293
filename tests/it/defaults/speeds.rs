//! Cold is cold, work is equal and tokens are counted, or else the figure is unknown.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{REQUESTS, on_both, workspace};
use crate::support::server::{Reply, Request, Server, describe};
use crate::support::solver::solve;
use crate::support::tokenizer::write_tokenizer;
use crate::support::workspace::{PASSKEY, Workspace, is_unknown};

/// Of no engine that we know: it takes no salt, and tells no hits.
fn plain(generate: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
    Server::start(move |request| {
        if request.generates() {
            generate(request)
        } else {
            describe("other", request)
        }
    })
}

fn two_words(request: &Request) -> Reply {
    request.answer("so be it")
}

#[test]
fn a_second_cold_run_sends_no_prompt_again() {
    let workspace = Workspace::new();
    write_tokenizer(&workspace);
    for work in [
        "--task random --input-len 40 --output-len 2",
        "--task passkey --lengths 200",
    ] {
        let server = plain(two_words);
        for _ in 0..2 {
            let ran = workspace
                .run_on(
                    &server,
                    &format!("{work} --tokenizer tokenizer --samples 4 --rounds 2"),
                )
                .exits(0);
            assert!(ran.result()["ttft_ms"].is_object());
        }
        let openings = Vec::from_iter(
            server
                .generations()
                .iter()
                .map(|request| format!("{:.40}", request.prompt())),
        );
        assert_eq!(
            HashSet::<&String>::from_iter(&openings).len(),
            openings.len()
        );
        if work.contains("random") {
            assert_eq!(server.generations().pop().unwrap().prompt_tokens(), 39);
        }
    }
}

#[test]
fn where_prompts_may_not_change_the_first_token_is_not_timed() {
    let (workspace, server) = (workspace(), plain(two_words));
    let result = workspace
        .run_on(&server, REQUESTS)
        .exits(0)
        .warns("cache_unknown")
        .result();
    assert!(is_unknown(&result, "ttft_ms") && result["tpot_ms"].is_object());
    assert!(
        server
            .generations()
            .iter()
            .all(|request| request.prompt().starts_with("case-"))
    );
}

#[test]
fn a_run_against_answers_with_nonces_sends_those_nonces() {
    let (workspace, server) = (Workspace::new(), plain(two_words));
    write_tokenizer(&workspace);
    workspace
        .run_on(
            &server,
            &format!("{PASSKEY} --tokenizer tokenizer --samples 4 --out base"),
        )
        .exits(0);
    let ran = workspace.run_on(&server, "--baseline base").exits(0);
    assert_eq!(ran.each("comparisons", "/parity/identical"), [4]);
    assert!(is_unknown(&ran.result(), "ttft_ms"));
}

#[test]
fn pictures_that_a_cache_may_have_give_no_speed() {
    let workspace = Workspace::new();
    let picture = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    workspace.write_rows(
        "pictures.jsonl",
        [json!({"messages": [{"role": "user", "content": [picture]}]})],
    );
    let result = workspace
        .run_on(
            &Server::vllm(two_words),
            "--task requests --data pictures.jsonl",
        )
        .exits(0)
        .result();
    assert!(
        ["ttft_ms", "e2e_ms", "output_tokens_per_s"]
            .iter()
            .all(|key| is_unknown(&result, key))
    );
}

#[test]
fn a_prompt_that_is_new_cannot_have_hit() {
    let counting = |is_cached: fn(&Request) -> bool| {
        Server::vllm(move |request| {
            let mut events = request.events(&solve(request));
            let cached = if is_cached(request) {
                request.prompt_tokens()
            } else {
                0
            };
            events.last_mut().unwrap()["usage"]["prompt_tokens_details"] =
                json!({"cached_tokens": cached});
            Reply::stream(events)
        })
    };
    let (workspace, whole) = (Workspace::new(), counting(|_| false));
    let flags = "--task passkey --lengths 200 --samples 4 --out";
    on_both(
        &workspace,
        [&whole, &counting(|_| true)],
        &format!("{flags} split"),
    )
    .exits(0);
    let ran = workspace.run("compare split --format json");
    assert_eq!(
        ran.each("comparisons", "/speed/ttft_ms/not_compared"),
        [Value::Null]
    );
    let ignoring_salts = counting(|request| !request.prompt().starts_with("Warming"));
    workspace
        .run_on(&ignoring_salts, &format!("{flags} warm"))
        .warns("cache_not_cold");
}

#[test]
fn chunks_are_not_taken_for_tokens() {
    let four_a_chunk = |request: &Request| {
        Reply::stream([
            request.chunk("a b c d ", None),
            request.chunk("e f g h", Some("stop")),
        ])
    };
    let workspace = workspace();
    let result = workspace
        .run_on(&plain(four_a_chunk), REQUESTS)
        .exits(0)
        .warns("tokens_estimated")
        .result();
    assert!(
        ["output_tokens", "tpot_ms", "output_tokens_per_s"]
            .iter()
            .all(|key| is_unknown(&result, key))
    );
    let result = workspace
        .run_on(&Server::vllm(four_a_chunk), REQUESTS)
        .exits(0)
        .result();
    assert_eq!(result["output_tokens"], 16 * 8);
}

#[test]
fn a_change_of_speed_has_an_interval_and_agrees_with_its_figures() {
    let (workspace, [a, b]) = (workspace(), [(); 2].map(|()| Server::vllm(two_words)));
    on_both(&workspace, [&a, &b], &format!("{REQUESTS} --out once")).exits(0);
    let comment = workspace
        .run("compare once --format markdown")
        .says(&["one round"])
        .out;
    assert!(
        !regex::Regex::new(r"[-+][0-9.]+%")
            .unwrap()
            .is_match(&comment),
        "{comment}"
    );
    on_both(
        &workspace,
        [&a, &b],
        &format!("{REQUESTS} --rounds 3 --out thrice"),
    )
    .exits(0);
    let speed = &workspace
        .run("compare thrice --format json")
        .each("comparisons", "/speed/e2e_ms")[0];
    let [ratio, low, high, before, after] =
        ["ratio", "low", "high", "baseline", "candidate"].map(|key| speed[key].as_f64().unwrap());
    assert!((ratio - after / before).abs() < 1e-9 && low - 1e-9 <= ratio && ratio <= high + 1e-9);
}

#[test]
fn a_check_of_speed_has_equal_work_on_any_server_that_allows_it() {
    let writing = |natural: usize, takes_the_field: bool| {
        plain(move |request| match request.body["ignore_eos"] == true {
            true if takes_the_field => request.answer(&"so ".repeat(request.max_tokens() + 1)),
            true => Reply::error(400, "unknown field"),
            false => request.answer(&"so ".repeat(natural)),
        })
    };
    let flags = format!("{REQUESTS} --max-slowdown 5 --rounds 2");
    let ran = on_both(&workspace(), [&writing(8, true), &writing(3, true)], &flags);
    assert_eq!(ran.each("results", "/output_tokens"), [256, 256]);
    let ran = on_both(
        &workspace(),
        [&writing(8, true), &writing(3, false)],
        &flags,
    );
    assert_eq!(ran.each("results", "/requests/failed"), [0, 0]);
}
