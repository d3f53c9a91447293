//! Data sets from a stand-in for the hub.

use serde_json::json;

use crate::support::server::{Ending, Reply, Server};
use crate::support::workspace::Workspace;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

fn hub(files: &'static [&'static str]) -> Server {
    Server::start(move |request| {
        if request.path.contains("/tree/") {
            return Reply::json(
                files
                    .iter()
                    .map(|path| json!({"type": "file", "path": path, "oid": COMMIT, "size": 1}))
                    .collect(),
            );
        }
        let Some(file) = files.iter().find(|file| request.path.ends_with(*file)) else {
            return Reply::error(404, "not found");
        };
        let row = json!({
            "id": file,
            "instruction": "Edit.",
            "input": "a",
            "output": "b",
            "question": "1 + 1?",
            "answer": "#### 2",
        });
        Reply {
            headers: format!(
                "etag: \"{}\"\r\nx-repo-commit: {COMMIT}\r\n",
                file.replace('/', "-")
            ),
            ..Reply::json(row)
        }
    })
}

fn drawn(workspace: &Workspace, flags: &str) -> Vec<serde_json::Value> {
    workspace
        .run(&format!("run --dry-run --format json {flags}"))
        .exits(0)
        .each("first_samples", "/sample")
}

fn using(hub: &Server) -> Workspace {
    Workspace::new()
        .with("HF_ENDPOINT", &hub.url)
        .with("HF_HUB_OFFLINE", "0")
        .with("HF_TOKEN", "hf_1234")
        .with("NO_PROXY", "127.0.0.1")
}

#[test]
fn a_split_is_found_in_the_listing_and_works_offline_once_cached() {
    let hub = hub(&["README.md", "train.json", "valid.json"]);
    let workspace = using(&hub);
    assert_eq!(drawn(&workspace, "--task instructcoder"), ["valid.json"]);
    assert!(hub.seen().iter().all(
        |request| request.headers["authorization"] == "Bearer hf_1234"
            && request.path.contains("likaixin/InstructCoder")
    ));
    workspace
        .run("run --dry-run --task instructcoder --split test")
        .refuses(&["train.json, valid.json"]);

    let (offline, asked) = (workspace.with("HF_HUB_OFFLINE", "1"), hub.seen().len());
    assert_eq!(drawn(&offline, "--task instructcoder"), ["valid.json"]);
    offline
        .run("run --dry-run --task zeta")
        .refuses(&["HF_HUB_OFFLINE", "--data bundled"]);
    assert_eq!(hub.seen().len(), asked);
}

#[test]
fn a_config_a_revision_and_several_shards_are_honoured() {
    let hub = hub(&[
        "main/test-00000-of-00002.jsonl",
        "main/test-00001-of-00002.jsonl",
        "main/train-00000-of-00001.jsonl",
        "other/test-00000-of-00001.jsonl",
    ]);
    assert_eq!(
        drawn(&using(&hub), "--task gsm8k --data hf:me/copy@v2:main"),
        [
            "main/test-00000-of-00002.jsonl",
            "main/test-00001-of-00002.jsonl"
        ]
    );
    assert!(hub.seen()[0].path.contains("me/copy/tree/v2"));
}

#[test]
fn a_hub_that_never_answers_is_given_up_on() {
    // It reads a request and says nothing, since nothing accepts the connection.
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let workspace = using(&hub(&[]))
        .with(
            "HF_ENDPOINT",
            &format!("http://{}", mute.local_addr().unwrap()),
        )
        .with("HF_HUB_ETAG_TIMEOUT", "0.2");
    for flags in [
        "--task instructcoder",
        "--task passkey --lengths 1k --tokenizer some/model",
    ] {
        workspace
            .run(&format!("run --dry-run {flags}"))
            .refuses(&["HF_HUB_ETAG_TIMEOUT"]);
    }
    let stalling = Server::start(|request| Reply {
        headers: format!("etag: \"a\"\r\nx-repo-commit: {COMMIT}\r\n"),
        ending: if request.method == "HEAD" {
            Ending::Whole
        } else {
            Ending::Silent
        },
        ..Reply::text(200, "{")
    });
    using(&stalling)
        .with("HF_HUB_DOWNLOAD_TIMEOUT", "0.2")
        .run("run --dry-run --task passkey --lengths 1k --tokenizer some/model")
        .refuses(&["HF_HUB_DOWNLOAD_TIMEOUT"]);
}

#[test]
fn a_mirror_without_xet_is_named_as_the_cause() {
    let mirror = Server::start(|request| match request.path.contains("/resolve/") {
        true => Reply {
            headers: format!(
                "etag: \"a\"\r\nx-repo-commit: {COMMIT}\r\nx-xet-hash: {}\r\n",
                "a".repeat(64)
            ),
            ..Reply::text(200, "{}")
        },
        false => Reply::error(404, "not found"),
    });
    using(&mirror)
        .with("HF_HUB_DISABLE_XET", "1")
        .run("run --dry-run --task passkey --lengths 1k --tokenizer some/model")
        .refuses(&["Xet storage that it does not serve"]);
}
