//! A gated run's folder holds its verdict, and needs nothing outside itself.

use serde_json::json;

use crate::support::server::Server;
use crate::support::workspace::{PASSKEY, Workspace};

/// The folder `my run` has failed its gate, and its baseline is gone.
fn failed_gate() -> Workspace {
    let workspace = Workspace::new();
    workspace
        .run_on(
            &Server::solving(),
            &format!("{PASSKEY} --samples 12 --out old"),
        )
        .exits(0);
    workspace.run("baseline old --out base").exits(0);
    let wrong = Server::vllm(|request| request.answer("no"));
    workspace
        .run_on(&wrong, "--baseline base --gate --out 'my run'")
        .exits(1);
    for folder in ["old", "base"] {
        std::fs::remove_dir_all(workspace.path(folder)).unwrap();
    }
    workspace
}

#[test]
fn a_failed_gate_says_so_in_every_format_after_its_baseline_is_deleted() {
    let workspace = failed_gate();
    let report = |format: &str| {
        workspace
            .run(&format!("report 'my run' --format {format}"))
            .exits(0)
            .out
    };
    assert!(report("table").starts_with("The gate failed"));
    assert!(report("markdown").starts_with("❌ **The gate failed"));
    assert!(report("html").contains("The gate failed"));
    assert!(
        workspace
            .read("my run/report.html")
            .contains("The gate failed")
    );
    assert!(report("junit").contains("<failure"));
    assert_eq!(report("json"), workspace.read("my run/summary.json"));
    for (format, verdict) in [
        ("csv", ",fail\n"),
        ("csv-requests", ",fail\n"),
        ("predictions", r#""gate_verdict":"fail""#),
        ("benchmark-bigger", "gate: fail"),
        ("benchmark-smaller", "gate: fail"),
    ] {
        assert!(report(format).contains(verdict), "{format}");
    }
    let summary = workspace.json("my run/summary.json");
    assert_eq!(summary["verdict"], "fail");
    assert_eq!(summary["checks"][0]["verdict"], "fail");
    assert_eq!(summary["comparisons"][0]["score"]["change"], -1.0);
    assert_eq!(summary["results"][0]["score"]["mean"], 0.0);
    assert!(
        summary["not_checked"]
            .to_string()
            .contains("--max-slowdown")
    );
}

#[test]
fn gate_and_show_find_the_baseline_and_the_advised_command_can_be_pasted() {
    let workspace = failed_gate();
    let printed = workspace.run("gate 'my run'").exits(1).out;
    assert_eq!(printed, workspace.run("report 'my run'").out);
    assert_eq!(
        printed.split('`').nth(1),
        Some("paribench explain 'my run'")
    );
    let advised = printed.split('`').nth(3).unwrap();
    assert!(advised.starts_with("paribench show 'my run' ") && !advised.contains('\n'));
    workspace
        .run(&advised["paribench ".len()..])
        .exits(0)
        .says(&["a (baseline): score 100.0", "a: score 0.0"]);
    workspace.run("gate 'my run' --max-score-drop off").exits(4);
}

#[test]
fn a_folder_that_has_lost_its_copy_of_the_baseline_is_no_pass() {
    let workspace = failed_gate();
    std::fs::remove_dir_all(workspace.path("my run/baseline")).unwrap();
    let ran = workspace.run("report 'my run' --format json").exits(0);
    assert_eq!(ran.json()["verdict"], "inconclusive");
    workspace
        .run("report 'my run' --format junit")
        .says(&["<error", "baseline is gone"]);
    workspace.run("gate 'my run'").refuses(&["is gone"]);
}

#[test]
fn a_baseline_that_is_exported_from_a_gated_run_has_no_verdict() {
    let workspace = failed_gate();
    workspace.run("baseline 'my run' --out next").exits(0);
    assert!(!workspace.path("next/baseline").exists());
    assert_eq!(
        workspace
            .run("report next --format json")
            .exits(0)
            .json()
            .get("verdict"),
        None
    );
}

#[test]
fn merged_shards_keep_their_baseline() {
    let (workspace, server) = (Workspace::new(), Server::solving());
    workspace
        .run_on(
            &server,
            &format!("{PASSKEY} --samples 60 --concurrency 2 --out base"),
        )
        .exits(0);
    for shard in 0..2 {
        workspace
            .run_on(
                &server,
                &format!("--baseline base --shard {shard}/2 --shard-wait 0 --out parts"),
            )
            .exits(0);
    }
    std::fs::remove_dir_all(workspace.path("base")).unwrap();
    workspace.run("merge parts --out whole").exits(0);
    let ran = workspace.run("gate whole --format json").exits(0);
    assert_eq!(ran.each("comparisons", "/pairs"), [json!(60)]);
}

#[test]
fn the_library_gates_a_suite_that_asks_for_it() {
    let workspace = Workspace::new();
    let (right, wrong) = (
        Server::solving(),
        Server::vllm(|request| request.answer("no")),
    );
    for (gate, verdict) in [(true, Some(paribench::Verdict::Fail)), (false, None)] {
        workspace.write(
            "suite.toml",
            format!("task = 'passkey'\nlengths = 200\nsamples = 12\nwarmup = 0\ngate = {gate}"),
        );
        let mut suite = paribench::Suite::load(workspace.path("suite.toml")).unwrap();
        for backend in [format!("a={}", right.url), format!("b={}", wrong.url)] {
            suite = suite.backend(&backend).unwrap();
        }
        let folder = workspace.path(&gate.to_string());
        assert_eq!(suite.run(&folder).unwrap().verdict(), verdict);
        assert_eq!(paribench::Summary::open(folder).unwrap().verdict(), verdict);
    }
}
