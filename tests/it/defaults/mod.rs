//! With default flags, a pass vouches for what users receive, and no figure misleads.

mod any_fault;
mod evidence;
mod judged;
mod privacy;
mod replies;
mod settled;
mod speeds;
mod thinking;

use serde_json::json;

use crate::support::faulty_engine::Engine;
use crate::support::server::Server;
use crate::support::workspace::{Ran, Workspace};

const QUICK: &str = "quick-parity --lengths 64 --gate";
const REQUESTS: &str = "--task requests --data chats.jsonl --warmup 0";

/// It has `chats.jsonl`, whose prompts are over 100 tokens long.
fn workspace() -> Workspace {
    let workspace = Workspace::new();
    let row = |number| json!({"messages": [{"role": "user", "content": format!("case-{number} {}ask-{number}", "so ".repeat(110))}]});
    workspace.write_rows("chats.jsonl", (0..16).map(row));
    workspace
}

fn on_both(workspace: &Workspace, [a, b]: [&Server; 2], flags: &str) -> Ran {
    workspace.run_on(a, &format!("{flags} --backend b={}", b.url))
}

fn run_both(engines: [Engine; 2], flags: &str) -> Ran {
    let [a, b] = engines.map(Engine::serve);
    on_both(&workspace(), [&a, &b], flags)
}

#[track_caller]
fn is_no_pass(ran: Ran) -> Ran {
    assert!(
        matches!(ran.code, Some(1 | 4)),
        "{:?} {}\n{}",
        ran.code,
        ran.err,
        ran.json()["checks"]
    );
    ran
}
