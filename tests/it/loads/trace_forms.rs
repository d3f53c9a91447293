//! Traces as other tools save them.

use serde_json::{Value, json};

use crate::support::server::Server;
use crate::support::tokenizer::write_tokenizer;
use crate::support::workspace::{Ran, Workspace, json_lines};

fn lines(rows: &[Value]) -> String {
    String::from_iter(rows.iter().map(|row| format!("{row}\n")))
}

fn replay(text: &str, flags: &str) -> (Workspace, Server, Ran) {
    let (workspace, server) = (
        Workspace::new(),
        Server::vllm(|request| request.answer(&"a ".repeat(20))),
    );
    write_tokenizer(&workspace);
    workspace.write("trace", text);
    let ran = workspace.run_on(
        &server,
        &format!(
            "--task trace --data trace --tokenizer tokenizer --warmup 0 --speedup 1000 --out run \
             {flags}"
        ),
    );
    (workspace, server, ran)
}

fn planned(text: &str, flags: &str, pointer: &str) -> Vec<f64> {
    let (workspace, _, ran) = replay(text, flags);
    ran.exits(0);
    json_lines(&workspace.read("run/samples.jsonl"))
        .iter()
        .map(|own| own.pointer(pointer).and_then(Value::as_f64).unwrap_or(0.0))
        .collect()
}

#[test]
fn a_time_has_the_unit_of_its_form_or_is_refused() {
    let row = |time: f64| json!({"timestamp": time, "input_length": 32, "output_length": 2});
    let mut rows = [0.0, 0.75, 1.5].map(row);
    replay(&lines(&rows), "").2.refuses(&["trace.time-unit"]);
    assert_eq!(
        planned(&lines(&rows), "--set trace.time-unit=s", "/traffic/at_ms"),
        [0.0, 750.0, 1500.0]
    );
    for (id, row) in rows.iter_mut().enumerate() {
        (row["chat_id"], row["parent_chat_id"], row["hash_ids"]) =
            (json!(id), json!(id as i64 - 1), json!([1, id]));
    }
    assert_eq!(
        planned(&lines(&rows), "", "/traffic/at_ms"),
        [0.0, 750.0, 1500.0]
    );
    assert_eq!(
        planned(&lines(&rows), "", "/traffic/reusable_tokens"),
        [0.0, 16.0, 16.0]
    );

    let burst = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log \
                 Type\n5,GPT-4,20,3,23,API log\n6,GPT-4,9,0,9,API log\n7,GPT-4,30,2,32,API log\n";
    assert_eq!(planned(burst, "", "/traffic/at_ms"), [0.0, 2000.0]);
    replay(
        "TIMESTAMP,ContextTokens,GeneratedTokens\n0,9,2\n1,9,2\n",
        "",
    )
    .2
    .refuses(&["trace.time-unit"]);
    replay(
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46,,2\n",
        "",
    )
    .2
    .refuses(&["`ContextTokens` is empty"]);
}

#[test]
fn a_later_turn_adds_to_its_session_unless_it_repeats_its_beginning() {
    let session = |turns: [(u64, Value); 3]| {
        let mut rows = turns.map(|(tokens, ids)| json!({"session_id": "s", "input_length": tokens, "output_length": 10, "hash_ids": ids}));
        rows[0]["timestamp"] = 0.into();
        lines(&rows)
    };
    let only_new = session([(1024, json!([1, 2])), (300, json!([3])), (200, json!([4]))]);
    assert_eq!(
        planned(&only_new, "", "/prompt_tokens"),
        [1024.0, 1334.0, 1544.0]
    );
    let sent = replay(&only_new, "").1.generations();
    assert!(
        sent[2].prompt().starts_with(&sent[1].prompt())
            && sent[1].prompt().starts_with(&sent[0].prompt())
    );

    let whole = session([
        (600, json!([1, 2])),
        (700, json!([1, 3])),
        (800, json!([1, 4])),
    ]);
    assert_eq!(planned(&whole, "", "/prompt_tokens"), [600.0, 700.0, 800.0]);
    let either = session([100, 200, 300].map(|tokens| (tokens, json!([]))));
    replay(&either, "").2.refuses(&["trace.turns"]);
    let mut with_a_retry = [100, 200, 300, 300, 400, 500]
        .map(|tokens| json!({"session_id": "s", "input_length": tokens, "output_length": 10}));
    with_a_retry[0]["timestamp"] = 0.into();
    replay(&lines(&with_a_retry), "")
        .2
        .refuses(&["trace.turns"]);
    assert_eq!(
        planned(&either, "--set trace.turns=new", "/prompt_tokens"),
        [100.0, 310.0, 620.0]
    );
}

#[test]
fn a_count_whose_point_may_mark_thousands_is_refused() {
    let workspace = Workspace::new();
    workspace.write(
        "trace.csv",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46,2.000,4\n",
    );
    workspace
        .run_on(&Server::solving(), "--task trace --data trace.csv")
        .refuses(&["thousands"]);
}
