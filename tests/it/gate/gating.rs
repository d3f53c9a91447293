//! Comparing, gating, baselines and imported predictions.

use serde_json::json;

use crate::support::server::{Reply, Server};
use crate::support::solver::solve;
use crate::support::workspace::{PASSKEY, Workspace, is_unknown, json_lines};

fn wrong_on_the_first(count: usize) -> Server {
    Server::vllm(move |request| {
        request.answer(&if request.number < count {
            "no".into()
        } else {
            solve(request)
        })
    })
}

#[test]
fn each_verdict_has_its_exit_code() {
    let failing = Server::vllm(|request| {
        if request.number == 0 {
            Reply::error(500, "oops")
        } else {
            request.answer(&solve(request))
        }
    });
    for (candidate, code, verdict) in [
        (wrong_on_the_first(0), 0, "pass"),
        (wrong_on_the_first(20), 1, "fail"),
        (wrong_on_the_first(1), 4, "inconclusive"),
        (failing, 3, "inconclusive"),
    ] {
        let workspace = Workspace::new();
        let ran = workspace
            .run_on(
                &Server::solving(),
                &format!(
                    "--backend b={} {PASSKEY} --samples 64 --gate --out run",
                    candidate.url
                ),
            )
            .exits(code);
        assert_eq!(ran.json()["verdict"], verdict);
        assert_eq!(
            workspace.run("gate run --format json").exits(code).out,
            ran.out
        );
    }
}

#[test]
fn a_pass_that_ends_early_still_covers_every_depth() {
    let blind_to_the_second_half = Server::vllm(|request| {
        let prompt = request.prompt();
        request.answer(
            &if prompt.find("Keep it in mind") < Some(prompt.len() / 2) {
                solve(request)
            } else {
                "no".into()
            },
        )
    });
    let ran = Workspace::new().run_on(
        &blind_to_the_second_half,
        "--task passkey --lengths 1k --warmup 0 --samples 100 --requests 20",
    );
    assert!((0.4..=0.6).contains(&ran.exits(0).result()["score"]["mean"].as_f64().unwrap()));
}

#[test]
fn a_lone_backend_does_not_pass_by_agreeing_with_itself() {
    let (server, workspace) = (Server::solving(), Workspace::new());
    workspace
        .run_on(&server, &format!("{PASSKEY} --gate --max-slowdown 5"))
        .refuses(&["nothing to check"]);
    workspace
        .run_on(
            &server,
            &format!("{PASSKEY} --rounds 2 --min-score 50 --out run"),
        )
        .exits(0)
        .says(&["against a minimum of 50%"]);
    workspace
        .run_on(&server, &format!("{PASSKEY} --rounds 2 --out rounds"))
        .exits(0);
    workspace
        .run("gate rounds")
        .refuses(&["nothing to compare"]);
    workspace
        .run("gate rounds --across round")
        .exits(0)
        .says(&["compared only with itself"]);
    workspace
        .run("gate rounds --across round --max-slowdown 5")
        .exits(4);
}

#[test]
fn estimated_token_counts_are_marked_in_a_comparison() {
    let uncounting = Server::vllm(|request| {
        Reply::stream(
            request
                .events(&solve(request))
                .into_iter()
                .filter(|event| event["usage"].is_null()),
        )
    });
    let ran = Workspace::new().run_on(
        &Server::solving(),
        &format!(
            "--backend b={} {PASSKEY} --samples 2 --gate",
            uncounting.url
        ),
    );
    ran.warns("tokens_estimated");
}

#[test]
fn a_gate_that_cannot_pass_says_so_first() {
    let server = Server::solving();
    Workspace::new()
        .run_on(
            &server,
            &format!(
                "--backend b={} {PASSKEY} --samples 10 --gate",
                Server::solving().url
            ),
        )
        .exits(4)
        .says(&["10 samples cannot pass", "at least 59"]);
}

