//! `--max-kl auto`, against a scripted model that rounds.

use std::sync::OnceLock;

use serde_json::json;

use crate::support::language_model::{Dialect, Told, chance, model_with, respond, tokenize, told};
use crate::support::rounding_model::{BASELINE, BFLOAT16, Engine, HEALTHY};
use crate::support::server::{Request, Server, free_port};
use crate::support::workspace::{Ran, Workspace, is_unknown};

const WORK: &str = "quick-parity --task ladder --lengths 64 --max-tokens 8";
const TITLES: &str = "Document Text Entry Record Item File";
const FAULTY: Engine = Engine {
    fault: 0.5,
    ..HEALTHY
};

fn gate(engines: [Engine; 2], flags: &str) -> Ran {
    let [a, b] = engines.map(Engine::serve);
    let flags = format!("{WORK} --backend b={} --gate {flags}", b.server.url);
    Workspace::new().run_on(&a.server, &flags)
}

fn rounding(engine: Engine, times: f64) -> Engine {
    Engine {
        rounding: times * BFLOAT16,
        ..engine
    }
}

fn figure(ran: &Ran, pointer: &str) -> f64 {
    ran.each("comparisons", pointer)[0].as_f64().unwrap()
}

/// A stored baseline, in the folder `stored`.
fn with_baseline(flags: &str) -> Workspace {
    let workspace = Workspace::new();
    workspace
        .run_on(
            &BASELINE.serve().server,
            &format!("{WORK} {flags} --out base"),
        )
        .exits(0);
    workspace.run("baseline base --out stored").exits(0);
    workspace
}

#[test]
fn a_fault_on_a_fine_model_fails_with_less_kl_than_a_coarse_model_passes_with() {
    let coarse = gate([rounding(BASELINE, 5.0), rounding(HEALTHY, 5.0)], "")
        .exits(0)
        .says(&[
            "differs only by rounding",
            "a bias under",
            "could have been missed",
        ]);
    let faulty = gate([BASELINE, FAULTY], "")
        .exits(1)
        .says(&["b computes something else"]);
    assert!(figure(&coarse, "/kl/mean") > 2.0 * figure(&faulty, "/kl/mean"));
    assert!(figure(&coarse, "/kl/bias/high") < 0.3 * figure(&coarse, "/kl/mean"));
    assert!(figure(&faulty, "/kl/bias/low") > 0.5 * figure(&faulty, "/kl/mean"));
}

#[test]
fn the_table_of_measures_gives_the_bias_beside_its_interval() {
    let (workspace, served) = (Workspace::new(), [BASELINE, FAULTY].map(Engine::serve));
    let flags = format!(
        "{WORK} --backend b={} --gate --out run",
        served[1].server.url
    );
    workspace.run_on(&served[0].server, &flags).exits(1);
    let report = workspace.run("gate run").out;
    let mut rows = report
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()));
    assert!(
        rows.any(|row| matches!(row[..], ["bias", _, _, "to", _])),
        "{report}"
    );
}

#[test]
fn a_fault_behind_the_point_where_a_twins_reply_parts_is_no_rounding() {
    // The title changes the first word, and pictures keep a server from being put back on a text.
    let with_factor = |factor: f64| {
        model_with(Dialect::Vllm, move |request, context| {
            let written = context.iter().filter(|id| **id < 16).count();
            let parts = request.body["messages"][0]["content"].as_array();
            let first_word = parts.map_or(0, Vec::len) as u32;
            told(|id| match written {
                0 => 12.0 * f64::from(id == first_word),
                _ => factor * 4.0 * chance((written, id)),
            })
        })
    };
    let gate = |factor| {
        let (baseline, candidate) = (with_factor(1.0), with_factor(factor));
        let work = "--task images --set generator.size=32 --samples 8 --max-score-drop off";
        Workspace::new().run_on(
            &baseline,
            &format!("{work} --gate --backend b={}", candidate.url),
        )
    };
    gate(1.0).exits(0);
    gate(1.5)
        .exits(4)
        .says(&["the twins' replies did not reach"]);
}

