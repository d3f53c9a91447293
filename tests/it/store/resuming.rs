//! Nothing finished is lost, or sent twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::Signal;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::support::server::{Ending, Reply, Request, Server, describe, wait_until};
use crate::support::workspace::{Ran, Workspace, signal};

/// Wrong on every prompt with a 7.
fn mostly_right(request: &Request) -> Reply {
    request.answer(&request.prompt().replace('7', "no"))
}

fn with_rows(rows: usize) -> Workspace {
    let workspace = Workspace::new();
    workspace.write_echo_task(rows);
    workspace
}

const ECHO: &str = "--task echo.toml --warmup 0 --out run";

#[test]
fn after_any_signal_only_the_missing_are_sent() {
    for (stop, code) in [
        (Signal::SIGINT, Some(130)),
        (Signal::SIGTERM, Some(130)),
        (Signal::SIGKILL, None),
    ] {
        let workspace = with_rows(100);
        let server = Server::vllm(|request| {
            if request.number == 60 {
                Reply::ending(Ending::Silent)
            } else {
                mostly_right(request)
            }
        });
        let child = workspace.start(&format!("run --backend a={} {ECHO}", server.url));
        wait_until("60 are recorded", || {
            workspace.timed_records("run").len() == 60 && server.generations().len() == 61
        });
        workspace
            .run("resume run")
            .refuses(&["another paribench is writing"]);
        signal(&child, stop);
        let stopped = Ran::of(child);
        assert_eq!(stopped.code, code);
        if code.is_some() {
            stopped.says(&["0/60", "40 requests were not sent", "paribench resume run"]);
        }
        workspace.write(
            "run/records.jsonl",
            workspace.read("run/records.jsonl") + "{\"cell\":{\"ta",
        );
        workspace.run("report run").exits(3);

        let result = workspace.run("resume run --format json").exits(0).result();
        assert_eq!(
            (
                &result["score"]["mean"],
                workspace.timed_records("run").len(),
                server.generations().len()
            ),
            (&json!(0.81), 100, 101)
        );
        let records = workspace.timed_records("run");
        let busy_us = records[59]["timing"]["end_us"].as_f64().unwrap()
            + records[99]["timing"]["end_us"].as_f64().unwrap();
        assert_eq!(
            result["duration_s"],
            busy_us / 1e6,
            "the pause is no part of the duration"
        );
    }
}

#[test]
fn a_log_cut_at_any_byte_resumes_to_the_same_scores() {
    let (workspace, server) = (with_rows(12), Server::vllm(mostly_right));
    let unbroken = workspace
        .run_on(&server, &format!("{ECHO} --concurrency 1,3 --rounds 2"))
        .exits(0)
        .each("results", "/score");
    let (log, scores) = (
        workspace.read("run/records.jsonl"),
        workspace.read("run/scores.jsonl"),
    );
    let first_end = log.find('\n').unwrap();
    let mut rng = rand::rngs::ChaCha8Rng::seed_from_u64(0);
    for cut in [0, first_end - 1, first_end, first_end + 1, log.len()]
        .into_iter()
        .chain([(); 20].map(|()| rng.random_range(0..log.len())))
    {
        workspace.write("run/records.jsonl", &log[..cut]);
        workspace.write(
            "run/scores.jsonl",
            &scores[..cut * scores.len() / log.len()],
        );
        let (kept, sent_before) = (
            log[..(cut + 1).min(log.len())].matches('\n').count(),
            server.generations().len(),
        );
        assert_eq!(
            workspace
                .run("resume run --format json")
                .exits(0)
                .each("results", "/score"),
            unbroken,
            "cut at {cut}"
        );
        assert_eq!(
            server.generations().len() - sent_before,
            48 - kept,
            "cut at {cut}"
        );
    }
}

#[test]
fn a_full_disk_stops_the_run_and_loses_nothing() {
    let (workspace, server) = (with_rows(100), Server::vllm(mostly_right));
    workspace
        .run_after(
            "ulimit -f 40",
            &format!("run --backend a={} {ECHO}", server.url),
        )
        .exits(3)
        .says(&["cannot write", "paribench resume"]);
    assert_eq!(
        workspace.run("resume run --format json").exits(0).result()["score"]["mean"],
        0.81
    );
    assert_eq!(workspace.timed_records("run").len(), 100);
}

