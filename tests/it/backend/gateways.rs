//! Servers behind gateways and routers.

use std::sync::{Arc, Barrier};

use serde_json::json;

use crate::support::server::{Ending, Reply, Server, describe, wait_until};
use crate::support::workspace::{Ran, Workspace};

fn workspace(rows: usize) -> Workspace {
    let workspace = Workspace::new();
    workspace.write_echo_task(rows);
    workspace
}

#[test]
fn a_whole_reply_ends_though_its_connection_stays_open() {
    let server = Server::vllm(|request| Reply {
        ending: Ending::Silent,
        ..request.answer(&request.prompt())
    });
    let workspace = workspace(1);
    workspace
        .run_on(
            &server,
            "--task echo.toml --warmup 0 --silence-timeout 20 --out run",
        )
        .exits(0);
    let timing = &workspace.timed_records("run")[0]["timing"];
    assert_eq!(timing["end_us"], timing["last_token_us"].as_u64().unwrap());
}

#[test]
fn a_logprobs_pass_that_half_fails_leaves_the_run_incomplete() {
    let server = Server::vllm(|request| {
        match request.body["logprobs"].is_number() && request.number % 2 == 0 {
            true => Reply::error(500, "no"),
            false => request.answer("a"),
        }
    });
    workspace(4)
        .run(&format!(
            "run --backend a={} --task echo.toml --logprobs",
            server.url
        ))
        .exits(3)
        .says(&["The run is incomplete", "--retry-failed"]);
}

#[test]
fn a_llama_cpp_router_is_asked_about_one_model() {
    let router = |second: &'static str| {
        Server::start(move |request| {
            let entry =
                |id, status| json!({"id": id, "owned_by": "llamacpp", "status": {"value": status}});
            let window =
                |tokens| Reply::json(json!({"default_generation_settings": {"n_ctx": tokens}}));
            match request.path.as_str() {
                "/v1/models" => Reply::json(
                    json!({"data": [entry("first", "unloaded"), entry("second", second)]}),
                ),
                "/props" => window(0),
                "/props?model=first" => window(512),
                "/props?model=second" => window(4096),
                _ => Reply::error(404, "no such route"),
            }
        })
    };
    let probe =
        |server: &Server, keys| Workspace::new().run(&format!("probe {}{keys}", server.url));
    probe(&router("loaded"), "")
        .exits(0)
        .says(&["model second context 4096"]);
    probe(&router("loaded"), ",model=first")
        .exits(0)
        .says(&["context 512"]);
    probe(&router("unloaded"), "").refuses(&["model=NAME from: first, second"]);
}

#[test]
fn arrivals_go_on_while_a_server_is_asked_whether_it_is_there() {
    let may_answer = Arc::new(Barrier::new(2));
    let server = Server::start({
        let (may_answer, asked) = (may_answer.clone(), std::sync::Once::new());
        move |request| {
            if request.generates() {
                return if request.number < 5 {
                    Reply::error(503, "busy")
                } else {
                    request.answer("a")
                };
            }
            if request.number >= 5 && request.path == "/v1/models" {
                asked.call_once(|| {
                    may_answer.wait();
                });
            }
            describe("vllm", request)
        }
    });
    let workspace = workspace(40);
    let child = workspace.start(&format!(
        "run --backend a={} --task echo.toml --warmup 0 --rate 50 --burstiness inf --out run",
        server.url
    ));
    wait_until("all have been sent", || server.generations().len() == 40);
    may_answer.wait();
    Ran::of(child).exits(3);
    let waited = |record: &serde_json::Value| {
        record["timing"]["sent_us"].as_u64().unwrap() - record["timing"]["due_us"].as_u64().unwrap()
    };
    assert!(
        workspace
            .timed_records("run")
            .iter()
            .all(|record| waited(record) < 20_000_000),
        "they waited for the question to time out"
    );
}
