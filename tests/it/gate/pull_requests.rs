//! Baselines by commit, `--report-only`, the suite `quantisation`, and the scripts of the action.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::faulty_engine::{Engine, Fault, SOUND, Trigger, faulty};
use crate::support::server::{Reply, Server, describe};
use crate::support::workspace::{BINARY, Ran, Workspace, repository};

const WORK: &str = "quick-parity --task ladder --lengths 32";

fn shell(workspace: &Workspace, script: &str) -> Ran {
    Ran::of(
        workspace
            .command("bash")
            .args(["-ec", script])
            .spawn()
            .unwrap(),
    )
}

/// Returns the new commit.
fn commit(workspace: &Workspace) -> String {
    let script = "git -c user.name=test -c user.email=test@example.com commit -q --allow-empty -m \
                  $RANDOM; git rev-parse HEAD";
    shell(workspace, script).exits(0).out.trim().into()
}

fn repository_with_a_baseline(server: &Server) -> (Workspace, String) {
    let workspace = Workspace::new().with("GIT_CONFIG_GLOBAL", "/dev/null");
    shell(&workspace, "git init -q -b main").exits(0);
    let first = commit(&workspace);
    workspace
        .run_on(server, &format!("{WORK} --out first"))
        .exits(0);
    workspace
        .run("baseline first --store store")
        .exits(0)
        .says(&["--baseline store"]);
    (workspace, first)
}

#[test]
fn a_branch_is_gated_against_its_nearest_ancestor() {
    let [good, bad] = [SOUND, faulty(Fault::Logits, Trigger::Always)].map(Engine::serve);
    let (workspace, first) = repository_with_a_baseline(&bad);
    workspace
        .run("baseline first --store store")
        .refuses(&["already"]);
    let (second, later_on_main) = (commit(&workspace), commit(&workspace));
    for (server, commit) in [(&good, &second[..8]), (&bad, &later_on_main)] {
        workspace
            .run_on(
                server,
                &format!("{WORK} --label commit={commit} --out {commit}"),
            )
            .exits(0);
        workspace
            .run(&format!("baseline {commit} --store store"))
            .exits(0);
    }
    assert!(
        [&first, &second]
            .iter()
            .all(|own| workspace.path(&format!("store/{own}/run.json")).exists())
    );

    shell(&workspace, &format!("git checkout -q -b change {second}")).exits(0);
    commit(&workspace);
    let which = format!("{} (1 commit back, under an hour old)", &second[..7]);
    workspace
        .run_on(&good, "--baseline store --gate --out run")
        .exits(0)
        .says(&[&which]);
    workspace
        .run("report run --format markdown")
        .says(&["1 commit back"]);
    workspace.run_on(&bad, "--baseline store --gate").exits(1);

    shell(&workspace, "git checkout -q --orphan apart").exits(0);
    commit(&workspace);
    workspace
        .run_on(&good, "--baseline store --gate")
        .refuses(&["no baseline of HEAD"]);
}

#[test]
fn a_stored_baseline_of_another_model_is_refused() {
    let (workspace, _) = repository_with_a_baseline(&SOUND.serve());
    let other = Server::start(|request| match request.path.as_str() {
        "/v1/models" => Reply::json(json!({"data": [{"id": "larger", "owned_by": "vllm"}]})),
        _ => describe("vllm", request),
    });
    workspace
        .run_on(&other, "--baseline store --gate")
        .refuses(&["serves larger"]);
}

#[test]
fn report_only_forgives_a_verdict_and_no_broken_run() {
    let (workspace, _) = repository_with_a_baseline(&SOUND.serve());
    let bad = faulty(Fault::Logits, Trigger::Always).serve();
    for flags in ["--out run", "--stop-early"] {
        let ran = workspace
            .run_on(&bad, &format!("--baseline store --report-only {flags}"))
            .exits(0);
        assert_eq!(ran.json()["verdict"], "fail");
    }
    workspace.run("gate run").exits(1);
    workspace.run("gate run --report-only").exits(0);
    workspace
        .run("gate run --report-only --max-kl off --max-score-drop 0.1")
        .exits(0);

    workspace.write_echo_task(70);
    let wrong_and_failing = Server::start(|request| match request.prompt().as_str() {
        _ if !request.generates() => describe("vllm", request),
        "3" => Reply::error(500, "lost"),
        _ => request.answer("wrong"),
    });
    let work = "--task echo.toml --min-score 90 --gate";
    workspace.run_on(&wrong_and_failing, work).exits(1);
    workspace
        .run_on(&wrong_and_failing, &format!("{work} --report-only"))
        .exits(3);
}

