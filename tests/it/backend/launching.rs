//! Servers that a suite starts.

use nix::sys::signal::Signal;

use crate::support::launcher::command;
use crate::support::server::{Ending, Reply, Server, free_port, wait_until};
use crate::support::workspace::{Ran, Workspace, signal};

fn workspace(server: &Server, more: &str) -> Workspace {
    let (workspace, port) = (Workspace::new().with("TARGET", &server.url), free_port());
    workspace.write_echo_task(2);
    workspace.write(
        "suite.toml",
        format!(
            "task = 'echo.toml'\n[[backend]]\nname = 'a'\nurl = \
             'localhost:{port}'\n[backend.launch]\ncommand = '{}'\n{more}",
            command(port)
        ),
    );
    workspace
}

fn all_have_ended(workspace: &Workspace) -> bool {
    let starts = workspace.read("starts");
    let is_running = |line: &str| {
        std::fs::read_to_string(format!("/proc/{}/stat", line.split(' ').next().unwrap()))
            .is_ok_and(|state| !state.contains(") Z"))
    };
    !starts.is_empty() && !starts.lines().any(is_running)
}

#[test]
fn a_matrix_is_started_one_at_a_time_and_afresh_each_round() {
    let workspace = workspace(
        &Server::solving(),
        "env = { VARIANT = '{dtype}' }\nmatrix = { dtype = ['f16', 'f32'] }\nstop-command = 'echo \
         >> stops'",
    );
    let ran = workspace
        .run("run suite.toml --rounds 2 --out run --format json")
        .exits(0);
    assert_eq!(ran.each("results", "/backend"), ["a-f16", "a-f32"]);
    assert_eq!(
        Vec::from_iter(
            workspace
                .read("starts")
                .lines()
                .map(|line| line.split(' ').nth(1).unwrap().to_owned())
        ),
        ["f16", "f32", "f32", "f16"]
    );
    assert_eq!(
        (
            workspace.read("stops").len(),
            workspace
                .read("run/logs/a-f16.log")
                .matches("starting")
                .count()
        ),
        (4, 2)
    );
    assert!(all_have_ended(&workspace));
    workspace
        .run("compare run")
        .says(&["dtype: f16 on a-f16, f32 on a-f32"]);
}

#[test]
fn no_server_outlives_an_interrupt_or_a_kill() {
    for stop in [Signal::SIGINT, Signal::SIGKILL] {
        let server = Server::vllm(|request| {
            if request.number == 1 {
                Reply::ending(Ending::Silent)
            } else {
                request.answer("0")
            }
        });
        let workspace = workspace(&server, "");
        let child = workspace.start("run suite.toml --out run");
        wait_until("a request hangs", || server.generations().len() == 2);
        signal(&child, stop);
        let code = Ran::of(child).code;
        assert!(stop == Signal::SIGKILL || (code == Some(130) && all_have_ended(&workspace)));
        wait_until("the server has ended", || all_have_ended(&workspace));
        workspace.run("resume run").exits(0);
    }
}

#[test]
fn a_port_that_already_answers_is_refused() {
    let workspace = Workspace::new();
    workspace
        .run_on(
            &Server::solving(),
            "--launch 'touch started' --task zeta --data bundled",
        )
        .refuses(&["already answers"]);
    assert!(!workspace.path("started").exists());
}

#[test]
fn a_server_that_dies_or_never_gets_ready_shows_its_log_and_the_others_run() {
    let broken = |name: &str, launch: &str| {
        format!(
            "[[backend]]\nname = '{name}'\nurl = 'localhost:{}'\nlaunch = {{ {launch} }}\n",
            free_port()
        )
    };
    let more = broken("dies", "command = 'echo out of memory; exit 7'")
        + &broken("slow", "command = 'sleep 600', ready-timeout = 1");
    let ran = workspace(&Server::solving(), &more)
        .run("run suite.toml --format json")
        .exits(3)
        .says(&["died at start", "| out of memory", "not ready in 1 s"]);
    assert_eq!(ran.each("results", "/requests/ok"), [2, 0, 0]);
}

#[test]
fn a_neural_magic_config_fills_in_a_launch_command_or_takes_a_url() {
    let server = Server::solving();
    let workspace = workspace(&server, "");
    let arguments = serde_json::json!({
        "nr-qps-pair_": ["2,100", "3,200"],
        "input-len": [8],
        "output-len": [2],
    });
    let config = serde_json::json!({
        "models": ["org/m"],
        "max_model_lens": [512, 1024],
        "sparsity": [],
        "script_name": "benchmark_serving",
        "script_args": arguments,
    });
    workspace.write(
        "config.json",
        serde_json::json!({"configs": [config]}).to_string(),
    );
    assert_eq!(
        workspace
            .run_on(&server, "config.json")
            .exits(0)
            .each("results", "/load/rate"),
        [100.0, 200.0]
    );
    let port = free_port();
    let ran = workspace.run(&format!(
        "run config.json --format json --launch 'export VARIANT={{model}}:{{max_model_len}}; {} # \
         --port {port}'",
        command(port)
    ));
    assert_eq!(ran.exits(0).each("results", "/requests/ok"), [2, 2, 3, 3]);
    assert!(
        ["org/m:512", "org/m:1024"]
            .iter()
            .all(|variant| workspace.read("starts").contains(variant))
    );
}
