//! Against a real llama.cpp. `PARIBENCH_LLAMACPP` is a command that takes a port and flags, and
//! serves SmolLM2-135M-Instruct with the weights that `WEIGHTS` names.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::support::server::{free_port, wait_until};
use crate::support::workspace::{Ran, Workspace};

const EDITS: &str = "--task instructcoder --data bundled --max-tokens 40";

fn serve_command(port: u16) -> String {
    format!(
        "{} {port}",
        std::env::var("PARIBENCH_LLAMACPP").expect("PARIBENCH_LLAMACPP starts llama.cpp")
    )
}

/// Killed when dropped.
struct Llama(Child);

impl Llama {
    fn start(port: u16, workspace: &Workspace) -> Llama {
        let child = Command::new("sh")
            .args(["-c", &serve_command(port)])
            .process_group(0)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let llama = Llama(child.unwrap());
        wait_until("llama.cpp is ready", || {
            workspace.run(&format!("probe localhost:{port}")).code == Some(0)
        });
        llama
    }
}

impl Drop for Llama {
    fn drop(&mut self) {
        let _ = nix::sys::signal::killpg(
            nix::unistd::Pid::from_raw(self.0.id() as i32),
            nix::sys::signal::SIGKILL,
        );
        let _ = self.0.wait();
    }
}

fn launched(name: &str, command: impl Fn(u16) -> String) -> String {
    let port = free_port();
    format!(
        "[[backend]]\nname = '{name}'\nurl = 'localhost:{port}'\nlaunch.command = '{}'\n",
        command(port)
    )
}

#[test]
#[ignore = "needs PARIBENCH_LLAMACPP"]
fn a_killed_server_resumes_to_the_scores_of_an_unbroken_run() {
    let (workspace, port) = (Workspace::new(), free_port());
    let line = format!(
        "run --backend a=localhost:{port} {EDITS} --task passkey --lengths 256 --samples 8 \
         --format json"
    );
    let llama = Llama::start(port, &workspace);
    let unbroken = workspace.run(&format!("{line} --out unbroken")).exits(0);
    let child = workspace.start(&format!("{line} --out broken"));
    wait_until("three are recorded", || {
        workspace.timed_records("broken").len() >= 3
    });
    drop(llama);
    Ran::of(child).exits(3).warns("backend_gave_up");

    let _restarted = Llama::start(port, &workspace);
    assert_eq!(
        workspace
            .run("resume broken --retry-failed --format json")
            .exits(0)
            .each("results", "/score"),
        unbroken.each("results", "/score")
    );
    assert!(unbroken.each("results", "/score/mean")[1].as_f64().unwrap() > 0.5);
    assert_eq!(
        workspace
            .run("compare unbroken broken --format json")
            .each("comparisons", "/parity/identical"),
        [8, 8]
    );
}

#[test]
#[ignore = "needs PARIBENCH_LLAMACPP"]
fn speculation_keeps_parity_and_four_bit_weights_diverge() {
    let workspace = Workspace::new();
    let drafting = |port| {
        serve_command(port)
            + " --spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 6"
    };
    workspace.write(
        "suite.toml",
        launched("plain", serve_command)
            + &launched("ngram", drafting)
            + &launched("q4", |port| format!("WEIGHTS=Q4_0 {}", serve_command(port))),
    );
    let ran = workspace
        .run(&format!(
            "run suite.toml {EDITS} --samples 8 --logprobs --out run --format json"
        ))
        .exits(0);
    assert!(
        ran.json()["results"][1]["speculation"]["acceptance_rate"]
            .as_f64()
            .unwrap()
            > 0.0
    );
    let diverged = workspace
        .run("gate run --max-diverged 0 --format json")
        .exits(1)
        .each("comparisons", "/parity/diverged");
    assert!(
        diverged[0] == 0 && diverged[1].as_u64().unwrap() > 0,
        "{diverged:?}"
    );
}

