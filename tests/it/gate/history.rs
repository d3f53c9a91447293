//! Labels, and `history` over a folder of nightly runs.

use serde_json::json;

use crate::support::language_model::{Dialect, model};
use crate::support::server::{Reply, Server};
use crate::support::workspace::{Ran, Workspace};

pub fn shifts_of(ran: &Ran, measure: &str) -> Vec<String> {
    let mut runs = Vec::new();
    for shift in ran.json()["shifts"].as_array().unwrap() {
        if shift["measure"] == measure {
            runs.push(shift["run"].as_str().unwrap().to_owned());
        }
    }
    runs
}

/// Runs of one second have no order, so each is given a day of its own.
pub fn night(workspace: &Workspace, server: &Server, name: &str, day: usize, flags: &str) {
    workspace.run_on(
        server,
        &format!("--warmup 0 --label commit=c{day} --out nightly/{name} {flags}"),
    );
    let path = format!("nightly/{name}/run.json");
    let mut manifest = workspace.json(&path);
    manifest["created"] = format!("2999-01-{:02}T00:00:00Z", day + 1).into();
    workspace.write(&path, manifest.to_string());
}

#[test]
fn a_lasting_loss_of_score_is_named_and_a_night_of_failures_is_left_out() {
    let workspace = Workspace::new();
    workspace.write_echo_task(10);
    let right = Server::vllm(|request| request.answer(&request.prompt()));
    let half = Server::vllm(|request| request.answer(&request.prompt().min("4".into())));
    let failing = Server::vllm(|_| Reply::error(500, "broken"));
    // The names are not in the order of time.
    for (day, name) in ["z", "y", "x", "w", "v", "u", "t", "s"]
        .into_iter()
        .enumerate()
    {
        let server = match day {
            2 => &failing,
            5.. => &half,
            _ => &right,
        };
        night(&workspace, server, name, day, "--task echo.toml");
    }
    workspace.write("nightly/damaged/run.json", "{");
    let ran = workspace
        .run("history nightly --format json")
        .exits(0)
        .says(&["damaged is left out", "left out of x"]);
    assert_eq!(shifts_of(&ran, "score"), ["u"]);
    assert_eq!(ran.json()["runs"][0]["labels"], json!({"commit": "c0"}));
    assert_eq!(
        ran.json()["series"][0]["points"].as_array().unwrap().len(),
        7
    );
    workspace.run("history nightly").says(&[
        "From u on, the score (exact_match) is worse",
        "100.0 before, 50.0 after",
        "Changed since v: commit c4 to c5.",
    ]);
    let csv = workspace.run("history nightly --format csv").out;
    assert!(
        csv.lines()
            .any(|line| line.starts_with("u,") && line.ends_with(",0.5,10,worse,")),
        "{csv}"
    );
    assert!(
        workspace
            .run("history nightly --format html")
            .out
            .contains("<svg")
    );

    workspace
        .run("history nightly/z nightly/y")
        .exits(0)
        .says(&["too little to judge"]);
    workspace
        .run("history nightly/z nightly/y nightly/x")
        .says(&["From x on, requests failed"]);
    let until_u =
        workspace.run("history nightly/z nightly/y nightly/w nightly/v nightly/u --format json");
    assert_eq!(until_u.json()["series"][0]["ends_far_off"], true);
    workspace
        .run("history nightly/z/nothing")
        .refuses(&["nothing"]);
    workspace
        .run("history nightly --format junit")
        .refuses(&["--format"]);
}

#[test]
fn kl_is_followed_from_each_runs_baseline_and_reaches_the_library() {
    let workspace = Workspace::new();
    workspace.write_echo_task(4);
    workspace
        .run_on(
            &model(Dialect::Vllm, 0.0),
            "--task echo.toml --max-tokens 8 --kl --out base",
        )
        .exits(0);
    for day in 0..6 {
        let error = if day < 4 { 0.02 } else { 1.0 };
        night(
            &workspace,
            &model(Dialect::Vllm, error),
            &format!("n{day}"),
            day,
            "--baseline base",
        );
    }
    assert_eq!(
        shifts_of(&workspace.run("history nightly --format json"), "kl"),
        ["n4"]
    );

    let cell = &paribench::Summary::open(workspace.path("nightly/n5"))
        .unwrap()
        .results()[0];
    let gated = workspace
        .run("compare base nightly/n5 --format json")
        .json();
    assert_eq!(cell.kl, gated["comparisons"][0]["kl"]["mean"].as_f64());
    assert!(cell.kl > Some(0.003) && cell.load == "c=1" && cell.cache == "cold");

    // Another baseline begins another series, and the two are told apart.
    let healthy = model(Dialect::Vllm, 0.0);
    night(&workspace, &healthy, "n6", 6, "--baseline base");
    let mut manifest = workspace.json("nightly/n6/run.json");
    manifest["baseline"] = "../n0".into();
    workspace.write("nightly/n6/run.json", manifest.to_string());
    let table = workspace.run("history nightly --format markdown").out;
    assert_eq!(table.matches("| KL, from ").count(), 2, "{table}");
}

