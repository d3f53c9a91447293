//! Text that tries to break out of each format.

use serde_json::json;

use crate::support::workspace::Workspace;

pub const HOSTILE: &str =
    "</script><img src=x onerror=alert(1)>|```\n@team \u{1b}[2J\u{9b}31m ]]> \u{0}\u{ffff}";

/// A run, `run`, whose backend's name, sample ids and answers are hostile.
pub fn hostile_run() -> Workspace {
    let workspace = Workspace::new();
    let rows = |answer: &'static str| {
        [HOSTILE, "=1+1"].map(
            move |id| json!({"id": id, "prediction": format!("@{answer}{HOSTILE}"), "label": "7"}),
        )
    };
    workspace.write_rows("a.jsonl", rows("7"));
    workspace.write_rows("b.jsonl", rows("8"));
    workspace
        .run("score --task passkey a=a.jsonl '+b|<i>@you\u{1b}[0m=b.jsonl' --out run")
        .exits(0);
    workspace
}