#[test]
#[ignore = "needs PARIBENCH_LLAMACPP"]
fn the_quick_gate_passes_speculation_and_fails_a_wrong_rope_base() {
    let workspace = Workspace::new();
    let backend = |name: &str, flags: &str| {
        let file = format!("{name}.toml");
        workspace.write(
            &file,
            launched(name, |port| {
                format!("{} -np 2 --no-kv-unified {flags}", serve_command(port))
            }),
        );
        file
    };
    let port = free_port();
    let launch = format!("--launch '{} -np 2 --no-kv-unified'", serve_command(port));
    workspace
        .run(&format!(
            "run quick-long-context --task ladder --lengths 256 --samples 8 --max-tokens 24 \
             --concurrency 1 --backend f32=localhost:{port} {launch} --out reference"
        ))
        .exits(0);
    workspace.run("baseline reference --out stored").exits(0);
    let drafting = backend(
        "ngram",
        "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 6",
    );
    let harmless = workspace
        .run(&format!(
            "run {drafting} --baseline stored --gate --max-kl floor --format json"
        ))
        .exits(0);
    assert_eq!(harmless.each("comparisons", "/kl/coverage"), ["all"]);
    let faulty = backend("rope", "--rope-freq-base 10000");
    workspace
        .run(&format!(
            "run {faulty} --baseline stored --gate --stop-early"
        ))
        .exits(1)
        .says(&["Where KL is worst"]);
}

#[test]
#[ignore = "needs PARIBENCH_LLAMACPP"]
fn equal_work_makes_throughput_comparable_with_four_bit_weights() {
    let workspace = Workspace::new();
    let rounded = |port| format!("WEIGHTS=Q4_0 {}", serve_command(port));
    workspace.write(
        "suite.toml",
        launched("f32", serve_command) + &launched("q4", rounded),
    );
    let ran = workspace
        .run(&format!(
            "run suite.toml {EDITS} --samples 4 --equal-work --out run --format json"
        ))
        .exits(0);
    let tokens = ran.each("results", "/output_tokens");
    assert_eq!(tokens[0], tokens[1]);
    let ratios = workspace
        .run("compare run --format json")
        .each("comparisons", "/speed/output_tokens_per_s/ratio");
    assert!(ratios[0].is_f64());
}

#[test]
#[ignore = "needs PARIBENCH_LLAMACPP and PARIBENCH_TOKENIZER"]
fn check_passes_llama_cpp_and_fails_it_for_another_chat_template() {
    let (port, model) = (free_port(), std::env::var("PARIBENCH_TOKENIZER").unwrap());
    let rules = "api.usage,sampling.top-k,prompt.spaces,prompt.chat,cache.warm --longest 32";
    let ran = Workspace::new()
        .run(&format!(
            "check localhost:{port} --launch '{} --chat-template zephyr' --tokenizer {model} \
             --only {rules} --format json",
            serve_command(port)
        ))
        .exits(1);
    assert_eq!(
        ran.each("checks", "/verdict"),
        ["pass", "pass", "pass", "fail", "pass"]
    );
}

#[cfg(feature = "engine")]
#[test]
#[ignore = "needs PARIBENCH_LLAMACPP and the hub"]
fn the_embedded_engine_writes_what_llama_cpp_writes() {
    let workspace = Workspace::online();
    let embedded = |port| {
        format!(
            "{} embedded-server --port {port}",
            crate::support::workspace::BINARY
        )
    };
    workspace.write(
        "suite.toml",
        launched("llama", serve_command) + &launched("embedded", embedded),
    );
    workspace
        .run(&format!(
            "run suite.toml {EDITS} --task zeta --task passkey --lengths 400 --samples 4 --out run"
        ))
        .exits(0);
    assert_eq!(
        workspace
            .run("compare run --format json")
            .each("comparisons", "/parity/identical"),
        [4, 4, 4]
    );
}

#[cfg(feature = "engine")]
#[test]
#[ignore = "needs the hub"]
fn the_demo_catches_its_planted_fault_on_one_screen() {
    let workspace = Workspace::online();
    let ran = workspace.run("demo --out run").exits(0).says(&[
        "The fault is planted",
        "of 2 cells, and the score in 0",
        "look at RoPE",
        "It is worst in sample",
        "paribench run quick-parity",
    ]);
    assert!(!ran.out.contains("in 0 of 2 cells"), "{}", ran.out);
    assert!(ran.out.lines().count() <= 24, "{}", ran.out);
    let report = workspace.run("report run --format json");
    assert_eq!(
        report.each("results", "/backend"),
        ["f32", "bad-rope"].repeat(2)
    );
    assert!(
        report
            .each("results", "/score/mean")
            .iter()
            .all(|score| score.as_f64() > Some(0.0))
    );
}