#[test]
fn coarse_rounding_on_both_sides_does_not_excuse_a_gross_fault() {
    let faulty = Engine {
        fault: 0.7,
        ..rounding(HEALTHY, 8.0)
    };
    gate([rounding(BASELINE, 8.0), faulty], "").exits(4);
}

#[test]
fn exact_and_usual_arithmetic_pass_either_way_round() {
    gate([rounding(BASELINE, 0.0), HEALTHY], "").exits(0);
    gate([BASELINE, rounding(HEALTHY, 0.0)], "").exits(0);
    gate([BASELINE, BASELINE], "").exits(0);
}

#[test]
fn coarse_rounding_fails_a_candidate_and_keeps_a_baseline_from_passing_one() {
    let ran = gate([BASELINE, rounding(HEALTHY, 6.0)], "")
        .exits(1)
        .says(&["b rounds", "coarsely"]);
    assert!(figure(&ran, "/kl/noise/candidate") > 10.0 * figure(&ran, "/kl/noise/baseline"));
    gate([rounding(BASELINE, 6.0), FAULTY], "")
        .exits(4)
        .says(&["make a more exact server the baseline"]);
}

#[test]
fn a_chat_has_its_twin_too() {
    gate([BASELINE, HEALTHY], "--api chat").exits(0);
    gate([BASELINE, FAULTY], "--api chat").exits(1);
}

#[test]
fn a_stored_baseline_keeps_its_twins_and_a_fault_stops_the_run_early() {
    let workspace = with_baseline("--lengths 300");
    let line = "--baseline stored --gate --stop-early";
    workspace.run_on(&HEALTHY.serve().server, line).exits(0);
    let ran = workspace
        .run_on(&FAULTY.serve().server, &format!("{line} --out early"))
        .exits(1)
        .says(&["computes something else"]);
    assert_eq!(ran.each("results", "/requests/ok"), [16, 0]);
    workspace
        .run("report early --format html")
        .says(&["Bias by length"]);
}

#[test]
fn a_number_needs_no_twins_and_auto_fails_nothing_without_them() {
    let workspace = with_baseline("--max-kl 0.003");
    let ran = workspace
        .run_on(&FAULTY.serve().server, "--baseline stored --gate --out run")
        .exits(1);
    let kl = &ran.json()["comparisons"][0]["kl"];
    assert!(is_unknown(kl, "bias") && is_unknown(kl, "noise"));
    workspace
        .run("gate run --max-kl auto")
        .exits(4)
        .says(&["without twins"]);
}

