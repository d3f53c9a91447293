//! What release c2cce03 sent and stored. The files under `tests/fixtures/released` were recorded
//! with that release's binary, and are never regenerated.

use serde_json::{Map, Value, json};

use crate::support::server::Server;
use crate::support::task_rows::{GENERATED, tasks_with_rows};
use crate::support::workspace::{Workspace, files_under, json_lines, repository};

fn fixture(name: &str) -> String {
    repository(&format!("tests/fixtures/released/{name}"))
}

fn pinned(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(fixture(name)).unwrap()).unwrap()
}

/// A later release may add keys, but changes none.
#[track_caller]
pub(super) fn assert_keeps(released: &Value, now: &Value, path: &str) {
    match (released, now) {
        (Value::Object(released), Value::Object(now)) => {
            for (key, value) in released {
                // This is wording, and later gates check more.
                if key == "not_checked" {
                    continue;
                }
                // A ratio of speeds was the mean of the rounds' own, and is that of the two figures.
                // Its interval widens to hold it.
                if now.get("ratio").is_some_and(Value::is_f64) {
                    let (was, is) = (value.as_f64(), now[key].as_f64());
                    match key.as_str() {
                        "low" => assert!(is <= was.map(|own| own + 1e-9), "{path}"),
                        "high" => assert!(is >= was.map(|own| own - 1e-9), "{path}"),
                        "ratio" => {}
                        _ => assert_keeps(value, &now[key], path),
                    }
                    continue;
                }
                let kept = now
                    .get(key)
                    .unwrap_or_else(|| panic!("{path}.{key} is gone"));
                assert_keeps(value, kept, &format!("{path}.{key}"));
            }
        }
        // Later gates also hold the replies against their tokens, where nothing else counts them.
        (Value::Array(checks), Value::Array(now))
            if path.ends_with("checks") && checks.len() < now.len() =>
        {
            let mut now = now.clone();
            now.retain(|own| own["measure"] != "parity");
            assert_keeps(released, &now.into(), &format!("{path} that were released"));
        }
        (Value::Array(released), Value::Array(now)) if released.len() == now.len() => {
            for (place, (value, kept)) in released.iter().zip(now).enumerate() {
                assert_keeps(value, kept, &format!("{path}[{place}]"));
            }
        }
        // The last digits of sums and logarithms differ between systems.
        (Value::Number(a), Value::Number(b)) if a.is_f64() && b.is_f64() => {
            let (a, b) = (a.as_f64().unwrap(), b.as_f64().unwrap());
            assert!(
                (a - b).abs() <= 1e-9 * a.abs().max(1.0),
                "{path}: {a} is now {b}"
            );
        }
        _ => assert_eq!(released, now, "{path}"),
    }
}

pub(super) fn items<'a>(json: &'a mut Value, key: &str) -> &'a mut [Value] {
    json.get_mut(key)
        .and_then(Value::as_array_mut)
        .map_or(&mut [], |items| items)
}

fn copy(workspace: &Workspace, name: &str, to: &str) {
    let folder = fixture(name);
    for file in files_under(folder.as_ref()) {
        let inside = file.strip_prefix(&folder).unwrap().display();
        workspace.write(&format!("{to}/{inside}"), std::fs::read(&file).unwrap());
    }
}

/// Each workload's prompt and reference hashes, which pair a run with a stored baseline.
fn hashes(workspace: &Workspace, flags: &str) -> Map<String, Value> {
    let _ = std::fs::remove_dir_all(workspace.path("run"));
    let server = Server::vllm(|request| request.answer("x"));
    workspace
        .run_on(
            &server,
            &format!("{flags} --samples 3 --warmup 0 --out run"),
        )
        .exits(0);
    let workloads = workspace.json("run/run.json")["workloads"].clone();
    let mut hashes = Map::new();
    for sample in json_lines(&workspace.read("run/samples.jsonl")) {
        let workload = &workloads[sample["workload"].as_u64().unwrap() as usize];
        let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
        let source = if workload["data"] == "generated" {
            "generated"
        } else {
            "row"
        };
        let key = [
            text(&workload["task"]),
            text(&workload["api"]),
            source.into(),
            text(&sample["id"]),
        ];
        let both = [
            text(&sample["prompt_hash"]),
            text(&sample["reference_hash"]),
        ];
        hashes.insert(key.join(" "), both.join(" ").into());
    }
    hashes
}

#[test]
fn every_built_in_task_has_its_released_prompts() {
    let workspace = Workspace::new();
    let turn = |role, text| json!({"role": role, "content": format!("{text} and some more words")});
    let chat = [
        turn("user", "Hello"),
        turn("assistant", "Yes"),
        turn("user", "Why"),
        turn("assistant", "So"),
    ];
    workspace.write_rows(
        "chats.jsonl",
        [json!({"id": 0, "messages": chat, "conversations": chat})],
    );
    workspace.write_rows(
        "edit.jsonl",
        [json!({"instruction": "Rename.", "input": "x", "output": "y"})],
    );
    let mut from_rows = String::new();
    for (task, row, _) in tasks_with_rows() {
        workspace.write_rows(&format!("{task}.jsonl"), [row]);
        from_rows += &format!(" --task {task} --data {task}={task}.jsonl");
    }

    let mut now = Map::new();
    for api in ["completions", "chat"] {
        for flags in [
            &format!("--task {GENERATED} --lengths 1k"),
            &from_rows,
            "--task instructcoder,zeta --data bundled",
            "--task editeval --data edit.jsonl --set scorers=[\\'exact\\']",
            "--task random,shared-prefix --input-len 300 --output-len 2",
            "--task sharegpt,ultrachat --data chats.jsonl",
        ] {
            now.extend(hashes(&workspace, &format!("{flags} --api {api}")));
        }
    }
    let now = Value::Object(now);
    assert_keeps(&pinned("prompt-hashes.json"), &now, "hashes");
}

#[test]
fn released_run_folders_give_their_released_results() {
    let workspace = Workspace::new();
    for name in ["chat-logprobs", "interrupted", "sharded", "imported"] {
        copy(&workspace, name, name);
    }
    let mut now = Map::new();
    for (line, code) in [
        ("report chat-logprobs", 0),
        ("gate chat-logprobs --max-diverged 0", 1),
        ("report interrupted", 3),
        ("report sharded/shard-1", 0),
        ("merge sharded --out merged", 0),
        ("compare imported", 0),
    ] {
        let printed = workspace
            .run(&format!("{line} --format json"))
            .exits(code)
            .json();
        now.insert(line.into(), printed);
    }
    let now = Value::Object(now);
    let mut released = pinned("results.json");
    // Messages are for people, and their wording may change.
    for printed in released.as_object_mut().unwrap().values_mut() {
        for list in ["checks", "warnings"] {
            for own in items(printed, list) {
                own.as_object_mut().unwrap().remove("message");
            }
        }
    }
    assert_keeps(&released, &now, "results");
}

#[test]
fn a_released_run_that_was_interrupted_resumes() {
    let (workspace, server) = (Workspace::new(), Server::solving());
    copy(&workspace, "interrupted", "run");
    let resumed = workspace
        .run(&format!(
            "resume run --backend a={} --format json",
            server.url
        ))
        .exits(0)
        .result();
    assert_eq!(
        (&resumed["score"]["mean"], server.generations().len()),
        (&json!(1.0), 3)
    );
}
