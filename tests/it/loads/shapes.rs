//! Load shapes, caches, profiles and searches.

use std::collections::HashSet;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::server::{Reply, Server, describe};
use crate::support::solver::solve;
use crate::support::workspace::{PASSKEY, Workspace, is_unknown};

const RANDOM: &str = "--task random --input-len 20 --output-len 2 --warmup 0";

/// Answers only when `count` requests are open at once.
fn gathering(count: usize) -> Server {
    let all_here = Barrier::new(count);
    Server::vllm(move |request| {
        all_here.wait();
        request.answer(&solve(request))
    })
}

#[test]
fn a_concurrency_is_reached_and_never_passed() {
    for (load, peak) in [
        ("--concurrency 300 --samples 600", 300),
        ("--rate inf --samples 40", 40),
        ("--batch-size 5 --samples 15", 5),
    ] {
        let result = Workspace::new()
            .run_on(&gathering(peak), &format!("{RANDOM} {load} --timeout 60"))
            .exits(0)
            .result();
        assert_eq!(result["concurrency_achieved"]["peak"], peak, "{load}");
        assert_eq!(result["batch_ms"].is_object(), load.contains("batch"));
    }
}

#[test]
fn requests_grow_with_concurrency_and_each_row_is_scored_once() {
    let (server, workspace) = (
        Server::vllm(|request| request.answer(&request.prompt())),
        Workspace::new(),
    );
    workspace.write_echo_task(3);
    let ran = workspace
        .run_on(&server, "--task echo.toml --concurrency 1,16 --warmup 0")
        .exits(0);
    assert_eq!(
        (
            ran.each("results", "/requests/ok"),
            ran.each("results", "/score/samples")
        ),
        (vec![json!(3), json!(32)], vec![json!(3); 2])
    );
    let salts: HashSet<String> = server
        .generations()
        .iter()
        .map(|request| request.body["cache_salt"].to_string())
        .collect();
    assert_eq!(salts.len(), 35, "every repeat is cold");
}

#[test]
fn arrivals_are_seeded_and_goodput_counts_only_right_answers_as_right() {
    let workspace = Workspace::new();
    workspace.write_echo_task(10);
    let server =
        Server::vllm(|request| request.answer(&request.prompt().replace(['0', '1'], "no")));
    let due_times = |run: &str, seed: u64| {
        let result = workspace
            .run_on(
                &server,
                &format!(
                    "--task echo.toml --rate 200 --goodput e2e:60000 --seed {seed} --out {run}"
                ),
            )
            .exits(0)
            .result();
        let good = |name: &str| result["goodput"][name].as_f64().unwrap();
        assert!(
            result["offered_rate"] == 200.0
                && good("share") == 1.0
                && (good("right_per_s") / good("requests_per_s") - 0.8).abs() < 1e-9
        );
        let mut times = Vec::from_iter(
            workspace
                .timed_records(run)
                .iter()
                .map(|record| record["timing"]["due_us"].as_u64().unwrap()),
        );
        times.sort_unstable();
        times
    };
    let (first, again, other) = (due_times("a", 1), due_times("b", 1), due_times("c", 2));
    assert!(first == again && first != other && first[9].abs_diff(50_000) <= 1);
}

#[test]
fn a_timed_run_sends_nothing_after_its_end() {
    let workspace = Workspace::new();
    workspace
        .run_on(
            &Server::solving(),
            &format!("{RANDOM} --samples 2 --duration 1 --out run"),
        )
        .exits(0);
    let records = workspace.timed_records("run");
    // A request is sent when it is due, but for the client's own lag.
    let lag_us = workspace.json("run/summary.json")["results"][0]["queue_ms"]["max"]
        .as_f64()
        .unwrap()
        * 1000.0;
    let instant = |record: &serde_json::Value, name: &str| record["timing"][name].as_f64().unwrap();
    for record in &records {
        assert!(instant(record, "due_us") < 1e6 && instant(record, "sent_us") <= 1e6 + lag_us);
    }
    // It goes on to its end. The last reply may have arrived a little before it was read.
    assert!(
        records
            .iter()
            .any(|record| instant(record, "end_us") >= 5e5)
    );
}

