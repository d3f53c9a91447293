//! Probes and timed requests behave alike to a plain server, over TLS and through a proxy.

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

fn echo(request: &Request) -> Reply {
    request.answer(&request.prompt())
}

#[test]
fn probes_and_timed_requests_carry_the_urls_credentials() {
    let server = Server::vllm(echo);
    let url = server.url.replace("://", "://me:p%40ss@");
    run(Workspace::new(), &url).exits(0);
    let seen = server.seen();
    for request in &seen {
        // This is `me:p@ss`.
        assert_eq!(request.headers["authorization"], "Basic bWU6cEBzcw==");
    }
    assert_eq!(seen[0].path, "/v1/models");
    assert_eq!(seen[1].reuses, 1);
    // Only the request that opened it ahead has used the timed connection.
    assert_eq!(server.generations()[0].reuses, 1);
}

#[test]
fn a_probe_on_a_connection_that_the_server_dropped_is_sent_again() {
    let server = Server::start(|request| {
        if request.generates() {
            echo(request)
        } else if request.reuses > 0 {
            Reply::ending(Ending::NoReply)
        } else {
            describe("vllm", request)
        }
    });
    let ran = run(Workspace::new(), &server.url).exits(0);
    assert_eq!(ran.each("backends", "/version"), ["1.0"]);
}

#[test]
fn a_probe_that_fails_says_how() {
    let dropping = Server::start(|_| Reply::ending(Ending::NoReply));
    run(Workspace::new(), &dropping.url).refuses(&["cannot reach it", "closed before a reply"]);
    assert_eq!(dropping.seen().len(), 1);

    let elsewhere = Server::vllm(echo);
    let location = format!("location: {}/v1/models\r\n", elsewhere.url);
    let redirecting = Server::start(move |_| Reply {
        headers: location.clone(),
        ..Reply::text(307, "")
    });
    run(Workspace::new(), &redirecting.url).refuses(&[&elsewhere.url, "not followed"]);
    assert!(elsewhere.seen().is_empty());
}

#[test]
fn a_probe_asks_the_proxy_for_a_tunnel_with_its_credentials() {
    let proxy = Server::start(|_| Reply::text(403, ""));
    let url = proxy.url.replace("://", "://me:word@");
    let workspace = Workspace::new()
        .with("HTTPS_PROXY", &url)
        .with("https_proxy", &url)
        .with("NO_PROXY", "")
        .with("no_proxy", "");
    run(workspace, "https://model.invalid").refuses(&["refused a tunnel with HTTP 403"]);
    let asked = &proxy.seen()[0];
    assert_eq!(asked.method, "CONNECT");
    assert_eq!(asked.path, "model.invalid:443");
    assert_eq!(asked.headers["proxy-authorization"], "Basic bWU6d29yZA==");
}

#[test]
fn a_damaged_ca_file_is_refused_before_anything_is_sent() {
    let (workspace, server) = (Workspace::new(), Server::start_tls(unreliable));
    let pem = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    workspace.write("ca.pem", pem);
    run(workspace, &format!("{},ca-file=ca.pem", server.url))
        .refuses(&["ca.pem holds a damaged certificate"]);
    assert!(server.seen().is_empty());
}

#[test]
fn only_a_flush_carries_the_admin_key_and_it_takes_a_new_connection() {
    const FLUSH: &str = "/reset_prefix_cache";
    let server = Server::start(|request| match request.path.as_str() {
        FLUSH => Reply::json(json!({})),
        _ if request.generates() => echo(request),
        _ => describe("vllm", request),
    });
    let workspace = Workspace::new().with("KEY", "usual").with("ADMIN", "admin");
    let keys = "api-key-env=KEY,admin-key-env=ADMIN";
    run(workspace, &format!("{},{keys} --cache flush", server.url)).exits(0);
    assert!(server.seen().iter().any(|request| request.path == FLUSH));
    for request in server.seen() {
        if request.path == FLUSH {
            assert_eq!(request.headers["authorization"], "Bearer admin");
            assert_eq!(request.reuses, 0);
        } else {
            assert_eq!(request.headers["authorization"], "Bearer usual");
        }
    }
}
