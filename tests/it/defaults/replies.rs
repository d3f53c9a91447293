//! The reply that users get is held against the server's own tokens, at the load in its label.

use serde_json::json;

use super::{QUICK, REQUESTS, is_no_pass, on_both, run_both, workspace};
use crate::support::faulty_engine::{Engine, Fault, SOUND, Trigger, faulty};
use crate::support::language_model::{Dialect, next_token, respond};
use crate::support::server::{Reply, Server};
use crate::support::workspace::{PASSKEY, Ran, Workspace};

fn quick(fault: Fault, trigger: Trigger) -> Ran {
    run_both([SOUND, faulty(fault, trigger)], QUICK)
}

#[test]
fn the_same_tokens_must_give_the_same_text_and_end() {
    for fault in [Fault::Detokenizer, Fault::EndsEarly, Fault::RunsOn] {
        run_both(
            [SOUND, faulty(fault, Trigger::Always)],
            &format!("{QUICK} --task ladder"),
        )
        .exits(1)
        .says(&["no tie explains"]);
    }
}

#[test]
fn garbage_that_comes_only_without_logprobs_fails() {
    let broken = faulty(Fault::Garbage, Trigger::NoLogprobs);
    run_both([SOUND, broken], &format!("{QUICK} --task ladder"))
        .exits(1)
        .says(&["leave its own likeliest tokens"]);
    run_both([SOUND, broken], &format!("{REQUESTS} --max-diverged 0")).exits(1);
}

#[test]
fn a_baseline_whose_replies_leave_its_tokens_fails_no_candidate() {
    run_both([faulty(Fault::Garbage, Trigger::NoLogprobs), SOUND], QUICK)
        .exits(4)
        .says(&["those of a leave its own"]);
}

#[test]
fn the_chat_route_and_its_template_are_tried() {
    run_both(
        [SOUND, faulty(Fault::Garbage, Trigger::ChatRoute)],
        &format!("{REQUESTS} --max-kl 0.003"),
    )
    .exits(1);
    is_no_pass(quick(Fault::Template, Trigger::Always));
    let without_chat = |status| {
        Server::start(move |request| match request.path.contains("chat") {
            true => Reply::error(status, "no chat"),
            false => respond(Dialect::Vllm, request, &|_, context| {
                next_token(context, 0.0)
            }),
        })
    };
    let sound = crate::support::language_model::model(Dialect::Vllm, 0.0);
    let workspace = Workspace::new();
    on_both(
        &workspace,
        [&sound, &without_chat(500)],
        &format!("{QUICK} --api chat --task ladder"),
    )
    .exits(3);
    on_both(&workspace, [&sound, &without_chat(400)], QUICK).exits(3);
    on_both(&workspace, [&without_chat(400), &without_chat(400)], QUICK)
        .exits(0)
        .says(&["chats is left out"]);
}

#[test]
fn a_second_bos_is_no_pass_with_two_passes_either() {
    let flags = format!("{PASSKEY} --samples 16 --max-kl auto --max-score-drop off");
    run_both([SOUND, faulty(Fault::SecondBos, Trigger::Always)], &flags)
        .exits(4)
        .says(&["--token-ids"]);
}

#[test]
fn a_fault_deep_in_decoding_is_seen_though_ties_cut_every_walk_short() {
    let long = |engine| Engine {
        answer_tokens: 60,
        tie_every: 4,
        ..engine
    };
    let flags = format!("{QUICK} --task ladder --max-tokens 64");
    run_both(
        [
            long(SOUND),
            long(faulty(Fault::Garbage, Trigger::Depth(40))),
        ],
        &flags,
    )
    .exits(1);
    run_both(
        [long(SOUND), long(faulty(Fault::None, Trigger::Always))],
        &flags,
    )
    .exits(0);
}

#[test]
fn the_kl_pass_meets_the_cache_hits_that_the_workload_does() {
    let workspace = Workspace::new();
    let row = |number| json!({"timestamp": number, "input_length": 40, "output_length": 8, "hash_ids": [0, number + 1]});
    workspace.write_rows("trace.jsonl", (0..16).map(row));
    let turn = |from, chat, turn| json!({"from": from, "value": format!("{}chat-{chat} turn-{turn}", format!("c{chat} ").repeat(9))});
    let chat = |chat| json!({"conversations": [turn("human", chat, 0), turn("gpt", chat, 1), turn("human", chat, 2), turn("gpt", chat, 3)]});
    workspace.write_rows("chats.jsonl", (0..8).map(chat));
    // The walk's own later steps hit the cache too, so these engines never part.
    let exact = |fault| {
        Engine {
            tie_every: 1000,
            build: 0,
            ..faulty(fault, Trigger::CacheHit)
        }
        .serve()
    };
    for work in [
        "trace --data trace.jsonl --set trace.block-tokens=20",
        "sharegpt --data chats.jsonl --sessions --samples 8",
    ] {
        let flags = format!("--task {work} --max-kl 0.003 --warmup 0");
        on_both(
            &workspace,
            [&exact(Fault::None), &exact(Fault::None)],
            &flags,
        )
        .exits(0);
        on_both(
            &workspace,
            [&exact(Fault::None), &exact(Fault::Garbage)],
            &flags,
        )
        .exits(1);
    }
}

#[test]
fn the_load_in_the_label_is_reached_under_every_driver() {
    let overloaded = faulty(Fault::Garbage, Trigger::Load(16));
    run_both(
        [SOUND, overloaded],
        &format!("{QUICK} --samples 8 --concurrency 32"),
    )
    .exits(1);
    let workspace = workspace();
    let flags = format!("{PASSKEY} --concurrency 32 --max-kl auto --max-score-drop off --out base");
    workspace.run_on(&SOUND.serve(), &flags).exits(0);
    workspace
        .run_on(&overloaded.serve(), "--baseline base --gate --stop-early")
        .exits(1);
    let ran = workspace
        .run_on(
            &SOUND.serve(),
            &format!("{PASSKEY} --samples 3 --concurrency 8"),
        )
        .exits(0);
    assert_eq!(ran.result()["requests"]["ok"], 8);
    run_both(
        [SOUND, SOUND],
        &format!("{REQUESTS} --requests 16 --concurrency 32 --gate"),
    )
    .exits(4)
    .says(&["raise --requests"]);
}