#[test]
fn an_exported_baseline_sets_the_work_of_a_later_run() {
    let workspace = Workspace::new();
    workspace
        .run_on(
            &Server::solving(),
            "--task passkey --lengths 200,4k --warmup 0 --samples 60 --seed 5 --out old",
        )
        .exits(0);
    workspace.run("baseline old --out base").exits(0);
    let size: u64 = crate::support::workspace::files_under(&workspace.path("base"))
        .iter()
        .map(|file| file.metadata().unwrap().len())
        .sum();
    assert!(size < 105_000, "{size}");

    let same = workspace
        .run_on(&Server::solving(), "--baseline base --gate")
        .exits(0);
    assert_eq!(same.each("comparisons", "/parity/identical"), [60, 60]);
    workspace
        .run_on(
            &wrong_on_the_first(30),
            "--baseline base --gate --out worse",
        )
        .exits(1);
    workspace
        .run("show worse 3 --baseline base --length 200")
        .exits(0)
        .says(&["pass key", "a (baseline): score 100.0", "⟦parts here⟧no"]);
    let unused = Server::solving();
    workspace
        .run_on(&unused, "--baseline base --seed 6")
        .refuses(&["no longer pair", "seed"]);
    workspace
        .run_on(&unused, "--baseline base --gate --lengths 200")
        .refuses(&["lacks the baseline's passkey 4k"]);
    assert!(unused.generations().is_empty());
}

#[test]
fn logprobs_tell_a_tie_from_a_divergence_in_a_pass_of_their_own() {
    let choosing = |chosen: &'static str, margin: fn(&str) -> f64| {
        Server::vllm(move |request| {
            let mut events = request.events(chosen);
            if request.body["logprobs"].is_number() {
                let top = json!({"x": -0.5, "y": -0.5 - margin(&request.prompt())});
                events[0]["choices"][0]["logprobs"] = json!({
                    "tokens": [chosen],
                    "token_logprobs": [top[chosen]],
                    "top_logprobs": [top],
                });
            }
            Reply::stream(events)
        })
    };
    let margin = |prompt: &str| if prompt == "1" { 4.0 } else { 0.01 };
    let (a, b, workspace) = (
        choosing("x", margin),
        choosing("y", margin),
        Workspace::new(),
    );
    workspace.write_echo_task(3);
    let ran = workspace
        .run_on(
            &a,
            &format!(
                "--backend b={} --task echo.toml --warmup 0 --gate --max-diverged 0 --out run",
                b.url
            ),
        )
        .exits(1);
    assert_eq!(
        ran.each("comparisons", "/parity")[0],
        json!({
            "identical": 0,
            "stop": 0,
            "tie": 2,
            "diverged": 1, "empty": 0, "setup": 0,
            "unexplained": 0,
            "parser": 0,
        })
    );
    assert_eq!(
        Vec::from_iter(
            a.generations()[..6]
                .iter()
                .map(|request| request.body["logprobs"].is_number())
        ),
        [false, false, false, true, true, true]
    );
    workspace.run("show run 1").says(&[
        "diverged (shift 8.00)",
        "b: chose \"y\" from \"x\" -0.500, \"y\" -4.500",
    ]);
}

#[test]
fn limits_can_be_set_for_one_task() {
    let (server, workspace) = (Server::solving(), Workspace::new());
    workspace.write(
        "suite.toml",
        "samples = 10\nlengths = 300\n[[task]]\nname = 'passkey'\nmax-score-drop = \
         30\n[[task]]\nname = 'kv-retrieval'",
    );
    let ran = workspace
        .run_on(
            &server,
            &format!("suite.toml --backend b={} --gate", Server::solving().url),
        )
        .exits(4);
    assert_eq!(
        ran.each("comparisons", "/verdict"),
        ["pass", "inconclusive"]
    );
}

#[test]
fn sampled_answers_are_scored_and_their_texts_not_compared() {
    let workspace = Workspace::new();
    workspace
        .run_on(
            &Server::solving(),
            &format!(
                "--backend b={} {PASSKEY} --samples 4 --temperature 0.8 --out run",
                wrong_on_the_first(1).url
            ),
        )
        .exits(0);
    let comparison = &workspace.run("compare run --format json").json()["comparisons"][0];
    assert_eq!(
        (
            is_unknown(comparison, "parity"),
            &comparison["score"]["change"]
        ),
        (true, &json!(-0.25))
    );
    workspace
        .run("compare run")
        .says(&["sample 0: lost score", "+ no"]);
}

