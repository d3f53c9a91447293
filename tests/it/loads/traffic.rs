//! Chats that go turn by turn, and recorded traces.

use std::collections::HashSet;
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::support::server::{Reply, Request, Server};
use crate::support::workspace::{Workspace, files_under, repository};

const CHATS: &str = "--task requests --data chats.jsonl --sessions --warmup 0";
const TRACE: &str = "--task trace --data trace.jsonl --set trace.block-tokens=16 --warmup 0";

/// Three chats of three turns. Turn `t` of chat `c` asks `c{c}t{t}`.
fn with_chats() -> Workspace {
    let workspace = Workspace::new();
    let mut rows = Vec::new();
    for chat in 0..3 {
        let mut messages = Vec::new();
        for turn in 0..3 {
            messages.push(json!({"role": "user", "content": format!("c{chat}t{turn}")}));
            messages.push(json!({"role": "assistant", "content": "recorded"}));
        }
        messages.pop();
        rows.push(json!({"id": chat, "messages": messages, "max_tokens": 4}));
    }
    workspace.write_rows("chats.jsonl", rows);
    workspace
}

fn question(request: &Request) -> String {
    request.prompt().lines().last().unwrap().into()
}

#[test]
fn turns_go_in_order_with_recorded_replies_and_a_cache_for_each_chat() {
    let (workspace, server) = (with_chats(), Server::vllm(|request| request.answer("own")));
    let flags = format!("{CHATS} --concurrency 2 --think-time 0.05 --out run");
    let ran = workspace.run_on(&server, &flags).exits(0);
    assert_eq!(ran.result()["by_turn"][2]["requests"], 3);

    let mut salts = HashSet::new();
    for chat in 0..3 {
        let mut turns = server.generations();
        turns.retain(|request| question(request).starts_with(&format!("c{chat}")));
        assert_eq!(
            Vec::from_iter(turns.iter().map(question)),
            [0, 1, 2].map(|turn| format!("c{chat}t{turn}"))
        );
        assert!(turns[1].prompt().contains("\nrecorded\n"));
        for turn in &turns {
            assert_eq!(turn.body["cache_salt"], turns[0].body["cache_salt"]);
        }
        salts.insert(turns[0].body["cache_salt"].to_string());
    }
    assert_eq!(salts.len(), 3);

    let mut records = workspace.timed_records("run");
    records.sort_by_key(|record| record["index"].as_u64());
    let instant = |record: &Value, name: &str| record["timing"][name].as_u64().unwrap();
    for turns in records.chunks(3) {
        assert!(instant(&turns[1], "sent_us") >= instant(&turns[0], "end_us") + 50_000);
    }
}

#[test]
fn a_failed_turn_ends_its_chat_and_resuming_sends_that_chat_again() {
    let has_failed = Mutex::new(false);
    let server = Server::vllm(move |request| {
        if question(request) == "c1t1" && !std::mem::replace(&mut has_failed.lock().unwrap(), true)
        {
            return Reply::error(500, "broken");
        }
        request.answer("own")
    });
    let workspace = with_chats();
    let ran = workspace.run_on(&server, &format!("{CHATS} --out run"));
    assert_eq!(
        ran.exits(3).result()["chats"],
        json!({"begun": 3, "failed": 1, "turns_not_sent": 1})
    );
    assert_eq!(server.generations().len(), 8);

    let resumed = workspace.run("resume run --retry-failed --format json");
    assert_eq!(resumed.exits(0).result()["requests"]["ok"], 9);
    assert_eq!(
        Vec::from_iter(server.generations()[8..].iter().map(question)),
        ["c1t0", "c1t1", "c1t2"]
    );
}

#[test]
fn shards_take_whole_chats() {
    let (workspace, server) = (with_chats(), Server::vllm(|request| request.answer("own")));
    for shard in 0..2 {
        let flags = format!("{CHATS} --concurrency 2 --shard {shard}/2 --shard-wait 0 --out run");
        workspace.run_on(&server, &flags).exits(0);
        assert_eq!(server.generations().len() % 3, 0);
    }
    let merged = workspace.run("merge run --out merged --format json");
    assert_eq!(merged.exits(0).result()["requests"]["ok"], 9);
}

fn row(timestamp: u64, hash_ids: &[u64]) -> Value {
    json!({
        "timestamp": timestamp,
        "input_length": 16 * hash_ids.len(),
        "output_length": 3,
        "hash_ids": hash_ids,
    })
}

/// A server whose cache holds every prompt that came with the same salt.
fn caching() -> Server {
    let seen = Mutex::new(Vec::<Request>::new());
    Server::vllm(move |request| {
        let mut seen = seen.lock().unwrap();
        let (prompt, mut cached) = (request.prompt(), 0);
        for earlier in seen.iter() {
            if earlier.body["cache_salt"] == request.body["cache_salt"] {
                let earlier = earlier.prompt();
                let words = prompt.split_whitespace().zip(earlier.split_whitespace());
                cached = cached.max(words.take_while(|(a, b)| a == b).count());
            }
        }
        seen.push(request.clone());
        let mut events = request.events("a b c d e");
        events.last_mut().unwrap()["usage"]["prompt_tokens_details"] =
            json!({"cached_tokens": cached / 16 * 16});
        Reply::stream(events)
    })
}

