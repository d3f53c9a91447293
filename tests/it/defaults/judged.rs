//! Whatever was measured or asked for is judged.

use serde_json::json;

use super::{QUICK, REQUESTS, is_no_pass, on_both, run_both, workspace};
use crate::support::faulty_engine::{Engine, Fault, SOUND, Trigger, faulty};
use crate::support::language_model::{Dialect, next_token, respond};
use crate::support::server::{Request, Server};
use crate::support::solver::solve;
use crate::support::workspace::{PASSKEY, Workspace, json_lines, repository};

#[test]
fn a_plain_gate_judges_kl_on_only_as_many_samples_as_decide_it() {
    let work = format!("{PASSKEY} --samples 100 --max-score-drop off");
    let biased = faulty(Fault::Logits, Trigger::Always);
    for flags in ["--gate", "--kl --gate", "--logprobs --gate"] {
        run_both([SOUND, biased], &format!("{work} {flags}"))
            .exits(1)
            .says(&["computes something else"]);
    }
    let ran = run_both(
        [SOUND, faulty(Fault::None, Trigger::Always)],
        &format!("{work} --gate"),
    )
    .exits(0);
    assert_eq!(ran.each("comparisons", "/kl/prompts"), [16]);
    assert!(ran.each("comparisons", "/parity/identical")[0].as_u64() < Some(100));
    run_both(
        [SOUND, biased],
        &format!("{PASSKEY} --gate --max-kl off --max-score-drop off"),
    )
    .exits(4)
    .says(&["(--max-kl is off)"]);
}

#[test]
fn replies_that_diverged_are_judged_though_kl_was_not_measured() {
    let (workspace, [a, b]) = (
        workspace(),
        [SOUND, faulty(Fault::Garbage, Trigger::Always)].map(Engine::serve),
    );
    on_both(
        &workspace,
        [&a, &b],
        &format!("{REQUESTS} --logprobs --out run"),
    )
    .exits(0);
    workspace
        .run("gate run")
        .exits(1)
        .says(&["leave those of a"]);
}

#[test]
fn a_baseline_without_kl_still_has_the_candidates_replies_held_against_it() {
    let workspace = workspace();
    workspace
        .run_on(&SOUND.serve(), &format!("{REQUESTS} --out base"))
        .exits(0);
    let gate = |fault| {
        workspace.run_on(
            &faulty(fault, Trigger::Always).serve(),
            "--baseline base --gate",
        )
    };
    gate(Fault::None).exits(0).says(&["but at a tie"]);
    gate(Fault::Garbage).exits(1);
}

/// One model, which is right or wrong only where users ask it.
fn answering(is_right: bool) -> Server {
    Server::start(move |request| {
        match request.generates()
            && request.body["logprobs"].is_null()
            && request.prompt().starts_with('[')
        {
            true if is_right => request.answer(&solve(request)),
            true => request.answer("no"),
            false => respond(Dialect::Vllm, request, &|_, context| {
                next_token(context, 0.0)
            }),
        }
    })
}

#[test]
fn the_quick_gate_fails_a_significant_loss_of_score_and_needs_no_more_samples() {
    let [a, b] = [true, false].map(answering);
    let ran = on_both(
        &Workspace::new(),
        [&a, &b],
        &format!("{QUICK} --task ladder --concurrency 16"),
    )
    .exits(1);
    assert!(
        ran.json()["checks"]
            .as_array()
            .unwrap()
            .iter()
            .any(|own| own["measure"] == "score" && own["verdict"] == "fail")
    );
    run_both([SOUND, faulty(Fault::None, Trigger::Always)], QUICK)
        .exits(0)
        .says(&["cannot rule one out"]);
}

#[test]
fn a_typed_limit_is_checked_unless_a_baseline_is_being_recorded() {
    let (workspace, wrong) = (Workspace::new(), SOUND.serve());
    workspace
        .run_on(&wrong, &format!("{PASSKEY} --min-score 90"))
        .exits(1);
    workspace
        .run_on(&wrong, &format!("{PASSKEY} --min-score 90 --no-gate"))
        .exits(0);
    let work = format!("{PASSKEY} --samples 8 --max-kl 0.003");
    assert!(workspace.run_on(&wrong, &work).exits(0).json()["verdict"].is_null());
    workspace
        .run_on(
            &Server::solving(),
            &format!("{PASSKEY} --max-slowdown 5 --rounds 1 --min-score 90"),
        )
        .exits(0);
    run_both([SOUND, faulty(Fault::Logits, Trigger::Always)], &work).exits(1);
}

#[test]
fn a_lone_backend_is_judged_across_its_cache_modes_as_well_as_its_loads() {
    let flags = format!("{REQUESTS} --concurrency 1,4 --cache cold,warm --gate");
    let workspace = workspace();
    let ran = workspace.run_on(&SOUND.serve(), &flags).exits(0);
    assert_eq!(
        ran.each("comparisons", "/cache"),
        ["cold", "warm", "warm", "warm"]
    );

    is_no_pass(workspace.run_on(&faulty(Fault::Garbage, Trigger::CacheHit).serve(), &flags));
}

#[test]
fn lost_indentation_fails_an_edit_task() {
    let editor = |indent: &'static str| {
        let rows =
            json_lines(&std::fs::read_to_string(repository("data/instructcoder.jsonl")).unwrap());
        Server::vllm(move |request: &Request| {
            let prompt = request.prompt();
            let row = rows
                .iter()
                .find(|row| prompt.contains(row["instruction"].as_str().unwrap()));
            let code = row.map_or("", |row| row["output"].as_str().unwrap());
            request.answer(&format!(
                "```\n{}\n```",
                regex::Regex::new(r"(?m)^[ \t]+")
                    .unwrap()
                    .replace_all(code, indent)
            ))
        })
    };
    let ran = on_both(
        &Workspace::new(),
        [&editor("$0"), &editor(" ")],
        "--task instructcoder --data bundled --gate",
    )
    .exits(1);
    assert_eq!(ran.each("comparisons", "/score/change"), [json!(0.0)]);
}