#[test]
fn backends_take_turns_and_warm_up_on_prompts_that_are_not_measured() {
    let (server, workspace) = (Server::solving(), Workspace::new());
    workspace
        .run_on(
            &server,
            &format!(
                "--backend b={} --task passkey --lengths 200 --samples 1 --rounds 3 --out run",
                server.url
            ),
        )
        .exits(0);
    assert_eq!(
        Vec::from_iter(
            workspace
                .timed_records("run")
                .iter()
                .map(|record| record["cell"]["backend"].clone())
        ),
        ["a", "b", "b", "a", "a", "b"]
    );
    assert_eq!(
        server
            .generations()
            .iter()
            .filter(|request| !request.prompt().contains("pass key"))
            .count(),
        2
    );
    assert!(
        server
            .seen()
            .iter()
            .all(|request| !request.path.contains("profile") && !request.path.contains("cache"))
    );
}

#[test]
fn each_cache_mode_does_what_it_says() {
    let sent = |mode: &str| {
        let server = Server::start(|request| match request.path.as_str() {
            "/reset_prefix_cache" => Reply::json(json!({})),
            "/v1/completions" => request.answer(&solve(request)),
            _ => describe("vllm", request),
        });
        Workspace::new()
            .run_on(
                &server,
                &format!(
                    "--backend b={} {PASSKEY} --samples 1 --rounds 2 --cache {mode}",
                    server.url
                ),
            )
            .exits(0);
        (
            server.generations(),
            server
                .seen()
                .iter()
                .filter(|request| request.path == "/reset_prefix_cache")
                .count(),
        )
    };
    let (warm, flushes) = sent("warm");
    assert_eq!(
        (
            Vec::from_iter(warm.iter().map(|request| request.max_tokens())),
            flushes
        ),
        ([1, 12].repeat(4), 0)
    );
    assert!(
        warm.iter()
            .all(|request| request.body["cache_salt"].is_null())
    );
    assert_eq!(sent("flush").1, 4);
    let starts = Vec::from_iter(
        sent("nonce")
            .0
            .iter()
            .map(|request| request.prompt()[..15].to_owned()),
    );
    assert!(
        starts[0] == starts[1] && starts[1] != starts[2] && starts[2] == starts[3],
        "{starts:?}"
    );
}

#[test]
fn a_cold_run_that_was_not_cold_names_the_remedy() {
    let server = Server::vllm(|request| {
        let mut events = request.events(&solve(request));
        events.last_mut().unwrap()["usage"]["prompt_tokens_details"] = json!({"cached_tokens": 16});
        Reply::stream(events)
    });
    let ran = Workspace::new()
        .run_on(&server, &format!("{RANDOM} --samples 2"))
        .exits(0)
        .warns("cache_not_cold")
        .says(&["restart the server"]);
    assert_eq!(ran.result()["cached_tokens"], 32);
}

#[test]
fn the_profiler_runs_around_an_extra_pass_and_only_where_it_is_allowed() {
    let profiling = |routes: Value| {
        Server::start(move |request| match request.path.as_str() {
            "/openapi.json" | "/start_profile" | "/stop_profile" => {
                Reply::json(json!({"paths": routes}))
            }
            "/v1/completions" => request.answer(&solve(request)),
            _ => describe("vllm", request),
        })
    };
    let flags = format!("{RANDOM} --samples 2 --profile");
    Workspace::new()
        .run_on(&profiling(json!({})), &flags)
        .refuses(&["--profiler-config"]);
    let server = profiling(json!({"/start_profile": {}}));
    assert_eq!(
        Workspace::new().run_on(&server, &flags).exits(0).result()["requests"]["total"],
        2
    );
    let order = Vec::from_iter(
        server
            .seen()
            .into_iter()
            .filter(|request| request.generates() || request.path.contains("profile"))
            .map(|request| request.path),
    );
    assert_eq!(
        order,
        [
            "/v1/completions",
            "/v1/completions",
            "/start_profile",
            "/v1/completions",
            "/stop_profile"
        ]
    );
}

/// What holds and what breaks, on a server that refuses all but the first `served` requests after
/// each warm-up.
fn load_boundary(served: usize, flags: &str) -> [f64; 2] {
    let (workspace, sent) = (Workspace::new(), AtomicUsize::new(0));
    workspace.write_echo_task(100);
    let server = Server::vllm(move |request| {
        if request.prompt().starts_with("Warming") {
            sent.store(0, Ordering::SeqCst);
        } else if sent.fetch_add(1, Ordering::SeqCst) >= served {
            return Reply::error(503, "busy");
        }
        request.answer("ok")
    });
    let search = format!(
        "search load --backend a={} --task echo.toml --goodput e2e:60000 --format json",
        server.url
    );
    let found = workspace.run(&format!("{search} {flags}")).exits(0).json();
    ["holds_at", "breaks_at"].map(|side| found["backends"][0][side].as_f64().unwrap())
}