#[test]
fn failures_are_sent_again_only_when_asked() {
    let (workspace, server) = (
        with_rows(5),
        Server::vllm(|request| {
            if request.number == 2 {
                Reply::error(500, "oops")
            } else {
                mostly_right(request)
            }
        }),
    );
    workspace.run_on(&server, ECHO).exits(3);
    workspace
        .run("resume run")
        .exits(3)
        .says(&["every planned request has been sent"]);
    let result = workspace
        .run("resume run --retry-failed --format json")
        .exits(0)
        .result();
    assert_eq!(
        (
            &result["requests"]["total"],
            &result["score"]["mean"],
            server.generations().len()
        ),
        (&json!(5), &json!(1.0), 6)
    );
}

#[test]
fn changed_data_template_or_model_is_refused() {
    let (workspace, swapped) = (with_rows(2), Arc::new(AtomicBool::new(false)));
    let is_swapped = swapped.clone();
    let server = Server::start(move |request| match request.path.as_str() {
        "/v1/models" if is_swapped.load(Ordering::SeqCst) => {
            Reply::json(json!({"data": [{"id": "other", "owned_by": "vllm"}]}))
        }
        "/v1/completions" => Reply::error(500, "oops"),
        _ => describe("vllm", request),
    });
    workspace.write("words.jinja", "Say {{ question }}");
    workspace
        .run_on(&server, &format!("{ECHO} --template words.jinja"))
        .exits(3);
    for file in ["echo.jsonl", "echo.toml", "words.jinja"] {
        let original = workspace.read(file);
        workspace.write(file, original.clone() + "\n ");
        workspace
            .run("resume run --retry-failed")
            .refuses(&[file, "has changed"]);
        workspace.write(file, original);
    }
    swapped.store(true, Ordering::SeqCst);
    workspace
        .run("resume run --retry-failed")
        .refuses(&["model of backend a has changed"]);
}

#[test]
fn changed_request_fields_or_launch_are_refused() {
    let (workspace, server) = (with_rows(2), Server::vllm(|_| Reply::error(500, "oops")));
    let suite = |top_k: u32, dtype: &str| {
        let served = format!(
            "name = 'a'\nurl = '{}'\nextra-body = {{ top_k = {top_k} }}",
            server.url
        );
        format!(
            "[[backend]]\n{served}\n[[backend]]\nname = 'b'\nurl = 'localhost:1'\nlaunch.command \
             = 'false --dtype {dtype}'"
        )
    };
    workspace.write("suite.toml", suite(1, "bf16"));
    workspace.run(&format!("run suite.toml {ECHO}")).exits(3);
    let resume = "resume run --retry-failed --suite suite.toml";
    workspace.run(resume).exits(3);
    workspace
        .run(&format!("{resume} --backend a={},model=other", server.url))
        .refuses(&["model"]);
    workspace.write("suite.toml", suite(50, "bf16"));
    workspace
        .run(resume)
        .refuses(&["request fields of backend a have changed"]);
    workspace.write("suite.toml", suite(1, "int4"));
    workspace
        .run(resume)
        .refuses(&["launch of backend b has changed"]);
}

#[test]
fn a_withheld_body_field_is_asked_for_again_and_never_sent_hidden() {
    let (workspace, server) = (with_rows(1), Server::vllm(|_| Reply::error(500, "oops")));
    let fields = "--extra-body '{\"api_key\": \"hush\", \"prompt_cache_key\": \"team\"}'";
    workspace
        .run_on(&server, &format!("{ECHO} {fields}"))
        .exits(3);
    assert!(
        workspace
            .read("run/run.json")
            .contains("\"prompt_cache_key\": \"team\"")
    );
    workspace
        .run("resume run --retry-failed")
        .refuses(&["--extra-body"]);
    workspace
        .run_on(&server, "--baseline run")
        .refuses(&["--extra-body"]);
    workspace
        .run(&format!("resume run --retry-failed {fields}"))
        .exits(3);
    assert_eq!(
        Vec::from_iter(
            server
                .generations()
                .iter()
                .map(|request| request.body["api_key"].clone())
        ),
        ["hush"; 2]
    );
}

