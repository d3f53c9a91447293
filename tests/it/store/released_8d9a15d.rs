//! The folders of release 8d9a15d still open, gate and resume. `tests/fixtures/8d9a15d/README.md`
//! says how they were recorded.

use serde_json::{Value, json};

use super::released::{assert_keeps, items};
use crate::support::language_model::{Dialect, Told, respond, tokenize};
use crate::support::own_requests::{DELETE, PARIS, Parser, always};
use crate::support::server::{Reply, Request, Server};
use crate::support::workspace::{Ran, Workspace, files_under, repository};

/// Stands in the manifests for the folder in which they were recorded.
const RECORDED_IN: &str = "$FOLDER/";

/// Each has a run and a baseline.
const WITH_BASELINE: [&str; 10] = [
    "kl-one-pass",
    "kl-two-pass",
    "logprobs",
    "setups",
    "tools",
    "trace",
    "equal-work",
    "nonce",
    "label-free",
    "failed-gate",
];

/// A copy of one fixture's folder, as if it had been recorded here.
fn workspace(name: &str) -> Workspace {
    let workspace = Workspace::new();
    let folder = repository(&format!("tests/fixtures/8d9a15d/{name}"));
    for file in files_under(folder.as_ref()) {
        let inside = file.strip_prefix(&folder).unwrap().to_str().unwrap();
        workspace.write(inside, std::fs::read(&file).unwrap());
    }
    let here = workspace.path("").display().to_string();
    for file in ["run/run.json", "baseline/run.json"] {
        let manifest = workspace.read(file);
        if manifest.contains(RECORDED_IN) {
            workspace.write(file, manifest.replace(RECORDED_IN, &here));
        }
    }
    workspace
}

/// The fixtures hold this model's replies, so it must never change. It leaves out the ids that the
/// scripted tokenizer makes by hashing, since Rust may change its hasher.
fn answer(request: &Request, is_faulty: bool) -> Reply {
    if request.path == "/tokenize" {
        let ids = tokenize(&request.prompt()).into_iter();
        return Reply::json(json!({"tokens": Vec::from_iter(ids.map(|id| id.min(100)))}));
    }
    respond(Dialect::Vllm, request, &|_, context| {
        let sum: u32 = context.iter().filter(|id| **id < 16).sum();
        let first = sum + context.len() as u32;
        let mut ids = Vec::from_iter((first..first + 10).map(|id| id % 16));
        if is_faulty {
            ids.swap(0, first as usize % 3);
        }
        let step = 0.75 + f64::from(first % 5) / 16.0;
        let mut top = Vec::new();
        for (rank, id) in ids.into_iter().enumerate() {
            top.push((id, -step * (rank + 1) as f64));
        }
        Told {
            pick: top[0].0,
            top,
        }
    })
}

fn server(name: &str, is_faulty: bool) -> Server {
    match (name, is_faulty) {
        ("tools", false) => always(PARIS, Parser::Right),
        ("tools", true) => always(DELETE, Parser::Right),
        _ => Server::start(move |request| answer(request, is_faulty)),
    }
}

/// `released` has a command's exit code, the kinds of its warnings and the rest of its JSON.
#[track_caller]
fn assert_says_the_same(released: &Value, ran: Ran, place: &str) {
    assert_eq!(json!(ran.code), released["exit"], "{place}: {}", ran.err);
    let mut output = released["output"].clone();
    // The release left this unknown for replies with calls.
    for comparison in items(&mut output, "comparisons") {
        // What it left unexplained beside a KL pass, the walks may now explain.
        if comparison["kl"].is_object() && comparison["parity"]["unexplained"].as_u64() > Some(0) {
            comparison["parity"]
                .as_object_mut()
                .unwrap()
                .retain(|class, _| !["tie", "diverged", "unexplained"].contains(&class.as_str()));
            for parted in items(comparison, "parted") {
                parted.as_object_mut().unwrap().remove("class");
            }
        }
        for parted in items(comparison, "parted") {
            parted
                .as_object_mut()
                .unwrap()
                .retain(|key, value| key != "largest_difference_before" || !value.is_null());
        }
    }
    assert_keeps(&output, &ran.json(), place);
    for kind in released["warnings"].as_array().unwrap() {
        let kind = &match kind.as_str() {
            Some("setup") => json!("prompt_tokens_differ"),
            Some("untimed_lost") => json!("work_missing"),
            _ => kind.clone(),
        };
        let kinds = ran.each("warnings", "/kind");
        assert!(kinds.contains(kind), "{place}: no {kind} in {kinds:?}");
    }
}

/// Runs the stored commands in one `section` of a fixture's `expected.json`, in order.
fn run_again(name: &str, workspace: &Workspace, section: &str, urls: &[(&str, &str)]) {
    let expected = workspace.json("expected.json");
    let commands = expected[section].as_object().unwrap();
    assert!(!commands.is_empty(), "{name}");
    for (command, released) in commands {
        let mut line = format!("{command} --format json");
        for (placeholder, url) in urls {
            line = line.replace(placeholder, url);
        }
        let place = format!("{name}: {command}");
        assert_says_the_same(released, workspace.run(&line), &place);
    }
}

fn assert_opens(workspace: &Workspace, folder: &str, formats: &[&str], code: i32) {
    for format in formats {
        let ran = workspace.run(&format!("report {folder} --format {format}"));
        assert!(!ran.exits(code).out.is_empty(), "{folder} as {format}");
    }
}

#[test]
fn every_folder_is_reported_in_every_format() {
    let of_all = ["table", "json", "markdown", "html", "junit", "csv"];
    let of_records = ["csv-requests", "benchmark-bigger", "benchmark-smaller"];
    let of_baselines = [&of_all[..], &of_records].concat();
    // Predictions need the prompts, which a baseline lacks.
    let of_runs = [&of_baselines[..], &["predictions"]].concat();
    for name in WITH_BASELINE {
        let workspace = workspace(name);
        assert_opens(&workspace, "run", &of_runs, 0);
        assert_opens(&workspace, "baseline", &of_baselines, 0);
    }
    assert_opens(&workspace("interrupted-kl"), "run", &of_runs, 3);
    assert_opens(&workspace("check"), "run", &of_all, 0);
}

#[test]
fn every_report_and_gate_gives_its_released_numbers_and_verdicts() {
    for name in WITH_BASELINE.into_iter().chain(["interrupted-kl", "check"]) {
        run_again(name, &workspace(name), "stored", &[]);
    }
}

#[test]
fn every_baseline_gates_a_fresh_run() {
    for name in WITH_BASELINE {
        let (healthy, faulty) = (server(name, false), server(name, true));
        let urls = [("HEALTHY", &*healthy.url), ("FAULTY", &*faulty.url)];
        run_again(name, &workspace(name), "fresh", &urls);
    }
}

#[test]
fn an_interrupted_kl_pass_resumes_and_sends_only_what_is_missing() {
    let name = "interrupted-kl";
    let (healthy, faulty) = (server(name, false), server(name, true));
    let urls = [("HEALTHY", &*healthy.url), ("FAULTY", &*faulty.url)];
    let workspace = workspace(name);
    run_again(name, &workspace, "fresh", &urls);
    assert_eq!(
        json!([healthy.generations().len(), faulty.generations().len()]),
        workspace.json("expected.json")["requests"]
    );
}
