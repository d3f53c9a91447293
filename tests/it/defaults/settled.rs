//! If we can tell which flag is needed, we act as if it had been given.

use super::{REQUESTS, on_both, workspace};
use crate::support::faulty_engine::SOUND;
use crate::support::server::{Reply, Server};
use crate::support::solver::solve;
use crate::support::workspace::{PASSKEY, Workspace};

fn wrong_on(is_wrong: fn(usize) -> bool) -> Server {
    Server::vllm(move |request| {
        if is_wrong(request.number) {
            request.answer("no")
        } else {
            request.answer(&solve(request))
        }
    })
}

#[test]
fn one_flip_has_more_samples_drawn_and_a_later_run_pairs_with_them() {
    let (workspace, right) = (Workspace::new(), Server::solving());
    let ran = on_both(
        &workspace,
        [&right, &wrong_on(|number| number == 3)],
        &format!("{PASSKEY} --gate --out run"),
    )
    .exits(0);
    assert_eq!(ran.each("comparisons", "/pairs"), [256]);
    workspace
        .run("baseline run --backend a --out stored")
        .exits(0);
    assert_eq!(
        workspace
            .run_on(&right, "--baseline stored --gate")
            .exits(0)
            .each("comparisons", "/pairs"),
        [256]
    );
    on_both(
        &workspace,
        [&right, &wrong_on(|number| number == 3)],
        &format!("{PASSKEY} --gate --samples 64"),
    )
    .exits(4);
}

#[test]
fn drawing_on_ends_at_its_cap() {
    let ran = on_both(
        &Workspace::new(),
        [
            &Server::solving(),
            &wrong_on(|number| number == 3 || number > 80 && number % 24 == 0),
        ],
        &format!("{PASSKEY} --gate"),
    );
    assert!(ran.exits(4).each("comparisons", "/pairs")[0].as_u64() <= Some(512));
}

#[test]
fn a_gate_on_scores_waits_when_it_is_asked_to() {
    let busy = || {
        Server::vllm(|request| match request.number {
            2 => Reply {
                headers: "retry-after: 0\r\n".into(),
                ..Reply::error(429, "slow down")
            },
            _ => request.answer(&solve(request)),
        })
    };
    let (workspace, right) = (Workspace::new(), Server::solving());
    on_both(&workspace, [&right, &busy()], &format!("{PASSKEY} --gate"))
        .exits(0)
        .warns("retried");
    on_both(
        &workspace,
        [&right, &busy()],
        &format!("{PASSKEY} --gate --rate 500"),
    )
    .exits(3);
}

#[test]
fn a_baseline_keeps_what_its_limits_need_and_one_that_lacks_it_is_refused_first() {
    let (workspace, server) = (workspace(), SOUND.serve());
    workspace
        .run_on(
            &server,
            &format!("{PASSKEY} --samples 8 --max-diverged 0 --max-kl auto --out run"),
        )
        .exits(0);
    workspace.run("baseline run --out stored").exits(0);
    assert!(
        workspace
            .read("stored/records.jsonl")
            .contains(r#""pass":"logprobs""#)
    );
    std::fs::remove_file(workspace.path("stored/kl.jsonl")).unwrap();
    let candidate = SOUND.serve();
    workspace
        .run_on(&candidate, "--baseline stored --gate")
        .refuses(&["the baseline stored lacks"]);
    assert!(candidate.generations().is_empty());
}

#[test]
fn the_first_404_ends_a_backend_and_names_its_cause() {
    let server = Server::vllm(|_| Reply::error(404, "no such route"));
    workspace()
        .run_on(&server, PASSKEY)
        .exits(3)
        .says(&["--api chat"]);
    assert!(server.generations().len() < 8);
    workspace()
        .run_on(&server, REQUESTS)
        .exits(3)
        .says(&["model=NAME"]);
}

#[test]
fn an_undecided_early_stop_looks_only_a_few_dozen_times() {
    let workspace = Workspace::new();
    workspace.write_echo_task(1500);
    let echo = |every: usize| {
        Server::vllm(move |request| {
            request.answer(&if request.number % every == 10 {
                "no".into()
            } else {
                request.prompt()
            })
        })
    };
    workspace
        .run_on(
            &echo(1),
            "--task echo.toml --warmup 0 --concurrency 8 --out base",
        )
        .exits(0);
    let ran = workspace.run_on(&echo(20), "--baseline base --gate --stop-early --out run");
    assert_eq!(ran.result()["requests"]["ok"], 1500);
    assert!(workspace.read("run/passes.jsonl").lines().count() < 30);
}

#[test]
fn a_passing_failure_does_not_take_the_chats_out() {
    let flaking = crate::support::server::Server::vllm(|request| {
        if request.prompt().contains("Be brief.") && request.max_tokens() == 1 {
            return crate::support::server::Reply::error(500, "try again");
        }
        request.answer("a b")
    });
    let ran = workspace().run_on(&flaking, "quick-parity --lengths 64");
    assert!(ran.each("results", "/task").contains(&"chats".into()));
}
