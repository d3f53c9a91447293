//! Kills, damage and limits.

use nix::sys::signal::Signal;

use crate::support::server::{Reply, Server, free_port, wait_until};
use crate::support::workspace::{PASSKEY, Ran, Workspace, signal};

#[test]
fn a_run_that_was_killed_before_it_sent_anything_can_be_run_again() {
    let workspace = Workspace::new();
    let child = workspace.start(&format!(
        "run {PASSKEY} --launch 'echo starting; sleep 100 # --port {}' --out run",
        free_port()
    ));
    wait_until("the server has started", || {
        workspace.read("run/logs/server.log").contains("starting")
    });
    signal(&child, Signal::SIGKILL);
    Ran::of(child);
    workspace
        .run("resume run")
        .refuses(&["same `run` command again"]);
    workspace.write("run/notes.txt", "mine");
    workspace
        .run_on(&Server::solving(), &format!("{PASSKEY} --out run"))
        .refuses(&["never overwritten"]);
    std::fs::remove_file(workspace.path("run/notes.txt")).unwrap();
    workspace
        .run_on(&Server::solving(), &format!("{PASSKEY} --out run"))
        .exits(0);
}

#[test]
fn the_log_of_the_only_server_is_kept_when_it_dies_at_start() {
    let workspace = Workspace::new();
    let line = format!(
        "run {PASSKEY} --launch 'echo no GPU; exit 1 # --port {}' --out run",
        free_port()
    );
    for _ in 0..2 {
        workspace
            .run(&line)
            .refuses(&["The whole log is in run/logs"]);
        assert_eq!(workspace.read("run/logs/server.log"), "no GPU\n");
    }
}

#[test]
fn an_altered_prompt_is_never_sent() {
    let workspace = Workspace::new();
    workspace.write_echo_task(1);
    let refusing = Server::vllm(|_| Reply::error(400, "no"));
    workspace
        .run_on(&refusing, "--task echo.toml --warmup 0 --out run")
        .exits(3);
    // So short a frame holds its text as it is.
    let mut bytes = std::fs::read(workspace.path("run/prompts.jsonl.zst")).unwrap();
    let place = bytes.windows(3).position(|own| own == b"\"0\"").unwrap();
    bytes[place + 1] ^= 1;
    workspace.write("run/prompts.jsonl.zst", bytes);
    workspace
        .run("resume run --retry-failed")
        .refuses(&["damaged at sample 0"]);
    assert_eq!(refusing.generations().len(), 1);
}

#[test]
fn a_page_that_could_not_be_written_is_not_claimed() {
    let (workspace, server) = (Workspace::new(), Server::solving());
    workspace.write_echo_task(1);
    let ran = workspace
        .run_after(
            "ulimit -f 10",
            &format!("run --backend a={} --task echo.toml --out run", server.url),
        )
        .exits(3);
    assert!(
        !workspace.path("run/report.html").exists() && !ran.err.contains("with report.html"),
        "{}",
        ran.err
    );
}

#[test]
fn too_many_requests_are_refused_before_any_prompt_is_made() {
    let (workspace, server) = (Workspace::new(), Server::solving());
    workspace
        .run_on(
            &server,
            "--task passkey --lengths 200 --samples 20000 --rounds 1000",
        )
        .refuses(&["20000000 requests"]);
    assert!(
        server
            .seen()
            .iter()
            .all(|request| request.path != "/tokenize")
    );
    workspace.write_echo_task(10_001);
    workspace
        .run_on(&server, "--task echo.toml --rounds 1000")
        .refuses(&["over 10000 rows", "--samples"]);
    assert!(server.seen().len() < 30);
}
