//! Messages say what is so, and say it once.

use serde_json::json;

use crate::support::faulty_engine::{Fault, SOUND, Trigger, faulty};
use crate::support::server::{Reply, Server};
use crate::support::workspace::{PASSKEY, Workspace};

#[test]
fn backends_that_differ_in_their_fields_are_told_apart_by_those() {
    let (workspace, url) = (Workspace::new(), Server::solving().url);
    let backend = |name, is_on| {
        format!(
            "[[backend]]\nname = '{name}'\nurl = '{url}'\nextra-body = {{ options = {{ fast = \
             {is_on} }} }}\n"
        )
    };
    workspace.write("suite.toml", backend("a", true) + &backend("b", false));
    let ran = workspace
        .run(&format!("run suite.toml {PASSKEY} --samples 2"))
        .exits(0)
        .says(&["What differs: options.fast true on a, false on b."]);
    assert!(!ran.out.contains("itself"));
}

#[test]
fn a_pass_classes_its_answers_by_their_traces_and_lists_what_it_left_once() {
    let [a, b] = [SOUND, faulty(Fault::None, Trigger::Always)].map(|engine| engine.serve());
    let ran = Workspace::new().run(&format!(
        "run quick-parity --lengths 64 --gate --backend a={} --backend b={}",
        a.url, b.url
    ));
    let out = ran
        .exits(0)
        .says(&[": tie", "Servers do not report all their settings"])
        .out;
    assert!(
        out.matches("Not checked").count() == 1 && !out.contains("unexplained"),
        "{out}"
    );
}

#[test]
fn an_archive_given_as_a_baseline_is_named() {
    let workspace = Workspace::new();
    workspace.write("b.tgz", "");
    workspace
        .run("run --backend a=127.0.0.1:1 --baseline b.tgz")
        .refuses(&["b.tgz is a file"]);
}

#[test]
fn probe_lists_adapters() {
    let server = Server::start(|request| match request.path.as_str() {
        "/v1/models" => Reply::json(
            json!({"data": [{"id": "sql", "parent": "m"}, {"id": "m"}, {"id": "law", "parent": "m"}]}),
        ),
        _ => Reply::error(404, "no such route"),
    });
    Workspace::new()
        .run(&format!("probe {}", server.url))
        .exits(0)
        .says(&["model m", "adapters sql, law"]);
}

#[test]
fn a_profiled_request_has_a_nonce_of_its_own() {
    let server = Server::start(|request| match request.path.as_str() {
        "/start_profile" | "/stop_profile" => Reply::json(json!({})),
        _ if request.generates() => request.answer("a"),
        _ => crate::support::server::describe("vllm", request),
    });
    Workspace::new()
        .run_on(
            &server,
            &format!("{PASSKEY} --samples 1 --profile --cache nonce"),
        )
        .exits(0);
    let sent = server.generations();
    assert!(sent.len() == 2 && sent[0].prompt() != sent[1].prompt());
}
