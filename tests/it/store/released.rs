//! What release c2cce03 sent and stored. The files under `tests/fixtures/released` were recorded
//! with that release's binary, and are never regenerated.

use serde_json::{Map, Value, json};

use crate::support::dialects::replaying;
use crate::support::server::Server;
use crate::support::task_rows::{GENERATED, tasks_with_rows};
use crate::support::tokenizer::write_tokenizer;
use crate::support::triton::triton;
use crate::support::trtllm::{Schema, trtllm};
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
                let kept = now
                    .get(key)
                    .unwrap_or_else(|| panic!("{path}.{key} is gone"));
                assert_keeps(value, kept, &format!("{path}.{key}"));
            }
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

/// Each run has nonces of its own.
fn without_nonce(body: &str) -> String {
    regex::Regex::new(r#""(?:[a-z] ){7}[a-z]\\n"#)
        .unwrap()
        .replace(body, "\"NONCE")
        .into()
}

/// The release's requests that gave wrong results, as they are now.
fn corrected(name: &str, body: String) -> String {
    match name {
        "trtllm, markers" => body.replace(
            r#""max_tokens""#,
            r#""include_stop_str_in_output":true,"max_tokens""#,
        ),
        "triton llm-api, markers" => body.replace(r#""sampling_param_stop":["END"],"#, ""),
        _ => body,
    }
}

#[test]
fn each_engine_is_sent_its_released_bodies() {
    type Start = fn() -> Server;
    let engines: [(&str, &str, Start); 9] = [
        ("vllm", "", || replaying("vllm-0.32.0")),
        ("sglang", "", || replaying("sglang-1.0.1")),
        ("sglang-native", ",engine=sglang-native", || {
            replaying("sglang-1.0.1")
        }),
        ("llamacpp", "", || replaying("llama.cpp-b9222")),
        ("openai", "", || replaying("ollama-0.24.0")),
        ("embedded", ",engine=embedded", || {
            replaying("ollama-0.24.0")
        }),
        ("trtllm", "", || trtllm(Schema::Newer)),
        ("triton classic", ",model=ensemble", || {
            triton("classic-r25.05")
        }),
        ("triton llm-api", ",model=decoupled", || {
            triton("llmapi-r25.05")
        }),
    ];
    let kinds = [
        ("text", "--task echo.toml --logprobs"),
        ("chat", "--task echo.toml --api chat --logprobs"),
        (
            "sampled",
            "--task echo.toml --temperature 0.7 --top-p 0.9 --cache nonce",
        ),
        (
            "markers",
            "--task echo.toml --set stop=END --set keep-tokens=MARK --cache warm",
        ),
        (
            "forced",
            "--task random --input-len 4 --output-len 2 --samples 1",
        ),
    ];
    let workspace = Workspace::new();
    workspace.write_echo_task(1);
    write_tokenizer(&workspace);

    let mut now = Map::new();
    for (engine, keys, start) in engines {
        for (kind, flags) in kinds {
            let server = start();
            workspace.run(&format!(
                "run --backend a={}{keys} --tokenizer tokenizer --warmup 0 {flags}",
                server.url
            ));
            let mut sent = Vec::new();
            for mut request in server.generations() {
                if let Some(salt) = request.body.get_mut("cache_salt") {
                    *salt = "SALT".into();
                }
                request.body.sort_all_objects();
                let path = request.path.replace("decoupled", "tensorrt_llm");
                sent.push(without_nonce(&format!("{path} {}", request.body)));
            }
            assert!(!sent.is_empty(), "{engine}, {kind}");
            now.insert(format!("{engine}, {kind}"), sent.into());
        }
    }
    let now = Value::Object(now);
    let mut released = pinned("request-bodies.json");
    for (name, bodies) in released.as_object_mut().unwrap() {
        for body in bodies.as_array_mut().unwrap() {
            *body = corrected(name, without_nonce(body.as_str().unwrap())).into();
        }
    }
    assert_keeps(&released, &now, "bodies");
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
    let gate = &mut released["gate chat-logprobs --max-diverged 0"];
    for check in gate["checks"].as_array_mut().unwrap() {
        check.as_object_mut().unwrap().remove("message");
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

#[test]
fn every_released_flag_is_stored_as_it_was() {
    let (workspace, server) = (Workspace::new(), Server::solving());
    workspace.write(
        "suite.toml",
        "[[task]]\nname = 'passkey'\nlabel = 'keys'\nbackends = 'a'\nbatch-size = 2\nrequests = \
         2\n[[task]]\nname = 'random'\nrate = 100\nramp-to = 200\nramp-exponential = \
         true\nduration = 0.05",
    );
    let flags = "suite.toml --seed 3 --truncate --skip-bad-rows --allow-code --data zeta=bundled \
                 --split test --samples 2 --lengths 200 --input-len 8 --output-len 2 --max-tokens \
                 9 --api chat --set version=1 --scorer-revision 2024-06 --waves 1 \
                 --max-score-drop 4 --max-slowdown 9 --max-diverged 1 --min-score 1 --drift 2 \
                 --tolerance 0.4 --rounds 1 --warmup 0 --cache cold --stagger 1 --goodput \
                 ttft:500 --temperature 0 --top-p 1 --extra-body '{\"a\": 1}' --logprobs \
                 --profile-dir traces --timeout 90 --connect-timeout 9 --first-token-timeout 80 \
                 --silence-timeout 70 --retries 1 --shard 0/1 --shard-wait 5 --out run";
    workspace
        .run(&format!(
            "run --backend a={},engine=vllm,context=8k {flags}",
            server.url
        ))
        .exits(0);
    let mut now = workspace.json("run/shard-0/run.json")["suite"].clone();
    now["suite-file"] = "FILE".into();
    now["backend"][0]["url"] = "URL".into();
    assert_keeps(&pinned("stored-flags.json"), &now, "suite");
}
