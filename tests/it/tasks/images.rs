//! Generated pictures.

use std::collections::HashSet;

use crate::support::server::{Server, describe};
use crate::support::sight::{look_at, pictures};
use crate::support::workspace::Workspace;

fn seeing() -> Server {
    Server::vllm(|request| {
        request.answer(
            pictures(&request.body)
                .first()
                .map_or("none", |url| look_at(url).2),
        )
    })
}

#[test]
fn a_colour_is_the_label_and_no_cold_run_repeats_a_picture() {
    let (workspace, server) = (Workspace::new(), seeing());
    for out in ["first", "second"] {
        let ran = workspace.run_on(
            &server,
            &format!(
                "--task images --samples 8 --set generator.size=64 --warmup 0 --rounds 2 --out \
                 {out}"
            ),
        );
        // It can answer only the one question in four that is about a circle's colour.
        assert_eq!(ran.exits(0).result()["score"]["mean"], 0.25);
    }
    let sent = Vec::from_iter(
        server
            .generations()
            .iter()
            .flat_map(|own| pictures(&own.body)),
    );
    assert_eq!(HashSet::<&String>::from_iter(&sent).len(), 32);
    let compared = workspace.run("compare first second --format json").exits(0);
    assert_eq!(compared.each("comparisons", "/parity/identical"), [8]);
    assert!(workspace.run("report second --format json").result()["ttft_ms"].is_object());
    assert!(
        workspace
            .read("first/report.html")
            .contains(r#""pictures":["data:image/png"#)
    );
}

#[test]
fn sizes_and_numbers_are_those_that_were_asked_for() {
    let (workspace, server) = (Workspace::new(), seeing());
    let sizes_sent = || {
        Vec::from_iter(
            pictures(&server.generations().pop().unwrap().body)
                .iter()
                .map(|url| look_at(url))
                .map(|own| (own.0, own.1)),
        )
    };
    workspace
        .run_on(
            &server,
            "--task images --samples 1 --set generator.size=96x48 --set generator.number=3",
        )
        .exits(0);
    assert_eq!(sizes_sent(), [(96, 48); 3]);
    let bench = format!(
        "bench serve --base-url {} --backend openai-chat --dataset-name random-mm --num-prompts 2 \
         --random-input-len 9 --random-output-len 1 --random-mm-bucket-config",
        server.url
    );
    workspace
        .run(&format!(
            "{bench} '{{(40, 80, 1): 1.0, (64, 64, 16): 0}}' --random-mm-base-items-per-request 2"
        ))
        .exits(0);
    assert_eq!(sizes_sent(), [(80, 40); 2]);
    assert_eq!(server.generations().pop().unwrap().body["ignore_eos"], true);
    workspace
        .run(&format!("{bench} '{{(64, 64, 16): 1}}'"))
        .refuses(&["video"]);
    workspace
        .run("run --task images --set generator.size=9 --dry-run")
        .refuses(&["32 to 4096"]);
}

#[test]
fn a_warm_up_has_a_picture_of_its_own() {
    let server = Server::start(|request| {
        if request.generates() {
            request.answer("red")
        } else {
            describe("vllm", request)
        }
    });
    Workspace::new()
        .run_on(&server, "--task images --samples 1 --warmup 2")
        .exits(0);
    let sent = Vec::from_iter(
        server
            .seen()
            .iter()
            .filter(|own| own.generates())
            .flat_map(|own| pictures(&own.body)),
    );
    assert_eq!(
        (sent.len(), HashSet::<&String>::from_iter(&sent).len()),
        (3, 3)
    );
}

#[test]
fn a_twin_has_a_title_and_a_picture_that_only_looks_the_same() {
    let workspace = Workspace::new();
    workspace.run_on(
        &seeing(),
        "--task images --samples 1 --warmup 0 --max-kl auto --out run",
    );
    let stored =
        zstd::decode_all(std::fs::File::open(workspace.path("run/prompts.jsonl.zst")).unwrap())
            .unwrap();
    let body: serde_json::Value = serde_json::from_slice(&stored).unwrap();
    let prompts = [&body["prompt"], &body["twin"]["prompt"]];
    let [own, twin] = prompts.map(|prompt| pictures(prompt).remove(0));
    assert_ne!(own, twin);
    assert_eq!(look_at(&own), look_at(&twin));
    let [own_parts, twin_parts] = prompts.map(|prompt| &prompt["messages"][0]["content"]);
    assert!(twin_parts[0]["text"].as_str().unwrap().ends_with("\n\n"));
    assert_eq!(twin_parts[2], own_parts[1]);
}