#[test]
fn a_trace_keeps_its_arrivals_lengths_and_shared_prefixes() {
    let (workspace, server) = (Workspace::new(), caching());
    // The last row's second id is known, but follows another first block.
    let rows = [
        row(5000, &[1, 2]),
        row(6000, &[1, 2, 3, 4]),
        row(9000, &[7, 2]),
    ];
    workspace.write_rows("trace.jsonl", rows);
    let flags = format!("{TRACE} --speedup 10 --concurrency 1 --out run");
    let result = workspace.run_on(&server, &flags).exits(0).result();
    assert_eq!(
        result["cache_hits"],
        json!({"achieved": 0.25, "allowed": 0.25})
    );
    assert_eq!(
        Vec::from_iter(server.generations().iter().map(Request::prompt_tokens)),
        [32, 64, 32]
    );
    let records = workspace.timed_records("run");
    assert_eq!(
        Vec::from_iter(records.iter().map(|record| &record["timing"]["due_us"])),
        [0, 100_000, 400_000]
    );

    let cut = workspace.run_on(&server, &format!("{TRACE} --speedup 10 --duration 0.2"));
    assert_eq!(cut.exits(0).result()["requests"]["total"], 2);
}

#[test]
fn azures_csv_is_a_trace_too() {
    let (workspace, server) = (Workspace::new(), caching());
    workspace.write(
        "azure.csv",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46.6805900,20,2\n2023-11-16 \
         18:15:46.7805900,30,4\n",
    );
    let ran = workspace.run_on(
        &server,
        "--task trace --data azure.csv --warmup 0 --out run",
    );
    let result = ran.exits(0).result();
    assert_eq!([&result["input_tokens"], &result["output_tokens"]], [50, 6]);
    assert_eq!(result["offered_rate"], 10.0);
}

#[test]
fn bad_trace_rows_are_named_or_left_out_on_request() {
    let (workspace, server) = (Workspace::new(), caching());
    for (key, value, cause) in [
        ("timestamp", json!(-1), "a time from 0"),
        ("output_length", json!("many"), "whole number of tokens"),
        ("hash_ids", json!([1, 2]), "trace.block-tokens"),
        ("input_length", json!(300_000), "window of 200000"),
    ] {
        let mut bad = row(1, &[1]);
        bad[key] = value;
        workspace.write_rows("trace.jsonl", [row(0, &[1]), bad]);
        workspace
            .run_on(&server, TRACE)
            .refuses(&["trace.jsonl:2", cause]);
    }
    assert!(server.generations().is_empty());

    let ran = workspace.run_on(&server, &format!("{TRACE} --skip-bad-rows"));
    assert_eq!(
        ran.exits(0).warns("rows_left_out").result()["requests"]["total"],
        1
    );
}

#[test]
fn gpus_divide_the_throughput() {
    let (workspace, server) = (Workspace::new(), Server::solving());
    let ran = workspace.run(&format!(
        "run --backend a={},gpus=4 --task random --input-len 8 --output-len 4 --samples 4 --out \
         run --format json",
        server.url
    ));
    let result = ran.exits(0).result();
    assert_eq!(
        result["output_tokens_per_s_per_gpu"],
        result["output_tokens_per_s"].as_f64().unwrap() / 4.0
    );
    // The chart needs a TPOT, which only a real server's pace gives.
    for file in files_under(repository("reports/engines").as_ref()) {
        let name = file.file_name().unwrap().to_string_lossy();
        workspace.write(&format!("real/{name}"), std::fs::read(&file).unwrap());
    }
    let mut manifest = workspace.json("real/run.json");
    manifest["suite"]["backend"][0]["gpus"] = 4.into();
    workspace.write("real/run.json", manifest.to_string());
    workspace
        .run("report real --format html")
        .says(&["tokens a second per GPU"]);
}

#[test]
fn chats_that_a_duration_cuts_short_keep_their_slots() {
    let (workspace, server) = (
        Workspace::new(),
        Server::vllm(|request| request.answer("ok")),
    );
    let turn = |role: &str| json!({"role": role, "content": "Hello"});
    workspace.write_rows(
        "chats.jsonl",
        [json!({"messages": [turn("user"), turn("assistant"), turn("user")]})],
    );
    workspace
        .run_on(
            &server,
            &format!("{CHATS} --think-time 600 --concurrency 2 --duration 1"),
        )
        .exits(0);
    assert!(server.generations().len() <= 2);
}

#[test]
fn a_duration_cuts_a_session_and_the_window_goes_by_the_forced_length() {
    let (workspace, server) = (Workspace::new(), Server::solving());
    let row = |at: u64| {
        json!({
            "timestamp": at,
            "input_length": 8,
            "output_length": 5000,
            "session_id": "s",
        })
    };
    workspace.write_rows("trace.jsonl", [row(0), row(10), row(600_000)]);
    let flags = format!(
        "--backend a={},context=100 {TRACE} --output-len 1 --duration 1",
        server.url
    );
    workspace.run(&format!("run {flags}")).exits(0);
    assert_eq!(server.generations().len(), 2);
}