#[test]
fn a_load_search_finds_where_a_server_starts_to_refuse() {
    // A trial at concurrency c sends 4c requests.
    assert_eq!(load_boundary(24, "--samples 1"), [6.0, 7.0]);
}

#[test]
fn a_rate_search_brackets_the_rate_at_which_a_server_starts_to_refuse() {
    // A trial sends its rate times its duration, rounded, so a fourth request comes from 35 a
    // second on.
    let [holds, breaks] = load_boundary(3, "--over rate --from 10 --burstiness inf --duration 0.1");
    assert!(
        holds < 35.0 && 35.0 <= breaks && breaks <= holds * 1.1,
        "{holds} to {breaks}"
    );
}

#[test]
fn a_length_search_brackets_the_break_against_a_floor_or_a_baseline() {
    let forgetful = Server::vllm(|request| {
        request.answer(&if request.prompt_tokens() > 3000 {
            "no".into()
        } else {
            solve(request)
        })
    });
    for against in [
        "--min-score 90".into(),
        format!("--backend good={}", Server::solving().url),
    ] {
        let line = format!(
            "search length {against} --backend a={} --task passkey --samples 6 --to 16k --warmup \
             0 --format json",
            forgetful.url
        );
        let found = Workspace::new().run(&line).exits(0).json()["backends"][0].clone();
        let [holds, breaks] = ["holds_at", "breaks_at"].map(|end| found[end].as_f64().unwrap());
        assert!(
            holds <= 3050.0
                && breaks > 3000.0
                && breaks <= holds * 1.1
                && found["trials"].as_array().unwrap().len() <= 7,
            "{found}"
        );
    }
}

#[test]
fn a_pass_that_ends_early_takes_no_pattern_of_rows() {
    let (workspace, server) = (
        Workspace::new(),
        Server::vllm(|request| request.answer("ok")),
    );
    workspace.write_echo_task(64);
    workspace
        .run_on(&server, "--task echo.toml --requests 32 --warmup 0")
        .exits(0);
    let rows = Vec::from_iter(
        server
            .generations()
            .iter()
            .map(|request| request.prompt().parse::<u32>().unwrap()),
    );
    for part in [
        rows.iter().filter(|row| *row % 2 == 0).count(),
        rows.iter().filter(|row| **row < 32).count(),
    ] {
        assert!((8..=24).contains(&part), "{rows:?}");
    }
}

#[test]
fn a_load_search_claims_no_load_that_it_did_not_reach() {
    let (workspace, server) = (
        Workspace::new(),
        Server::vllm(|request| request.answer("ok")),
    );
    workspace.write_echo_task(4);
    let search = format!(
        "search load --backend a={} --task echo.toml --goodput e2e:60000 --format json",
        server.url
    );
    let stopped = workspace
        .run(&format!("{search} --requests 4"))
        .exits(3)
        .says(&["too few requests to reach 8"]);
    assert_eq!(stopped.each("backends", "/holds_at"), [4.0]);
    for from in ["--from 0.4", "--over rate --from 0.001"] {
        workspace
            .run(&format!("{search} {from}"))
            .refuses(&["--from is too low"]);
    }
}

#[test]
fn goodput_is_unknown_where_its_limit_was_not_measured() {
    let server = Server::vllm(|_| {
        crate::support::server::Reply::json(serde_json::json!({
            "choices": [{"index": 0, "text": "a b", "finish_reason": "length"}],
            "usage": {"prompt_tokens": 1, "completion_tokens": 2},
        }))
    });
    let workspace = Workspace::new();
    workspace.write_echo_task(2);
    let with_limit = |limit: &str| {
        let flags = format!("--task echo.toml --goodput {limit}:600000");
        workspace.run_on(&server, &flags).exits(0).result()
    };
    assert!(is_unknown(&with_limit("ttft"), "goodput"));
    assert!(is_unknown(&with_limit("tpot"), "goodput"));
    assert_eq!(with_limit("e2e")["goodput"]["share"], 1.0);
}
