//! `editeval`, which runs a model's code.

use serde_json::json;

use crate::support::server::Server;
use crate::support::workspace::{Workspace, json_lines};

fn workspace() -> Workspace {
    let workspace = Workspace::new();
    let row = json!({
        "instruction": "Return 2.",
        "input": "def f(): return 1",
        "output": "def f(): return 2",
        "test": "def check(): assert f() == 2",
    });
    workspace.write_rows("rows.jsonl", [row]);
    workspace
}

#[test]
fn code_runs_only_with_the_flag_and_never_without_bubblewrap() {
    let server = Server::solving();
    workspace()
        .run_on(&server, "--task editeval --data rows.jsonl")
        .refuses(&["--allow-code"]);
    let without = workspace()
        .with("PATH", "")
        .with("PARIBENCH_PYTHON", "./python");
    without.write("python", "#!/bin/sh\nprintf '/python\\n/a\\n/b\\n'");
    std::fs::set_permissions(
        without.path("python"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    without
        .run_on(&server, "--task editeval --data rows.jsonl --allow-code")
        .refuses(&["only inside bubblewrap"]);
    assert!(server.generations().is_empty());
}

#[test]
#[ignore = "needs bubblewrap and Python"]
fn answers_are_run_against_their_tests_without_network_files_or_unbounded_resources() {
    let (workspace, listener) = (workspace(), Server::solving());
    let server = Server::vllm(|request| request.answer("```python\ndef f(): return 2\n```"));
    assert_eq!(
        workspace
            .run_on(&server, "--task editeval --data rows.jsonl --allow-code")
            .exits(0)
            .result()["score"]["mean"],
        1.0
    );

    workspace.write(
        "quick.toml",
        "template = '{{ input }}'\nscorers = [{ kind = 'execution', timeout = 3 }]",
    );
    let attempts = [
        "pass".into(),
        format!("open('{}')", workspace.path("rows.jsonl").display()),
        format!(
            "import urllib.request; urllib.request.urlopen('{}/v1/models')",
            listener.url
        ),
        "while True: pass".into(),
        "memory = bytearray(3 << 30)".into(),
        "import os; os._exit(0)".into(),
    ];
    workspace.write_rows(
        "answers.jsonl",
        attempts
            .iter()
            .map(|code| json!({"prediction": code, "label": "pass", "test": "def check(): pass"})),
    );
    let scored = json_lines(
        &workspace
            .run("score --task quick.toml answers.jsonl --allow-code --format predictions")
            .exits(0)
            .out,
    );
    assert_eq!(
        Vec::from_iter(scored.iter().map(|row| row["score"].clone())),
        [1.0, 0.0, 0.0, 0.0, 0.0, 0.0]
    );
    assert!(listener.seen().is_empty());
}
