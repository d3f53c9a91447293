//! `--stop-early`, on scores.

use crate::support::server::{Reply, Server, describe};
use crate::support::workspace::Workspace;

const WORK: &str = "--task passkey --lengths 400,200 --samples 120 --warmup 0";

fn with_baseline() -> Workspace {
    let workspace = Workspace::new();
    workspace
        .run_on(&Server::solving(), &format!("{WORK} --out baseline"))
        .exits(0);
    workspace
}

#[test]
fn each_cell_stops_once_it_has_passed_and_the_run_at_its_first_failure() {
    let (workspace, healthy) = (with_baseline(), Server::solving());
    let line = "--baseline baseline --gate --stop-early";
    workspace
        .run_on(&healthy, &format!("{line} --out healthy"))
        .exits(0)
        .says(&["decided after 101 samples"]);
    // The gate is not looked at after every wave.
    assert_eq!(healthy.generations().len(), 2 * 104);
    workspace.run("gate baseline healthy").exits(0);
    workspace
        .run("gate baseline healthy --max-score-drop 4")
        .exits(4);
    workspace
        .run("baseline healthy --out stored")
        .refuses(&["--stop-early"]);

    let broken = Server::vllm(|request| request.answer("no"));
    workspace
        .run_on(&broken, &format!("{line} --out broken"))
        .exits(1);
    // Two checks share the level, which takes one more sample than the worked value.
    let mut sent = broken.generations();
    sent.retain(|request| request.body["logprobs"].is_null());
    assert!(
        sent.len() == 9 && sent.iter().all(|request| request.prompt_tokens() < 200),
        "{}",
        sent.len()
    );
    let depths = Vec::from_iter(sent.iter().map(|request| {
        request.prompt().find("The pass key is").unwrap() * 4 / request.prompt().len()
    }));
    assert!(
        (0..4).all(|quarter| depths.contains(&quarter)),
        "{depths:?}"
    );
    workspace
        .run("gate baseline broken --max-score-drop 99")
        .exits(4)
        .says(&["it was not sent"]);
    workspace
        .run("resume broken")
        .exits(1)
        .says(&["every planned request has been sent"]);
}

#[test]
fn a_run_that_lost_its_server_goes_on_to_the_same_end() {
    let workspace = with_baseline();
    let dying = Server::start(|request| match request.number {
        30.. => Reply::error(500, "gone"),
        _ if request.generates() => request.answer(&crate::support::solver::solve(request)),
        _ => describe("vllm", request),
    });
    workspace
        .run_on(&dying, "--baseline baseline --gate --stop-early --out run")
        .exits(3);
    let healthy = Server::solving();
    workspace
        .run(&format!(
            "resume run --retry-failed --backend a={}",
            healthy.url
        ))
        .exits(0);
    assert!(healthy.generations().len() < 200);
}

#[test]
fn it_needs_a_gate_that_can_be_decided_early() {
    let (workspace, server) = (with_baseline(), Server::solving());
    workspace
        .run_on(&server, &format!("{WORK} --stop-early"))
        .refuses(&["--baseline"]);
    workspace
        .run_on(
            &server,
            "--baseline baseline --gate --stop-early --max-slowdown 5",
        )
        .refuses(&["whole rounds"]);
}
