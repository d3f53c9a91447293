//! What is no evidence never passes.

use serde_json::json;

use super::{QUICK, REQUESTS, on_both, run_both, workspace};
use crate::support::faulty_engine::{Engine, Fault, SOUND, Trigger, faulty};
use crate::support::server::{Reply, Server};
use crate::support::workspace::{PASSKEY, Workspace};

#[test]
fn raw_logits_are_named_and_rounded_logprobs_are_no_fault() {
    let raw = faulty(Fault::RawLogits, Trigger::Always);
    for flags in [QUICK.to_owned(), format!("{REQUESTS} --gate")] {
        run_both([raw, raw], &flags)
            .exits(4)
            .says(&["no distribution"]);
    }
    let rounded = faulty(Fault::OneDecimal, Trigger::Always);
    run_both([SOUND, rounded], QUICK).exits(0);
    run_both([rounded, SOUND], &format!("{QUICK} --max-kl 0.003")).exits(0);
}

#[test]
fn empty_answers_are_no_agreement() {
    let mute = Engine {
        answer_tokens: 0,
        ..SOUND
    };
    let ran = run_both([mute, mute], QUICK)
        .exits(4)
        .says(&["neither has an answer"]);
    assert_eq!(ran.each("comparisons", "/parity/identical"), [0, 0]);
}

#[test]
fn a_side_is_not_gated_against_itself() {
    let (workspace, server) = (Workspace::new(), Server::solving());
    on_both(&workspace, [&server, &server], &format!("{PASSKEY} --gate")).refuses(&["one server"]);
    assert!(server.generations().is_empty());
    workspace
        .run_on(&server, &format!("{PASSKEY} --out run"))
        .exits(0);
    workspace.run("baseline run --out stored").exits(0);
    for line in ["gate run run", "gate stored run"] {
        workspace.run(line).refuses(&["the same run"]);
    }
    workspace
        .run_on(&server, "--baseline stored --gate")
        .exits(0);
}

#[test]
fn long_numbers_keep_every_digit() {
    let calling = |number: &'static str| {
        Server::vllm(move |request| {
            let call = json!({"index": 0, "function": {"name": "pay", "arguments": format!("{{\"to\": {number}}}")}});
            Reply::stream([
                json!({"choices": [{"delta": {"tool_calls": [call]}}]}),
                request.chunk("", Some("tool_calls")),
            ])
        })
    };
    let [a, b] = ["10000000000000000000001", "10000000000000000000002"].map(calling);
    let workspace = workspace();

    let row = r#"{"id": 1, "messages": [{"role": "user", "content": "Pay."}], "metadata": {"to": 10000000000000000000001}}"#;
    for (name, text) in [
        ("lines.jsonl", row.to_owned()),
        ("array.json", format!("[\n{row}]")),
    ] {
        workspace.write(name, text);
        let ran = on_both(
            &workspace,
            [&a, &b],
            &format!("--task requests --data {name} --out run-{name} --logprobs"),
        );
        assert_eq!(
            workspace
                .run(&format!("compare run-{name} --format json"))
                .each("comparisons", "/parity/identical"),
            [0],
            "{}",
            ran.err
        );
        workspace
            .run(&format!("show run-{name} 1 --curl"))
            .says(&[r#""to":10000000000000000000001}"#]);
    }
}

/// It is wrong on the first so many numbers that it is asked.
fn echo(wrong: usize) -> Server {
    Server::vllm(move |request| {
        if request.number < wrong {
            request.answer("no")
        } else {
            request.answer(&request.prompt())
        }
    })
}

#[test]
fn a_minimum_holds_a_draw_by_its_interval_and_a_file_by_its_value() {
    let workspace = Workspace::new();
    workspace.write_echo_task(100);
    let run = |wrong, flags| {
        workspace.run_on(
            &echo(wrong),
            &format!("--task echo.toml --warmup 0 --min-score 90 {flags}"),
        )
    };
    run(0, "--samples 1")
        .exits(4)
        .says(&["about 29 would decide"]);
    run(6, "--samples 64").exits(4);
    run(1, "--samples 64").exits(0);
    run(14, "--samples 64").exits(1);
    run(10, "--samples 100").exits(0);
    run(11, "").exits(1);
}
