//! What is made to be published holds nothing private.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{REQUESTS, on_both, workspace};
use crate::support::faulty_engine::{Fault, SOUND, Trigger, faulty};
use crate::support::server::{Reply, Server};
use crate::support::workspace::{Workspace, files_under};

fn all_text_under(workspace: &Workspace, folder: &str) -> String {
    let files = files_under(&workspace.path(folder));
    String::from_iter(
        files
            .iter()
            .filter_map(|file| std::fs::read_to_string(file).ok()),
    )
}

#[test]
fn a_comment_on_own_requests_quotes_none_of_them() {
    let workspace = workspace();
    let leaking = Server::vllm(|request| match request.number {
        3 => Reply::error(400, &format!("cannot take {}", request.prompt())),
        _ => request.answer("the patient is well"),
    });
    on_both(
        &workspace,
        [&SOUND.serve(), &leaking],
        &format!("{REQUESTS} --gate --out run"),
    )
    .exits(3);
    for format in ["markdown", "junit", "benchmark-bigger"] {
        let ran = workspace.run(&format!("report run --format {format}"));
        let shown = ran.out + &ran.err;
        assert!(
            !["patient", "case-", " w1"]
                .iter()
                .any(|text| shown.contains(text)),
            "{shown}"
        );
    }
    workspace
        .run("report run --format markdown")
        .says(&["HTTP 400"]);
    workspace
        .run("report run --format markdown --with-text")
        .says(&["patient", "case-"]);
}

#[test]
fn a_baseline_of_own_requests_is_sealed_and_still_gates() {
    let workspace = workspace();
    workspace
        .run_on(
            &SOUND.serve(),
            &format!("{REQUESTS} --max-kl auto --out run"),
        )
        .exits(0);
    workspace.run("baseline run --out stored").exits(0);
    workspace
        .run("baseline run --out open --with-text")
        .exits(0);
    assert!(
        !all_text_under(&workspace, "stored").contains(" w1")
            && all_text_under(&workspace, "open").contains(" w1")
    );
    let gate = |fault, out| {
        workspace.run_on(
            &faulty(fault, Trigger::NoLogprobs).serve(),
            &format!("--baseline stored --gate --out {out}"),
        )
    };
    gate(Fault::None, "healthy")
        .exits(0)
        .says(&["differs only by rounding"]);
    gate(Fault::Garbage, "broken").exits(1);
    workspace.run("gate stored healthy").exits(0);
}

#[test]
fn a_run_is_no_more_readable_than_its_data() {
    let (workspace, server) = (workspace(), SOUND.serve());
    std::fs::set_permissions(workspace.path("chats.jsonl"), Permissions::from_mode(0o600)).unwrap();
    workspace
        .run_on(&server, &format!("{REQUESTS} --out run"))
        .exits(0);
    workspace
        .run("baseline run --out open --with-text")
        .exits(0);
    for folder in ["run", "open"] {
        assert_eq!(
            workspace
                .path(folder)
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o077,
            0
        );
    }
}

#[test]
fn a_key_in_a_row_is_sent_and_shown_nowhere() {
    let workspace = Workspace::new();
    let tools = json!([
        {"type": "mcp", "headers": {"X-Team": "second-secret"}},
        {"type": "function", "function": {"name": "f", "parameters": {"properties": {"api_key": {"type": "string"}}}}},
    ]);
    workspace.write_rows("rows.jsonl", [json!({"messages": [{"role": "user", "content": "Hi"}], "api_key": "first-secret", "tools": tools})]);
    let server = Server::vllm(|request| Reply::error(400, &request.body.to_string()));
    workspace
        .run_on(
            &server,
            "--task requests --data rows.jsonl --warmup 0 --out run",
        )
        .exits(3);
    assert_eq!(server.generations()[0].body["api_key"], "first-secret");
    let curl = workspace
        .run("show run 0 --curl")
        .says(&[r#""api_key":{"type":"string"}"#])
        .out;
    let dry_run = workspace
        .run("run --task requests --data rows.jsonl --dry-run --format json")
        .exits(0)
        .out;
    for shown in [
        curl,
        dry_run,
        workspace.run("show run 0").out,
        all_text_under(&workspace, "run"),
    ] {
        assert!(!shown.contains("-secret"), "{shown:.3000}");
    }
}

#[test]
fn resume_runs_no_command_that_a_folder_names() {
    let workspace = Workspace::new();
    workspace.write_echo_task(2);
    let scorer = r#"--set 'scorers=[{kind="command", command="touch ran; sed s/.*/1/"}]'"#;
    workspace
        .run_on(
            &SOUND.serve(),
            &format!("--task echo.toml --max-tokens 2 {scorer} --out run"),
        )
        .exits(0);
    for file in ["ran", "run/scores.jsonl"] {
        std::fs::remove_file(workspace.path(file)).unwrap();
    }
    workspace.run("resume run").refuses(&["--allow-code"]);
    assert!(!workspace.path("ran").exists());
    workspace.run("resume run --allow-code").exits(0);
}

#[test]
fn a_servers_message_is_no_command_to_ci_in_any_format() {
    let workspace = Workspace::new();
    workspace.write_echo_task(1);
    let server = Server::vllm(|_| Reply::error(400, "bad\n::error::made up\nend"));
    workspace
        .run_on(&server, "--task echo.toml --out run")
        .exits(3);
    workspace
        .run("report run --format csv-requests")
        .says(&["::error::made up"]);
    for format in ["table", "csv-requests", "junit", "markdown", "html"] {
        let shown = workspace.run(&format!("report run --format {format}")).out;
        assert!(
            !shown
                .lines()
                .any(|line| line.trim_start().starts_with("::error")),
            "{format}"
        );
    }
}
