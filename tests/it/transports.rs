//! TLS and proxies, where timed requests take another path than to a plain server.

use serde_json::json;

use crate::server::{Ending, Reply, Request, Server, describe};
use crate::workspace::{Ran, Workspace, repository};

/// Of six requests, two are right and each of the rest fails in its own way.
fn unreliable(request: &Request) -> Reply {
    let one_token = || Reply::stream([request.chunk("1", None)]);
    match request.number {
        _ if !request.generates() => describe("vllm", request),
        1 => Reply {
            ending: Ending::Cut,
            ..one_token()
        },
        2 => Reply {
            ending: Ending::Silent,
            ..one_token()
        },
        3 => Reply::error(503, "busy"),
        4 => Reply::text(200, "data: {\"choices\n\n"),
        _ => request.answer(&request.prompt()),
    }
}

fn run(workspace: Workspace, backend: &str) -> Ran {
    workspace.write_echo_task(6);
    workspace.run(&format!(
        "run --backend a={backend} --task echo.toml --warmup 0 --silence-timeout 2 --format json"
    ))
}

#[track_caller]
fn assert_told_apart(ran: Ran) {
    let result = ran.exits(3).result();
    assert_eq!(
        result["failures"],
        json!({"stream_cut": 1, "timeout": 1, "overloaded": 1, "malformed": 1})
    );
    assert_eq!(
        (&result["requests"]["ok"], &result["score"]["mean"]),
        (&json!(2), &json!(2.0 / 6.0))
    );
    assert!(result["ttft_ms"].is_object());
}

#[test]
fn answers_and_failures_come_through_tls() {
    let server = Server::start_tls(unreliable);
    let backend = format!(
        "{},ca-file={},api-key-env=KEY",
        server.url,
        repository("tests/fixtures/tls/ca.pem")
    );
    assert_told_apart(run(Workspace::new().with("KEY", "hush"), &backend));
    assert!(
        server
            .seen()
            .iter()
            .all(|request| request.headers["authorization"] == "Bearer hush")
    );
}

#[test]
fn an_unknown_certificate_is_refused_with_the_remedy() {
    let server = Server::start_tls(unreliable);
    run(Workspace::new(), &server.url).refuses(&["certificate", "ca-file"]);
    assert!(server.seen().is_empty());
}

#[test]
fn answers_and_failures_come_through_a_proxy() {
    const BEHIND: &str = "http://model.invalid";
    let proxy = Server::start(|request| {
        unreliable(&Request {
            path: request.path.strip_prefix(BEHIND).unwrap().into(),
            ..request.clone()
        })
    });
    let workspace = Workspace::new()
        .with("HTTP_PROXY", &proxy.url)
        .with("http_proxy", &proxy.url);
    assert_told_apart(run(workspace, BEHIND));
}