/// Five healthy nights and two faulty ones, none of them held to a baseline.
fn nights_that_end_with(error: f64) -> Workspace {
    let workspace = Workspace::new();
    workspace.write_echo_task(4);
    for day in 0..7 {
        night(
            &workspace,
            &model(Dialect::Vllm, if day < 5 { 0.0 } else { error }),
            &format!("n{day}"),
            day,
            "--task echo.toml --max-tokens 30 --kl",
        );
    }
    workspace
}

#[test]
fn kl_stays_one_series_when_a_fault_makes_the_replies_part() {
    let workspace = nights_that_end_with(0.2);
    let ran = workspace.run("history nightly --format json");
    assert_eq!(shifts_of(&ran, "kl"), ["n5"]);
    workspace
        .run("history nightly --format markdown")
        .says(&["KL covers only the shared prefix", "(shared prefix)"]);
}

#[test]
fn replies_that_part_too_early_for_kl_are_no_all_clear() {
    let workspace = nights_that_end_with(1.0);
    let out = workspace.run("history nightly").out;
    assert!(
        out.starts_with("From n5 on, KL could not be measured"),
        "{out}"
    );
    workspace
        .run("compare nightly/n0 nightly/n5")
        .says(&["the texts part or end so early"]);
}

#[test]
fn labels_join_those_of_a_suite_and_keep_no_secret() {
    let (workspace, server) = (Workspace::new(), Server::solving());
    workspace.write_echo_task(1);
    workspace.write(
        "suite.toml",
        "task = 'echo.toml'\nlabel = ['gpu=H100', 'commit=old']",
    );
    let ran = workspace.run_on(
        &server,
        "suite.toml --label commit=a=b --label token=hush-1 --out run",
    );
    assert_eq!(
        ran.json()["labels"],
        json!({"commit": "a=b", "gpu": "H100", "token": "[hidden]"})
    );
    assert!(!workspace.read("run/run.json").contains("hush"));
    workspace
        .run_on(&server, "--baseline run --out next")
        .exits(0);
    assert!(workspace.json("next/summary.json").get("labels").is_none());
    workspace
        .run_on(&server, "suite.toml --label commit")
        .refuses(&["KEY=VALUE"]);
}

#[test]
fn failing_nights_another_model_and_a_moved_baseline_are_told_and_a_copy_is_not_counted() {
    use crate::support::language_model::{Dialect, model, next_token, respond};
    let workspace = Workspace::new();
    let work = "--task recite --lengths 100 --samples 8 --max-tokens 4 --max-kl 0.003 \
                --max-score-drop off";
    workspace
        .run_on(&model(Dialect::Vllm, 0.0), &format!("{work} --out base"))
        .exits(0);
    let other = Server::start(|request| match request.path.as_str() {
        "/v1/models" => Reply::json(json!({"data": [{"id": "newer", "owned_by": "vllm"}]})),
        _ => respond(Dialect::Vllm, request, &|_, context| {
            next_token(context, 2.0)
        }),
    });
    for day in 0..4 {
        let server = if day < 2 {
            &model(Dialect::Vllm, 0.0)
        } else {
            &other
        };
        night(
            &workspace,
            server,
            &format!("n{day}"),
            day,
            "--baseline base --gate",
        );
    }
    std::fs::rename(workspace.path("base"), workspace.path("moved")).unwrap();
    std::os::unix::fs::symlink("n3", workspace.path("nightly/z-latest")).unwrap();
    workspace.run("history nightly").exits(0).says(&[
        "From n2 on, every run fails",
        "From n2 on, the runs are of another model: m to newer",
    ]);
    let history = workspace.run("history nightly --format json").json();
    let kl = history["series"]
        .as_array()
        .unwrap()
        .iter()
        .find(|own| own["measure"] == "kl")
        .unwrap();
    assert!(
        history["runs"].as_array().unwrap().len() == 4
            && kl["points"][3]["value"].as_f64() > Some(0.01)
    );
}
