//! Our scores against published ones.

use serde_json::{Value, json};

use crate::support::server::Server;
use crate::support::workspace::{Workspace, json_lines, reference};

fn rows(name: &str) -> Vec<Value> {
    json_lines(&std::fs::read_to_string(reference(&format!("data/{name}"))).unwrap())
}

fn scores(workspace: &Workspace, flags: &str) -> Vec<(Value, f64)> {
    let written = json_lines(
        &workspace
            .run(&format!("score {flags} --format predictions"))
            .exits(0)
            .out,
    );
    written
        .iter()
        .map(|row| (row["id"].clone(), row["score"].as_f64().unwrap()))
        .collect()
}

#[test]
#[ignore = "needs PARIBENCH_REFERENCE"]
fn every_published_infinitebench_row_under_both_revisions() {
    let files = rows("infinitebench/expected-rows.jsonl");
    assert!(files.len() > 40);
    for file in files {
        let [task, model, name] = ["task", "model", "file"].map(|key| file[key].as_str().unwrap());
        let flags = format!(
            "--task {task} {model}={}",
            reference(&format!("data/infinitebench/predictions/{name}"))
        );
        let damaged = name == "yarn-mistral/preds_longbook_qa_chn.jsonl";
        if damaged {
            Workspace::new()
                .run(&format!("score {flags}"))
                .refuses(&["preds_longbook_qa_chn.jsonl:189", "--skip-bad-rows"]);
        }
        for (revision, expected) in [
            ("2024-06", &file["scores"]),
            (
                "2024-09",
                file.get("scores_2024_09").unwrap_or(&file["scores"]),
            ),
        ] {
            let ours = scores(
                &Workspace::new(),
                &format!(
                    "{flags} --scorer-revision {revision} {}",
                    if damaged { "--skip-bad-rows" } else { "" }
                ),
            );
            assert_eq!(
                json!(Vec::from_iter(ours.iter().map(|(id, _)| id))),
                file["ids"],
                "{name}"
            );
            for ((id, ours), theirs) in ours.iter().zip(expected.as_array().unwrap()) {
                assert!(
                    (ours - theirs.as_f64().unwrap()).abs() < 1e-6,
                    "{name}, {revision}, row {id}: {ours} against {theirs}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs PARIBENCH_REFERENCE"]
fn the_published_answers_of_two_engines_differ_in_one_stop() {
    let workspace = Workspace::new();
    let files = ["sglang", "tensorrt-llm"]
        .map(|engine| reference(&format!("data/infinitebench/engines/{engine}.jsonl")));
    assert_eq!(
        workspace
            .run(&format!(
                "score --task passkey {} --out run --format json",
                files.join(" ")
            ))
            .exits(0)
            .each("results", "/score/mean"),
        [1.0, 1.0]
    );
    let comparison = &workspace.run("compare run --format json").exits(0).json()["comparisons"][0];
    assert_eq!(
        comparison["parity"],
        json!({
            "identical": 9,
            "stop": 1,
            "tie": 0,
            "diverged": 0,
            "setup": 0,
            "unexplained": 0,
            "parser": 0,
            "empty": 0,
        })
    );
    assert_eq!(comparison["parted"][0]["sample"], "7");
}

#[test]
#[ignore = "needs PARIBENCH_REFERENCE, bubblewrap, and Python with numpy and wtforms"]
fn editevals_references_pass_and_its_inputs_fail() {
    let (workspace, marks) = (Workspace::new(), rows("editeval/expected-execution.jsonl"));
    for field in ["output", "input"] {
        // The second mark is from a run with more time, as ours has.
        let mark = |row: &Value| {
            row.get(format!("retry_{field}_passes"))
                .unwrap_or(&row[format!("{field}_passes")])
                == true
        };
        let expected = Vec::from_iter(
            marks
                .iter()
                .map(|row| (row["task_id"].clone(), f64::from(mark(row)))),
        );
        let mut left = rows("editeval/edit_eval.jsonl");
        // Eight tests compare running times, and noise can flip those alone.
        for _ in 0..6 {
            workspace.write_rows(
                "answers.jsonl",
                left.iter()
                    .map(|row| json!({"id": row["task_id"], "prediction": row[field]})),
            );
            let ours = scores(
                &workspace,
                &format!(
                    "--task editeval answers.jsonl --data {} --allow-code",
                    reference("data/editeval/edit_eval.jsonl")
                ),
            );
            left.retain(|row| {
                !ours
                    .iter()
                    .any(|scored| scored.0 == row["task_id"] && expected.contains(scored))
            });
            if left.is_empty()
                || left
                    .iter()
                    .any(|row| !row["test"].as_str().unwrap().contains("time"))
            {
                break;
            }
        }
        assert_eq!(
            Vec::from_iter(left.iter().map(|row| row["task_id"].to_string())),
            [""; 0],
            "{field}"
        );
    }
}

#[test]
#[ignore = "needs PARIBENCH_REFERENCE"]
fn gsm8ks_graded_solutions_get_their_published_marks() {
    let (workspace, solutions) = (
        Workspace::new(),
        rows("gsm8k/model-solutions-first300.jsonl"),
    );
    for (model, right) in [
        ("6b_finetuning", 71.0),
        ("6b_verification", 118.0),
        ("175b_finetuning", 113.0),
        ("175b_verification", 170.0),
    ] {
        let marked = |row: &Value| {
            json!({
                "prediction": row[model]["solution"].as_str().unwrap().replace("A: ", "#### "),
            })
        };
        workspace.write_rows("answers.jsonl", solutions.iter().map(marked));
        let result = workspace
            .run(&format!(
                "score --task gsm8k answers.jsonl --data {} --format json",
                reference("data/gsm8k/test-first300.jsonl")
            ))
            .exits(0)
            .result();
        assert_eq!(result["other_scores"][0]["mean"], right / 300.0, "{model}");
    }
}

#[test]
#[ignore = "needs PARIBENCH_REFERENCE"]
fn published_rows_make_prompts() {
    let server = Server::solving();
    for (task, file, samples) in [
        ("passkey", "infinitebench/passkey_8192.jsonl.gz", 20),
        ("ultrachat", "ultrachat/rows.jsonl", 12),
        ("zeta", "zeta/eval-row-quoted.jsonl", 1),
    ] {
        let result = Workspace::new()
            .run_on(
                &server,
                &format!(
                    "--task {task} --data {} --samples {samples}",
                    reference(&format!("data/{file}"))
                ),
            )
            .exits(0)
            .result();
        assert!(
            result["requests"]["ok"] == samples
                && (task != "passkey" || result["score"]["mean"] == 1.0),
            "{result}"
        );
    }
}
