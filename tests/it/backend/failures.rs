//! Servers that break.

use serde_json::json;

use crate::support::server::{Ending, Reply, Request, Server, describe};
use crate::support::workspace::is_unknown;
use crate::support::workspace::{Ran, Workspace};

fn echo(rows: usize, server: &Server, flags: &str) -> Ran {
    let workspace = Workspace::new();
    workspace.write_echo_task(rows);
    workspace.run_on(server, &format!("--task echo.toml --warmup 0 {flags}"))
}

fn right(request: &Request) -> Reply {
    request.answer(&request.prompt())
}

#[test]
fn errors_inside_a_stream_are_failures_with_the_servers_message() {
    let server = Server::vllm(|request| {
        let tokens_then_error = |tokens| {
            Reply::stream(
                vec![request.chunk("w ", None); tokens]
                    .into_iter()
                    .chain([json!({"error": {"message": "KV cache is full"}})]),
            )
        };
        match request.number {
            2 => tokens_then_error(0),
            5 => tokens_then_error(3),
            _ => request.answer(&"w ".repeat(100)),
        }
    });
    let result = echo(10, &server, "")
        .exits(3)
        .says(&["KV cache is full"])
        .result();
    assert_eq!(
        (
            &result["requests"],
            &result["failures"],
            &result["output_tokens"]
        ),
        (
            &json!({"total": 10, "ok": 8, "failed": 2}),
            &json!({"server_error": 2}),
            &json!(800)
        )
    );
}

#[test]
fn streams_that_end_at_once_give_no_numbers() {
    let server =
        Server::vllm(|_| Reply::stream([json!({"choices": [{"delta": {"role": "assistant"}}]})]));
    let result = echo(3, &server, "").exits(3).result();
    assert_eq!(result["failures"], json!({"stream_cut": 3}));
    assert!(
        ["ttft_ms", "e2e_ms", "output_tokens_per_s", "score"]
            .iter()
            .all(|measure| is_unknown(&result, measure)),
        "{result}"
    );
}

#[test]
fn a_cut_connection_counts_against_the_score_and_is_not_sent_again() {
    let server = Server::vllm(|request| {
        if request.number == 1 {
            Reply {
                ending: Ending::Cut,
                ..Reply::stream([request.chunk("1", None)])
            }
        } else {
            right(request)
        }
    });
    let result = echo(4, &server, "").exits(3).result();
    assert_eq!(
        (
            &result["failures"],
            &result["score"]["mean"],
            server.generations().len()
        ),
        (&json!({"stream_cut": 1}), &json!(0.75), 4)
    );
}

#[test]
fn a_connection_closed_while_idle_costs_a_counted_resend() {
    let server = Server::vllm(|request| {
        if request.reuses > 0 {
            Reply::ending(Ending::NoReply)
        } else {
            right(request)
        }
    });
    let result = echo(6, &server, "").exits(0).warns("resent").result();
    assert_eq!(
        (&result["requests"]["ok"], &result["resends"]),
        (&json!(6), &json!(server.generations().len() - 6))
    );
}

#[test]
fn a_silent_stream_times_out_and_the_run_goes_on() {
    for (tokens, flag) in [
        (1, "--silence-timeout"),
        (0, "--first-token-timeout"),
        (1, "--timeout"),
    ] {
        let silent = move |request: &Request| Reply {
            ending: Ending::Silent,
            ..Reply::stream(vec![request.chunk("w", None); tokens])
        };
        let server = Server::vllm(move |request| {
            if request.number == 3 {
                silent(request)
            } else {
                right(request)
            }
        });
        let result = echo(20, &server, &format!("{flag} 2"))
            .exits(3)
            .says(&[flag])
            .result();
        assert_eq!(
            (&result["requests"]["ok"], &result["failures"]),
            (&json!(19), &json!({"timeout": 1}))
        );
    }
}

#[test]
fn null_content_at_the_limit_is_wrong_and_cut_off_but_no_failure() {
    let nothing = json!({
        "choices": [{"delta": {"content": null, "reasoning": "hm"}, "finish_reason": "length"}],
    });
    let server = Server::vllm(move |request| {
        if ["0", "1", "2"]
            .iter()
            .any(|end| request.prompt().ends_with(end))
        {
            Reply::stream([nothing.clone()])
        } else {
            right(request)
        }
    });
    let result = echo(10, &server, "--api chat")
        .exits(0)
        .warns("cut_off")
        .result();
    assert_eq!(
        (&result["score"]["mean"], &result["shares"]["cut_off"]),
        (&json!(0.7), &json!(0.3))
    );
}

#[test]
fn overload_is_retried_only_when_asked_and_then_left_out_of_the_latencies() {
    let busy_at_first = || {
        Server::vllm(|request| match request.number {
            0 | 1 => Reply {
                headers: "retry-after: 0\r\n".into(),
                ..Reply::error([429, 503][request.number], "busy")
            },
            _ => right(request),
        })
    };
    assert_eq!(
        echo(3, &busy_at_first(), "").exits(3).result()["failures"],
        json!({"overloaded": 2})
    );
    let result = echo(1, &busy_at_first(), "--retries 2")
        .exits(0)
        .warns("retried")
        .result();
    assert_eq!(
        (
            &result["requests"]["total"],
            &result["score"]["mean"],
            is_unknown(&result, "ttft_ms")
        ),
        (&json!(1), &json!(1.0), true)
    );
}

#[test]
fn a_dead_backend_is_given_up_on_and_the_others_go_on() {
    let dying = Server::start(|request| match request.generates() {
        _ if request.number >= 2 => Reply::ending(Ending::NoReply),
        true => right(request),
        false => describe("vllm", request),
    });
    let ran = echo(
        50,
        &dying,
        &format!("--backend b={}", Server::vllm(right).url),
    )
    .exits(3)
    .warns("backend_gave_up")
    .warns("work_missing");
    assert_eq!(ran.each("results", "/requests/ok"), [2, 50]);
    assert_eq!(ran.each("results", "/missing"), [43, 0]);
}

#[test]
fn plain_json_for_a_stream_request_leaves_ttft_unknown() {
    let server =
        Server::vllm(|request| Reply::json(request.chunk(&request.prompt(), Some("stop"))));
    let result = echo(2, &server, "").exits(0).warns("not_streamed").result();
    assert!(
        result["score"]["mean"] == 1.0
            && is_unknown(&result, "ttft_ms")
            && result["e2e_ms"].is_object()
    );
}

#[test]
fn our_own_limit_on_open_files_is_raised_or_refused_up_front() {
    let workspace = Workspace::new();
    workspace.write_echo_task(150);
    let server = Server::vllm(right);
    let line = format!(
        "run --backend a={} --task echo.toml --concurrency 150",
        server.url
    );
    workspace
        .run_after("ulimit -n 100", &line)
        .refuses(&["ulimit"]);
    assert!(server.generations().is_empty());
    workspace.run_after("ulimit -Sn 100", &line).exits(0);
}