#[test]
fn quantisation_shows_kl_on_a_few_samples_and_does_not_gate_on_it() {
    let (workspace, [a, b]) = (
        Workspace::new(),
        [SOUND, faulty(Fault::Logits, Trigger::Always)].map(Engine::serve),
    );
    let flags = format!(
        "quantisation --task passkey,edits --lengths 200 --samples 24 --min-speedup 10 --backend \
         b={} --out run",
        b.url
    );
    let found = workspace.run_on(&a, &flags).json();
    let measures = Vec::from_iter(
        found["checks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|own| own["measure"].as_str().unwrap()),
    );
    assert!(
        measures.contains(&"output_tokens_per_s")
            && measures.contains(&"score")
            && !measures.contains(&"kl"),
        "{measures:?}"
    );
    assert_eq!(found["comparisons"][0]["kl"]["prompts"], 16);
    workspace
        .run("report run --format markdown")
        .says(&["not gated", "for scale"]);
}

/// `gh` keeps the pull request's comments in a file, and applies `--jq` as the real one does.
const GH: &str = r#"#!/usr/bin/env bash
echo "$*" >>gh.log
for word in "$@"; do
  case $word in
  user) exit 1 ;;
  body=@*) body=$(cat "${word#body=@}") ;;
  */comments/*) id=${word##*/} ;;
  esac
done
case $* in
*--paginate*) jq -r "${!#}" comments.json; exit ;;
*PATCH*) change='map(if .id == ($id | tonumber) then .body = $body else . end)' ;;
*POST*) change='. + [{id: (length + 1), user: {login: "github-actions[bot]"}, body: $body}]' ;;
esac
jq --arg id "${id:-}" --arg body "$body" "$change" comments.json >new.json && mv new.json comments.json
"#;

/// Runs a step of the action as a runner would.
fn step(workspace: &Workspace, script: &str, variables: &str) -> Ran {
    workspace.write("bin/gh", GH);
    std::fs::set_permissions(
        workspace.path("bin/gh"),
        std::fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    let runner = format!(
        "export PATH=$PWD/bin:$(dirname {BINARY}):$PATH RUNNER_TEMP=$PWD GITHUB_OUTPUT=output \
         GITHUB_STEP_SUMMARY=summary GITHUB_REPOSITORY=o/r NUMBER=7"
    );
    shell(
        workspace,
        &format!(
            "{runner}; {variables} {}",
            repository(&format!("action/{script}.sh"))
        ),
    )
}

fn output(workspace: &Workspace, name: &str) -> String {
    let all = workspace.read("output");
    all.lines()
        .rev()
        .find_map(|line| line.strip_prefix(&format!("{name}=")))
        .unwrap()
        .into()
}

#[test]
fn the_action_gates_explains_and_exits_as_the_gate_does() {
    let (workspace, _) = repository_with_a_baseline(&SOUND.serve());
    step(&workspace, "install", "")
        .exits(0)
        .says(&["paribench "]);
    let bad = faulty(Fault::LogitScale, Trigger::Always).serve();
    let arguments = format!(
        "ARGS='--backend \"a={}\"\n--baseline store' EXPLAIN=true",
        bad.url
    );
    step(&workspace, "gate", &arguments).exits(1);
    let comment = workspace.read(&output(&workspace, "comment"));
    assert!(
        comment.contains("gate failed")
            && comment.contains("times the other side")
            && comment == workspace.read("summary"),
        "{comment}"
    );
    assert_eq!(output(&workspace, "artifact"), output(&workspace, "folder"));

    step(&workspace, "gate", &format!("{arguments} REPORT_ONLY=true")).exits(0);
    step(&workspace, "gate", "ARGS='--task none' REPORT_ONLY=true").exits(2);
    assert!(
        workspace
            .read(&output(&workspace, "comment"))
            .contains("could not be run")
    );
}

#[test]
fn the_action_uploads_none_of_the_users_requests() {
    let (workspace, [a, b]) = (
        Workspace::new(),
        [SOUND, faulty(Fault::None, Trigger::Always)].map(Engine::serve),
    );
    workspace.write_rows(
        "rows.jsonl",
        (0..8).map(
            |row| json!({"messages": [{"role": "user", "content": format!("classified {row}")}]}),
        ),
    );
    step(
        &workspace,
        "gate",
        &format!(
            "ARGS='--task requests --data rows.jsonl --backend a={} --backend b={}'",
            a.url, b.url
        ),
    );
    let has_prompts = |name: &str| {
        workspace
            .path(&output(&workspace, name))
            .join("prompts.jsonl.zst")
            .exists()
    };
    assert!(has_prompts("folder") && !has_prompts("artifact"));
}

#[test]
#[ignore = "needs jq"]
fn the_action_updates_only_its_own_comment() {
    let workspace = Workspace::new();
    let forged =
        json!({"id": 1, "user": {"login": "visitor"}, "body": "<!-- paribench: gate -->\nmine"});
    workspace.write("comments.json", json!([forged]).to_string());
    for (name, text) in [("gate", "first"), ("speed", "other"), ("gate", "second")] {
        workspace.write("comment.md", text);
        step(
            &workspace,
            "comment",
            &format!("NAME={name} COMMENT=comment.md"),
        )
        .exits(0);
    }
    let comments = workspace.json("comments.json");
    let bodies = Vec::from_iter(
        comments
            .as_array()
            .unwrap()
            .iter()
            .map(|own| own["body"].as_str().unwrap()),
    );
    assert_eq!(
        bodies,
        [
            "<!-- paribench: gate -->\nmine",
            "<!-- paribench: gate -->\nsecond",
            "<!-- paribench: speed -->\nother"
        ]
    );
}
