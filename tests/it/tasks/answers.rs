//! The right part of a reply, a label or a row is read.

use serde_json::{Value, json};

use crate::support::server::{Reply, Server, describe};
use crate::support::tokenizer::write_tokenizer;
use crate::support::workspace::{Workspace, json_lines};

fn score_of(task: &str, row: Value, reply: &'static str) -> Value {
    let workspace = Workspace::new();
    workspace.write(
        "own.toml",
        format!("template = '{{{{ question }}}}'\nscorers = ['{task}']"),
    );
    workspace.write_rows("rows.jsonl", [row]);
    let honouring_stops = Server::vllm(move |request| {
        let stop = request.body["stop"][0].as_str().unwrap_or("\0");
        request.answer(reply.split(stop).next().unwrap())
    });
    let task = if ["choice", "number"].contains(&task) {
        "own.toml"
    } else {
        task
    };
    let ran = workspace
        .run_on(
            &honouring_stops,
            &format!("--task {task} --data rows.jsonl --api chat --warmup 0"),
        )
        .exits(0);
    ran.result()["score"]["mean"].clone()
}

#[test]
fn the_result_that_a_reply_gives_is_scored() {
    let row = |answer| json!({"question": "?", "answer": answer});
    let edit = json!({"instruction": "Rename.", "input": "x = 1", "output": "y = 1"});
    for (task, row, reply) in [
        ("number", row("12,400"), r"\boxed{\$12{,}400}"),
        (
            "choice",
            row("C"),
            "The answer is B. No, that is wrong.\nAnswer: C",
        ),
        (
            "choice",
            row("C"),
            "<|channel|>analysis<|message|>Answer: \
             B<|end|><|start|>assistant<|channel|>final<|message|>C",
        ),
        (
            "gsm8k",
            row("#### 18"),
            "<think>Understand the Question:\n2 steps</think>18\nQuestion: 99",
        ),
        (
            "instructcoder",
            edit.clone(),
            "```py\nz = 1\n```\nWait, I misread. Corrected:\n```py\ny = 1\n```",
        ),
        (
            "instructcoder",
            edit,
            "```py\ny = 1\n```\nA final example:\n```py\nprint(y)\n```",
        ),
    ] {
        assert_eq!(score_of(task, row, reply), 1.0, "{reply}");
    }
}

#[test]
fn a_baseline_scored_by_an_earlier_revision_still_gates() {
    let workspace = Workspace::new();
    workspace.write_rows(
        "rows.jsonl",
        (0..60).map(|id| json!({"id": id, "question": id, "answer": "#### 18"})),
    );
    let by_both = Server::vllm(|request| request.answer("It is 18"));
    workspace
        .run_on(&by_both, "--task gsm8k --data rows.jsonl --out old")
        .exits(0);
    workspace.write(
        "old/run.json",
        workspace
            .read("old/run.json")
            .replace("\"revision\": \"2\"", "\"revision\": \"1\""),
    );
    workspace.run("baseline old --out stored").exits(0);
    workspace
        .run_on(&by_both, "--baseline stored --gate")
        .exits(0)
        .warns("scorer_revised");
    // The stored scores are replaced by what the stored answers get now.
    let zeros = workspace
        .read("stored/scores.jsonl")
        .replace(":1.0", ":0.0");
    workspace.write("stored/scores.jsonl", &zeros);
    let wrong = Server::vllm(|request| request.answer("The answer is 2, not 18"));
    let ran = workspace
        .run_on(&wrong, "--baseline stored --gate --out new")
        .exits(1);
    assert_eq!(ran.each("comparisons", "/score/baseline"), [1.0]);
    let again = workspace.run("gate stored new --format json").exits(1);
    assert_eq!(again.json()["checks"], ran.json()["checks"]);
    assert_eq!(workspace.read("stored/scores.jsonl"), zeros);
}

