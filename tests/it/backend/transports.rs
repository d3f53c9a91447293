//! Timed requests behave alike to a plain server, over TLS and through a proxy.

use serde_json::json;

use crate::support::server::{Ending, Reply, Request, Server, describe};
use crate::support::workspace::{Ran, Workspace, repository};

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

#[test]
fn no_proxy_keeps_a_host_off_the_proxy() {
    let proxy = Server::start(unreliable);
    let workspace = Workspace::new()
        .with("HTTP_PROXY", &proxy.url)
        .with("http_proxy", &proxy.url)
        .with("NO_PROXY", ".invalid")
        .with("no_proxy", ".invalid");
    run(workspace, "http://model.invalid").refuses(&["cannot reach it"]);
    assert!(proxy.seen().is_empty());
}

#[test]
fn a_request_dropped_on_a_new_connection_fails_on_every_path() {
    fn dropping(request: &Request) -> Reply {
        if request.generates() {
            return Reply::ending(Ending::NoReply);
        }
        let path = request.path.trim_start_matches("http://model.invalid");
        let request = Request {
            path: path.into(),
            ..request.clone()
        };
        describe("vllm", &request)
    }
    let (plain, tls, proxy) = (
        Server::start(dropping),
        Server::start_tls(dropping),
        Server::start(dropping),
    );
    let authority = repository("tests/fixtures/tls/ca.pem");
    for (server, backend) in [
        (&plain, plain.url.clone()),
        (&tls, format!("{},ca-file={authority}", tls.url)),
        (&proxy, "http://model.invalid".into()),
    ] {
        let workspace = Workspace::new()
            .with("HTTP_PROXY", &proxy.url)
            .with("http_proxy", &proxy.url);
        let result = run(workspace, &backend).exits(3).result();
        assert_eq!(result["requests"]["ok"], 0, "{backend}");
        // Only a connection that was opened ahead, and may have gone stale, earns a second try.
        let resends = result["resends"].as_u64().unwrap();
        assert!(resends <= 1, "{backend}");
        assert_eq!(
            server.generations().len() as u64,
            result["requests"]["failed"].as_u64().unwrap() + resends
        );
    }
}