#[test]
fn prediction_files_of_each_tool_are_scored_compared_and_written_back() {
    let workspace = Workspace::new();
    workspace.write_rows(
        "a.jsonl",
        [
            json!({"id": 0, "prediction": " 11.", "ground_truth": ["11"]}),
            json!({"id": 1, "prediction": "22", "ground_truth": ["22"]}),
        ],
    );
    workspace.write_rows(
        "b.jsonl",
        [
            json!({"question_id": 1, "pred": "21", "label": 22}),
            json!({"question_id": "0", "pred": " 11", "label": "11"}),
        ],
    );
    assert_eq!(
        workspace
            .run("score --task passkey a=a.jsonl b=b.jsonl --out run --format json")
            .exits(0)
            .each("results", "/score/mean"),
        [1.0, 0.5]
    );
    let compared = workspace
        .run("compare run --format json")
        .exits(0)
        .warns("paired_by_id")
        .json()["comparisons"][0]
        .clone();
    assert_eq!(
        (
            &compared["parity"]["stop"],
            &compared["score"]["lost"],
            is_unknown(&compared, "speed")
        ),
        (&json!(1), &json!(["1"]), true)
    );

    let written = workspace
        .run("score --task passkey b.jsonl --format predictions")
        .exits(0)
        .out;
    assert_eq!(
        Vec::from_iter(json_lines(&written).iter().map(|row| row["score"].clone())),
        [0.0, 1.0]
    );
    workspace.write("again.jsonl", &written);
    assert_eq!(
        workspace
            .run("score --task passkey b=again.jsonl --format predictions")
            .out,
        written
    );
}

#[test]
fn scores_of_different_revisions_are_not_compared_until_one_is_scored_again() {
    let workspace = Workspace::new();
    workspace.write_rows(
        "a.jsonl",
        [json!({"prediction": "It is the Captain's.", "label": ["CAPT"]})],
    );
    for (run, revision, score) in [("june", "2024-06", 0.0), ("september", "2024-09", 1.0)] {
        let ran = workspace
            .run(&format!(
                "score --task En.Dia a.jsonl --scorer-revision {revision} --out {run} --format \
                 json"
            ))
            .exits(0);
        assert_eq!(
            (
                &ran.result()["score"]["mean"],
                &ran.result()["score"]["revision"]
            ),
            (&json!(score), &json!(revision))
        );
    }
    workspace
        .run("gate june september --format json")
        .exits(4)
        .warns("scorers_differ");
    workspace
        .run("score june --scorer-revision 2024-09")
        .exits(0);
    assert_eq!(
        workspace
            .run("compare june september --format json")
            .each("comparisons", "/score/change"),
        [0.0]
    );
}

#[test]
fn a_temperature_in_the_extra_body_is_sampling_too() {
    let (workspace, server) = (
        Workspace::new(),
        Server::vllm(|request| request.answer("ok")),
    );
    workspace.write_echo_task(1);
    let flags = "--task echo.toml --extra-body '{\"temperature\": 1}'";
    workspace
        .run_on(&server, &format!("{flags} --logprobs"))
        .refuses(&["greedy"]);
    workspace
        .run_on(&server, &format!("{flags} --out run"))
        .exits(0);
    assert_eq!(workspace.json("run/run.json")["greedy"], false);
}

#[test]
fn predictions_are_held_against_the_right_rows_and_gaps_are_reported() {
    let workspace = Workspace::new();
    workspace.write_echo_task(3);
    let score = |rows: &str| {
        workspace.write("a.jsonl", rows);
        workspace
            .run("score --task echo.toml --data echo.jsonl a.jsonl --skip-bad-rows --format json")
    };
    score(r#"{"doc_id": 2, "pred": "2", "label": "2"}"#)
        .refuses(&["a.jsonl:1", "not that of the data's row `0`"]);
    let ran = score("{\"id\": 2, \"pred\": \"<think>1?</think>2\"}\noops")
        .exits(0)
        .warns("rows_left_out");
    assert_eq!(
        ran.says(&["only 1 of the data's 3 rows", "damage in 1 line"])
            .result()["score"]["mean"],
        1.0
    );
}

#[test]
fn a_failed_minimum_and_unpaired_rows_show_in_every_view() {
    let workspace = Workspace::new();
    workspace.write_echo_task(1);
    for (name, rows) in [("a.jsonl", 4), ("b.jsonl", 2)] {
        workspace.write_rows(
            name,
            (0..rows).map(|id| json!({"id": id, "pred": 0, "label": id})),
        );
    }
    workspace
        .run("score --task echo.toml a.jsonl b.jsonl --out run")
        .exits(0)
        .says(&["2 samples do not pair"]);
    workspace
        .run("gate run --min-score 30")
        .exits(1)
        .says(&["checks. For echo on a", "against a minimum of 30%."]);
    assert!(
        workspace
            .run("gate run --min-score 30 --format csv")
            .out
            .lines()
            .any(|row| row.contains(",fail,"))
    );
}