#[test]
fn with_a_line_deleted_no_score_passes_to_another_answer() {
    let (workspace, server) = (with_rows(20), Server::vllm(mostly_right));
    workspace.run_on(&server, ECHO).exits(0);
    let scored = || workspace.run("report run --format predictions").out;
    let (whole, log) = (scored(), workspace.read("run/records.jsonl"));
    workspace.write("run/records.jsonl", log.split_once('\n').unwrap().1);
    workspace
        .run("report run --format json")
        .exits(3)
        .warns("not_scored");
    workspace.run("resume run").exits(0);
    assert_eq!(scored(), whole);
}

#[test]
fn a_long_log_is_read_to_its_end_and_damage_is_named_by_its_line() {
    let (workspace, server) = (with_rows(2), Server::vllm(mostly_right));
    workspace.run_on(&server, ECHO).exits(0);
    let padded = "\n".repeat(2047) + &workspace.read("run/records.jsonl");
    workspace.write("run/records.jsonl", &padded);
    assert_eq!(
        workspace.run("report run --format json").exits(0).result()["requests"]["ok"],
        2
    );
    workspace.write("run/records.jsonl", padded + "oops\n");
    workspace
        .run("report run")
        .refuses(&["records.jsonl:2050 is damaged"]);
}

#[test]
fn a_gated_run_resumes_from_any_folder_and_without_its_baseline() {
    let (workspace, server) = (with_rows(2), Server::vllm(mostly_right));
    workspace
        .run_on(&server, "--task echo.toml --out base")
        .exits(0);
    workspace
        .run_on(&server, "--baseline base --gate --out run")
        .exits(4);
    workspace.run_after("cd run", "resume .").exits(4);
    std::fs::remove_dir_all(workspace.path("base")).unwrap();
    workspace
        .run("resume run")
        .exits(4)
        .says(&["0/2", "a against a (baseline)"]);
}

#[test]
fn a_mistyped_scorer_is_corrected_without_sending_again() {
    let (workspace, server) = (with_rows(2), Server::vllm(mostly_right));
    let task = workspace.read("echo.toml");
    let score_with = |command: &str| {
        workspace.write(
            "echo.toml",
            task.replace(
                "'exact'",
                &format!("{{ kind = 'command', command = '{command}' }}"),
            ),
        )
    };
    score_with("no-such-scorer");
    workspace
        .run_on(&server, ECHO)
        .exits(3)
        .says(&["--task FILE"]);
    score_with("sed s/.*/0.25/");
    assert_eq!(
        workspace
            .run("score run --task echo.toml --format json")
            .exits(0)
            .result()["score"]["mean"],
        0.25
    );
    workspace
        .run("score run --task zeta")
        .refuses(&["no scored task `zeta`"]);
    workspace.run("score run").refuses(&["--allow-code"]);
    workspace
        .run_on(&server, "--baseline run")
        .refuses(&["--allow-code"]);
    assert_eq!(server.generations().len(), 2);
}

#[test]
fn a_refused_run_leaves_a_linked_folder_as_it_was() {
    let (workspace, server) = (with_rows(1), Server::vllm(mostly_right));
    std::fs::create_dir(workspace.path("disk")).unwrap();
    std::os::unix::fs::symlink("disk", workspace.path("run")).unwrap();
    workspace
        .run_on(
            &server,
            "--task passkey --lengths 300000 --samples 1 --out run",
        )
        .exits(2);
    assert!(
        workspace.path("run").is_symlink()
            && std::fs::read_dir(workspace.path("disk")).unwrap().count() == 0
    );
}

#[test]
fn a_folder_is_never_overwritten_and_a_newer_format_is_named() {
    let (workspace, server) = (with_rows(1), Server::vllm(mostly_right));
    workspace.run_on(&server, ECHO).exits(0);
    let records = workspace.read("run/records.jsonl");
    workspace
        .run_on(&server, ECHO)
        .refuses(&["never overwritten"]);
    assert_eq!(workspace.read("run/records.jsonl"), records);
    workspace.write(
        "run/run.json",
        workspace
            .read("run/run.json")
            .replace("\"format\": 1", "\"format\": 2"),
    );
    workspace
        .run("report run")
        .refuses(&["format 2", "newer release"]);
}