#[test]
fn a_label_that_is_no_plain_number_is_refused() {
    let workspace = Workspace::new();
    workspace.write_rows(
        "rows.jsonl",
        [json!({"question": "?", "answer": r"\frac{1}{2}"})],
    );
    workspace
        .run("run --dry-run --task gsm8k --data rows.jsonl")
        .refuses(&["rows.jsonl:1", "not a number"]);
}

#[test]
fn an_empty_cell_is_empty_text() {
    let workspace = Workspace::new();
    workspace.write("rows.csv", "instruction,input,output\nWrite it.,,x = 1\n");
    workspace.write_rows(
        "rows.jsonl",
        [json!({"instruction": "Write it.", "input": "", "output": "x = 1"})],
    );
    let [csv, json] = ["csv", "jsonl"].map(|ending| {
        workspace
            .run(&format!(
                "run --dry-run --task instructcoder --data rows.{ending}"
            ))
            .exits(0)
            .out
    });
    assert_eq!(csv, json);
}

#[test]
fn chats_load_with_a_system_turn_a_shared_id_or_a_bad_neighbour() {
    let (workspace, server) = (Workspace::new(), Server::solving());
    let turn = |role| json!({"role": role, "content": format!("the {role} says a few words")});
    let chat = json!([turn("system"), turn("user"), turn("assistant")]);
    let row = json!({"id": "h", "prompt_id": "h", "messages": chat, "conversations": chat});
    workspace.write_rows(
        "chats.jsonl",
        [
            row.clone(),
            row,
            json!({"id": "bad", "messages": 1, "conversations": 1}),
        ],
    );
    for task in ["sharegpt", "ultrachat"] {
        let line = format!("--task {task} --data chats.jsonl --api chat --samples 3 --warmup 0");
        workspace.run_on(&server, &line).refuses(&["chats.jsonl:3"]);
        workspace
            .run_on(&server, &format!("{line} --skip-bad-rows --out {task}"))
            .exits(0)
            .says(&["chats.jsonl:3"]);
        assert_eq!(
            json_lines(&workspace.read(&format!("{task}/samples.jsonl"))).len(),
            2
        );
        assert_eq!(
            server.generations().last().unwrap().body["messages"],
            json!([turn("system"), turn("user")])
        );
    }
}

#[test]
fn a_template_is_found_as_transformers_finds_it_or_left_to_the_server() {
    let workspace = Workspace::new();
    write_tokenizer(&workspace);
    workspace.write_echo_task(1);
    workspace.write(
        "tokenizer/chat_template.jinja",
        "{{ messages[0] | tojson }}",
    );
    let triton = crate::support::triton::triton("classic-r25.05");
    workspace
        .run_on(
            &triton,
            "--task echo.toml --api chat --tokenizer tokenizer --warmup 0",
        )
        .exits(0);
    assert_eq!(
        triton.generations()[0].prompt(),
        r#"{"role": "user", "content": "0"}"#
    );

    std::fs::remove_file(workspace.path("tokenizer/chat_template.jinja")).unwrap();
    workspace.write("tokenizer/tokenizer_config.json", "{}");
    let line = "--task passkey --lengths 300 --samples 2 --api chat --tokenizer tokenizer";
    assert_eq!(
        workspace.run_on(&Server::solving(), line).exits(0).result()["score"]["mean"],
        1.0
    );
    let without_route = Server::start(|request| {
        if request.generates() {
            Reply::error(500, "unused")
        } else {
            describe("other", request)
        }
    });
    workspace
        .run_on(&without_route, line)
        .refuses(&["no chat template"]);
}

#[test]
fn a_prediction_without_a_label_can_be_skipped() {
    let workspace = Workspace::new();
    workspace.write_rows(
        "a.jsonl",
        [
            json!({"id": 0, "pred": "12", "label": "12"}),
            json!({"id": 1, "pred": "7", "label": null}),
        ],
    );
    workspace
        .run("score --task passkey a=a.jsonl")
        .refuses(&["--skip-bad-rows"]);
    let ran = workspace.run("score --task passkey a=a.jsonl --skip-bad-rows --format json");
    assert_eq!(
        ran.exits(0).warns("rows_left_out").result()["requests"]["total"],
        1
    );
}
