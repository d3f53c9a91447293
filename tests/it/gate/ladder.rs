//! What the ladder costs, and what it covers.

use crate::support::language_model::{Dialect, model};
use crate::support::rounding_model::{BASELINE, Engine, HEALTHY};
use crate::support::workspace::Workspace;

/// To 4k, with a reply short enough to keep the tests quick.
const WORK: &str = "quick-long-context --task ladder --lengths 512,1k,2k,4k --max-tokens 6";

/// A stored baseline, in the folder `stored`.
fn with_baseline() -> Workspace {
    let (workspace, served) = (Workspace::new(), BASELINE.serve());
    workspace
        .run_on(&served.server, &format!("{WORK} --out base"))
        .exits(0);
    workspace.run("baseline base --out stored").exits(0);
    workspace
}

#[test]
fn the_document_is_prefilled_once_on_one_rank_and_a_late_fault_fails_only_its_rungs() {
    let workspace = with_baseline();
    let engine = Engine {
        fault: 0.5,
        onset: 1500,
        ranks: 4,
        ..HEALTHY
    };
    let candidate = engine.serve();
    let ran = workspace
        .run_on(&candidate.server, "--baseline stored --gate")
        .exits(1);
    assert_eq!(
        ran.each("comparisons", "/verdict"),
        ["pass", "pass", "fail", "fail"]
    );
    // The document and two cold prompts on each rung, each with its twin, and the questions.
    let least = 2 * (4096 + 2 * (512 + 1024 + 2048 + 4096));
    let prefilled = candidate.prefilled();
    assert!(
        (least * 9 / 10..least * 11 / 10).contains(&prefilled),
        "{prefilled}"
    );
}

#[test]
fn a_server_without_a_cache_is_asked_fewer_questions_and_still_judged() {
    let workspace = with_baseline();
    for (fault, code) in [(0.0, 0), (1.0, 1)] {
        let engine = Engine {
            has_cache: false,
            fault,
            ..HEALTHY
        };
        let candidate = engine.serve();
        let ran = workspace
            .run_on(&candidate.server, "--baseline stored --gate")
            .exits(code)
            .warns("cache_missed");
        assert_eq!(ran.each("comparisons", "/kl/prompts"), [16, 16, 8, 4]);
        let long = candidate.server.generations();
        let long = long.iter().filter(|own| own.prompt_tokens() > 4000);
        assert!(long.count() <= 12);
    }
}

#[test]
fn the_ladder_ends_at_the_smallest_window_and_says_so() {
    let small = Engine {
        window: 300,
        ..HEALTHY
    };
    let [a, b] = [BASELINE, small].map(Engine::serve);
    let line = format!(
        "quick-long-context --task ladder --backend b={} --max-tokens 6 --gate",
        b.server.url
    );
    let ran = Workspace::new()
        .run_on(&a.server, &line)
        .exits(0)
        .says(&["the ladder goes to 300 tokens"]);
    assert_eq!(
        ran.each("comparisons", "/length"),
        [16, 32, 64, 128, 256, 300]
    );
}

#[test]
fn a_dry_run_gives_every_pass_without_making_every_prompt() {
    let server = model(Dialect::Vllm, 0.0);
    let ran = Workspace::new()
        .run_on(&server, "quick-long-context --dry-run")
        .exits(0);
    assert_eq!(
        ran.each("passes", "/pass"),
        [
            "KL",
            "noise floor",
            "remaining answers",
            "twins",
            "logprobs"
        ]
    );
    let tokens = ran.json()["all_passes"]["input_tokens"].as_u64().unwrap();
    assert!((300_000..350_000).contains(&tokens), "{tokens}");
    assert!(server.generations().is_empty() && ran.json()["estimated"] == true);
}

#[test]
fn a_dry_run_needs_no_tokenizer_to_tell_the_cost() {
    let ran = Workspace::new()
        .run("run quick-long-context --dry-run --format json")
        .exits(0);
    let tokens = ran.json()["all_passes"]["input_tokens"].as_u64().unwrap();
    assert!((300_000..350_000).contains(&tokens), "{tokens}");
}
