//! The built-in tasks that call tools or ask for JSON.

use serde_json::{Value, json};

use crate::support::own_requests::{PARIS, Parser, always, asking, generating};
use crate::support::server::{Reply, Server};
use crate::support::workspace::{Workspace, json_lines, reference};

#[test]
fn a_copier_that_reads_only_the_prompt_gets_the_generated_calls_and_json_right() {
    let copier = Server::vllm(|request| {
        let (mut calls, mut values) = (Vec::new(), json!({}));
        for line in request.prompt().lines().skip(1) {
            match line.split_once(", with the arguments ") {
                Some((name, arguments)) => {
                    calls.push(json!({"function": {"name": name, "arguments": arguments}}))
                }
                None => {
                    let (name, value) = line.split_once(" is ").unwrap();
                    values[name] = serde_json::from_str(value).unwrap();
                }
            }
        }
        let message = if calls.is_empty() {
            json!({"content": values.to_string()})
        } else {
            json!({"tool_calls": calls})
        };
        Reply::json(json!({"choices": [{"message": message, "finish_reason": "stop"}]}))
    });
    let wrong = always(PARIS, Parser::Absent);
    let ran = Workspace::new()
        .run_on(
            &copier,
            &format!(
                "--backend b={} --task tool-calls,json-schema --samples 45 --warmup 0",
                wrong.url
            ),
        )
        .exits(0);
    for score in ["/score/mean", "/other_scores/0/mean"] {
        assert_eq!(ran.each("results", score), [1.0, 0.0, 1.0, 0.0]);
    }
}

#[test]
fn bfcl_is_sent_with_json_types_and_takes_a_dotted_name_in_either_spelling() {
    let workspace = Workspace::new();
    let parameters = json!({
        "type": "dict",
        "properties": {"type": {"type": "tuple", "items": {"type": "float"}}},
        "required": ["type"],
    });
    let question = |id: &str| {
        json!({
            "id": id,
            "question": [asking(id)],
            "function": [{"name": "geo.area", "parameters": parameters}],
        })
    };
    workspace.write_rows(
        "q.json",
        [
            "parallel_multiple_0",
            "simple_python_1",
            "irrelevance_2",
            "irrelevance_3",
        ]
        .map(question),
    );
    workspace
        .run("run --task bfcl --data q.json --dry-run")
        .refuses(&["q.json:1", "possible_answer"]);
    let accepted = |side: f64| json!({"geo.area": {"type": [[side]]}});
    workspace.write_rows(
        "possible_answer/q.json",
        [
            json!({"id": "parallel_multiple_0", "ground_truth": [accepted(1.5), accepted(2.5)]}),
            json!({"id": "simple_python_1", "ground_truth": [accepted(3.5)]}),
        ],
    );
    let call = |name: &str, side: f64| {
        format!(
            "<tool_call>{}</tool_call>",
            json!({"name": name, "arguments": {"type": [side]}})
        )
    };
    let server = generating(move |request| match request.prompt().as_str() {
        "parallel_multiple_0" => call("geo.area", 2.5) + &call("geo_area", 1.5),
        "irrelevance_2" => "No tool fits.".into(),
        _ => call("geo_area", 9.5),
    });
    workspace
        .run_on(&server, "--task bfcl --data q.json --warmup 0 --out run")
        .exits(0);
    let rows = json_lines(&workspace.run("report run --format predictions").out);
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row["score"].clone())),
        [1.0, 0.0, 1.0, 0.0]
    );
    let parameters = json!({
        "type": "object",
        "properties": {"type": {"type": "array", "items": {"type": "number"}}},
        "required": ["type"],
    });
    assert_eq!(
        server.generations()[0].body["tools"][0]["function"],
        json!({"name": "geo_area", "parameters": parameters})
    );
}

#[test]
#[ignore = "needs PARIBENCH_REFERENCE"]
fn every_verdict_of_bfcls_own_checker_is_reproduced() {
    let file = std::fs::File::open(reference("data/bfcl/expected-checks.jsonl.gz")).unwrap();
    let expected =
        json_lines(&std::io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap());
    let mut checked = 0;
    for category in ["simple_python", "multiple", "parallel"] {
        // Each form of answer stands for a backend.
        let (workspace, mut forms) = (
            Workspace::new(),
            std::collections::BTreeMap::<&str, Vec<&Value>>::new(),
        );
        for row in expected
            .iter()
            .filter(|row| row["id"].as_str().unwrap().starts_with(category))
        {
            forms
                .entry(row["form"].as_str().unwrap())
                .or_default()
                .push(row);
        }
        let mut files = String::new();
        for (form, rows) in &forms {
            workspace.write_rows(
                &format!("{form}.jsonl"),
                rows.iter()
                    .map(|row| json!({"id": row["id"], "tool_calls": row["calls"]})),
            );
            files += &format!(" {form}.jsonl");
        }
        let data = reference(&format!("data/bfcl/BFCL_v4_{category}.json"));
        workspace
            .run(&format!(
                "score {files} --task bfcl --data {data} --out run"
            ))
            .exits(0);
        for scored in json_lines(&workspace.run("report run --format predictions").out) {
            let row = forms[scored["backend"].as_str().unwrap()]
                .iter()
                .find(|row| row["id"] == scored["id"])
                .unwrap();
            assert_eq!(scored["score"] == 1.0, row["right"] == true, "{row}");
            checked += 1;
        }
    }
    assert_eq!(checked, 8537);
}