#[test]
fn twins_resume_and_shard_to_the_same_result() {
    let (workspace, served) = (with_baseline(""), FAULTY.serve());
    let line = format!("run --backend b={} --baseline stored", served.server.url);
    for out in ["whole", "cut"] {
        workspace.run(&format!("{line} --out {out}")).exits(0);
    }
    let walks = workspace.read("cut/kl.jsonl");
    let mut kept: Vec<&str> = walks.split_inclusive('\n').collect();
    kept.retain(|line| !line.contains(r#""kind":"reply""#));
    workspace.write("cut/kl.jsonl", kept[..kept.len() - 5].concat());
    workspace.run("report cut").exits(3);
    workspace.run("resume cut").exits(0);
    let first = workspace.start(&format!("{line} --shard 0/2 --out shards"));
    workspace
        .run(&format!("{line} --shard 1/2 --out shards"))
        .exits(0);
    Ran::of(first).exits(0);
    workspace.run("merge shards --out merged").exits(0);
    let [whole, cut, merged] = ["whole", "cut", "merged"].map(|run| {
        let ran = workspace.run(&format!("gate stored {run} --format json"));
        ran.exits(1).each("comparisons", "/kl/bias")
    });
    assert!(whole[0]["mean"].is_f64() && whole == cut && whole == merged);
}

#[test]
fn a_resumed_gate_draws_more_samples_also_of_a_backend_that_had_finished() {
    let work =
        "--task recite --lengths 200 --max-tokens 8 --samples 64 --max-score-drop off --gate";
    // Sixteen prompts leave this fault undecided.
    let slight = Engine {
        fault: 0.168,
        ..HEALTHY
    };
    let (workspace, a, b) = (Workspace::new(), BASELINE.serve(), slight.serve());
    let run = |b: &Server, out| {
        let flags = format!("{work} --backend b={} --out {out}", b.url);
        workspace.run_on(&a.server, &flags)
    };
    let whole = run(&b.server, "whole").exits(1);
    assert!(figure(&whole, "/kl/prompts") > 16.0);
    run(&slight.serve_until(70).server, "cut").exits(3);
    let resume = format!(
        "resume cut --retry-failed --format json --backend b={}",
        b.server.url
    );

    let gone = format!("http://127.0.0.1:{}", free_port());
    let without_a = workspace.run(&format!("{resume} --backend a={gone}"));
    let without_a = without_a.exits(4).says(&["no more samples were drawn"]);
    assert_eq!(figure(&without_a, "/kl/prompts"), 16.0);
    let resumed = workspace.run(&resume).exits(1);
    assert_eq!(
        figure(&resumed, "/kl/prompts"),
        figure(&whole, "/kl/prompts")
    );
}

#[test]
fn history_finds_a_bias_that_coarse_rounding_hides_in_kl() {
    let workspace = Workspace::new();
    let work = "quick-parity --task ladder --lengths 64 --max-tokens 8";
    workspace
        .run_on(
            &rounding(BASELINE, 3.0).serve().server,
            &format!("{work} --out base"),
        )
        .exits(0);
    for day in 0..7 {
        let engine = Engine {
            build: 1 + day as u32,
            fault: if day < 5 { 0.0 } else { 0.5 },
            ..rounding(HEALTHY, 3.0)
        };
        let name = format!("n{day}");
        super::history::night(
            &workspace,
            &engine.serve().server,
            &name,
            day,
            "--baseline base",
        );
    }
    let ran = workspace.run("history nightly --format json").exits(0);
    assert_eq!(super::history::shifts_of(&ran, "bias"), ["n5"]);
    assert!(!ran.each("shifts", "/measure").contains(&json!("kl")));
}

/// The gate of a candidate that `alter` changes, given a context and whether it is a twin's.
fn gate_with(alter: impl Fn(&[u32], bool) -> Told + Send + Sync + 'static) -> Ran {
    let baseline = BASELINE.serve();
    let candidate = model_with(Dialect::Vllm, move |_: &Request, context| {
        alter(context, tokenize(TITLES).contains(&context[0]))
    });
    let flags = format!("{WORK} --backend b={} --gate", candidate.url);
    Workspace::new().run_on(&baseline.server, &flags)
}

#[test]
fn twins_without_logprobs_are_no_pass() {
    let served = HEALTHY.serve();
    let silent = Server::start(|request| {
        let mut request = request.clone();
        let first = request.body["prompt"][0].as_u64().unwrap_or(0) as u32;
        if tokenize(TITLES).contains(&first) {
            request.body["logprobs"] = json!(null);
        }
        respond(Dialect::Vllm, &request, &|_, context| {
            BASELINE.next_token(context)
        })
    });
    Workspace::new()
        .run_on(
            &served.server,
            &format!("{WORK} --backend b={} --gate", silent.url),
        )
        .exits(4)
        .says(&["gave no logprobs"]);
}

#[test]
fn one_far_prompt_fails_only_if_its_twin_is_far_too() {
    for (reaches_twin, code) in [(true, 1), (false, 4)] {
        let first = OnceLock::new();
        gate_with(move |context, is_twin| {
            let text = &context[if is_twin { 2 } else { 0 }..][..8];
            let is_hit = text == first.get_or_init(|| text.to_vec()) && (reaches_twin || !is_twin);
            let fault = if is_hit { 2.0 } else { 0.0 };
            Engine { fault, ..HEALTHY }.next_token(context)
        })
        .exits(code);
    }
}
