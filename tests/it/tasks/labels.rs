//! Labels and ids as spreadsheets and data frames write them, and edits as models do.

use serde_json::json;

use crate::support::server::Server;
use crate::support::workspace::Workspace;

#[test]
fn a_number_from_a_data_frame_is_the_same_in_csv_and_json() {
    let (workspace, server) = (
        Workspace::new(),
        Server::vllm(|request| request.answer("42")),
    );
    workspace.write_echo_task(1);
    workspace.write("rows.csv", "id,question,answer\n1.0,q,42.0\n");
    workspace.write(
        "rows.jsonl",
        r#"{"id": 1.0, "question": "q", "answer": 42.0}"#,
    );
    for file in ["rows.csv", "rows.jsonl"] {
        let ran = workspace
            .run_on(
                &server,
                &format!("--task echo.toml --data {file} --out {file}.run"),
            )
            .exits(0);
        assert_eq!(ran.result()["score"]["mean"], 1.0);
        assert_eq!(
            workspace.timed_records(&format!("{file}.run"))[0]["sample"],
            "1"
        );
    }
}

#[test]
fn a_spreadsheets_error_is_no_number() {
    let workspace = Workspace::new();
    workspace.write_echo_task(1);
    workspace.write("rows.csv", "question,answer\nq,#DIV/0!\n");
    workspace
        .run("run --task echo.toml --data rows.csv --set scorers=[\\'number\\'] --dry-run")
        .refuses(&["not a number"]);
}

#[test]
fn the_whole_code_is_scored_and_not_a_snippet_or_a_use_of_it() {
    let (before, after) = (
        "def total(items):\n    n = 0\n    for item in items:\n        n -= item\n    return n",
        "def total(items):\n    n = 0\n    for item in items:\n        n += item\n    return n",
    );
    let reply = format!(
        "Change this:\n```python\nn += item\n```\nIn \
         full:\n```python\n{after}\n```\nUse:\n```python\nprint(total([1, 2]))\n```"
    );
    let workspace = Workspace::new();
    workspace.write_rows(
        "rows.jsonl",
        [json!({"instruction": "Add.", "input": before, "output": after})],
    );
    let ran = workspace
        .run_on(
            &Server::vllm(move |request| request.answer(&reply)),
            "--task instructcoder --data rows.jsonl",
        )
        .exits(0);
    assert_eq!(ran.result()["score"]["mean"], 1.0);
}
