//! `check`, against a toy engine with and without faults.

use serde_json::{Value, json};

use crate::support::server::Reply;
use crate::support::server::Server;
use crate::support::toy_engine::{toy_engine, write_model};
use crate::support::workspace::{Ran, Workspace, repository};

fn workspace() -> Workspace {
    let workspace = Workspace::new();
    write_model(&workspace);
    workspace
}

fn check(server: &Server, flags: &str) -> Ran {
    workspace().run(&format!(
        "check {} --tokenizer model --format json {flags}",
        server.url
    ))
}

fn with_verdict(ran: &Ran, verdict: &str) -> Vec<Value> {
    ran.each("checks", "")
        .into_iter()
        .filter(|own| own["verdict"] == verdict)
        .collect()
}

fn ids(results: &[Value]) -> Vec<&str> {
    results
        .iter()
        .map(|own| own["id"].as_str().unwrap())
        .collect()
}

#[test]
fn a_healthy_server_passes_every_rule_within_the_budget() {
    let ran = check(&toy_engine(""), "--stress 0.3");
    assert_eq!(with_verdict(&ran, "fail"), [""; 0]);
    let ran = ran.exits(0);
    assert_eq!(with_verdict(&ran, "skipped"), [""; 0]);
    assert_eq!(
        (&ran.json()["format"], &ran.json()["verdict"]),
        (&json!(1), &json!("pass"))
    );

    let server = toy_engine("");
    let spent = check(&server, "")
        .exits(0)
        .each("backends", "/spent/prompt_tokens");
    assert!(
        (10_000..80_000).contains(&spent[0].as_u64().unwrap()),
        "{spent:?}"
    );
    assert!(
        server
            .generations()
            .iter()
            .all(|request| !request.prompt().contains("ticket"))
    );
}

#[test]
fn each_rule_fails_a_server_that_has_its_fault() {
    let listing = Workspace::new().run("check --list").exits(0).out;
    let rules = Vec::from_iter(
        listing
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next()),
    );
    assert!(rules.len() > 50);
    let mut missed = Vec::new();
    for rule in rules {
        let flags = match rule {
            "stress.hang" => "--stress 5 --timeout 3",
            _ if rule.starts_with("stress") => "--stress 1",
            _ => "",
        };
        let ran = check(&toy_engine(rule), &format!("--only {rule} {flags}"));
        let result = &ran.json()["checks"][0];
        let is_told = result["message"].as_str().unwrap().starts_with("expected")
            && result["reproduce"]
                .as_str()
                .is_some_and(|own| own.starts_with("curl "));
        if ran.code != Some(1) || result["id"] != rule || !is_told {
            missed.push(result.to_string());
        }
    }
    assert_eq!(missed, [""; 0]);
}

#[test]
fn the_manual_has_every_group() {
    let manual = std::fs::read_to_string(repository("docs/check.md")).unwrap();
    let listing = Workspace::new().run("check --list").exits(0).out;
    for line in listing.lines().skip(2) {
        let group = line.split('.').next().unwrap();
        assert!(manual.contains(&format!("{group}` |")), "{line}");
    }
}

#[test]
fn a_stop_that_cuts_too_soon_and_a_gateway_that_times_out_do_not_pass() {
    check(&toy_engine("stops too soon"), "--only api.stop-forms").exits(1);
    let gateway = Server::vllm(|request| match request.prompt().len() {
        0..2000 => request.answer("a b"),
        _ => Reply::error(504, "context deadline exceeded"),
    });
    let ran = check(&gateway, "--only api.long-prompt");
    assert!(matches!(ran.code, Some(1 | 4)), "{}", ran.out);
}

#[test]
fn rounding_breaks_no_rule() {
    for seed in 0..3 {
        let ran = check(
            &toy_engine("rounding"),
            &format!("--longest 256 --stress 0.2 --seed {seed}"),
        );
        assert_eq!(with_verdict(&ran, "fail"), [""; 0]);
        assert!(with_verdict(&ran, "pass").len() > 45);
    }
}

#[test]
fn a_near_tie_that_always_flips_breaks_no_rule() {
    check(&toy_engine("ties"), "--only api").exits(0);
}

#[test]
fn a_crash_is_no_refusal_and_a_lost_server_is_no_pass() {
    let ran = check(&toy_engine("crashes"), "--only api").exits(1);
    assert_eq!(
        ids(&with_verdict(&ran, "fail")),
        [
            "api.stop-string",
            "api.completion-limit",
            "api.stop-forms",
            "api.long-prompt"
        ]
    );
    check(&toy_engine("is lost"), "--only api")
        .exits(4)
        .says(&["stopped answering"]);
}

#[test]
fn a_penalty_of_the_wrong_sign_fails() {
    check(
        &toy_engine("rewards repeats"),
        "--only sampling.frequency-penalty",
    )
    .exits(1);
}

#[test]
fn an_exact_rule_that_is_broken_once_has_failed() {
    check(&toy_engine("flakes"), "--only api.stream").exits(1);
}

#[test]
fn lost_white_space_fails() {
    for fault in ["no spaces", "no line ends"] {
        check(&toy_engine(fault), "--only api.token-ids").exits(1);
    }
}

#[test]
fn only_a_refusal_of_the_feature_is_a_skip() {
    let ran = check(&toy_engine("is busy"), "--only api")
        .exits(4)
        .says(&["slow down"]);
    assert_eq!(with_verdict(&ran, "skipped"), [""; 0]);
    check(
        &toy_engine("cannot stream"),
        "--only api.stream,api.long-prompt",
    )
    .exits(1);
}

#[test]
fn a_cache_of_large_blocks_is_tried_on_real_hits() {
    check(&toy_engine("large blocks"), "--only cache.warm").exits(1);
    check(
        &toy_engine("large blocks"),
        "--only cache.warm --longest 256",
    )
    .exits(4);
}

#[test]
fn two_checks_do_not_share_a_folder() {
    let (slow, workspace) = (toy_engine("stress.hang"), workspace());
    let mut first = workspace.start(&format!(
        "check {} --only api.stream --out result",
        slow.url
    ));
    while slow.generations().is_empty() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    workspace
        .run(&format!("check {} --out result", toy_engine("").url))
        .refuses(&["another check"]);
    first.kill().unwrap();
    first.wait().unwrap();
}

#[test]
fn what_is_refused_is_skipped_and_what_is_ignored_fails() {
    let ran = check(&toy_engine("refuses tools"), "--only tools")
        .exits(4)
        .says(&["refuses it (HTTP 400: no tools here)"]);
    assert_eq!(ran.json()["verdict"], "inconclusive");
    check(&toy_engine("refuses all"), "").exits(4);

    let ran = check(&toy_engine("no logprobs"), "--longest 256").exits(1);
    assert_eq!(ids(&with_verdict(&ran, "fail")), ["api.logprobs"]);
    assert!(ids(&with_verdict(&ran, "skipped")).contains(&"cache.warm"));
    assert!(ids(&with_verdict(&ran, "pass")).contains(&"lengths.consecutive"));

    let server = toy_engine("");
    Workspace::new()
        .run(&format!("check {} --only prompt", server.url))
        .exits(4)
        .says(&["pass --tokenizer"]);
}

#[test]
fn a_server_that_cannot_be_forced_is_asked_for_a_named_tool() {
    let plain = |fault| {
        workspace().run(&format!(
            "check {},engine=openai --only tools --format json",
            toy_engine(fault).url
        ))
    };
    // On an engine that could be forced, a named call goes around the parser.
    let ran = check(&toy_engine("cannot be forced"), "--only tools").exits(0);
    assert!(ids(&with_verdict(&ran, "skipped")).contains(&"tools.markup"));
    let ran = plain("").exits(0);
    assert!(ids(&with_verdict(&ran, "pass")).contains(&"tools.markup"));
    assert!(ids(&with_verdict(&ran, "skipped")).contains(&"tools.several"));
    let ran = plain("tools.outer-spaces").exits(1);
    assert_eq!(ids(&with_verdict(&ran, "fail")), ["tools.outer-spaces"]);
}

#[test]
fn a_server_that_dies_is_reported_with_the_request_that_did_it() {
    let ran = check(&toy_engine("dies"), "--only api").exits(1);
    let failed = with_verdict(&ran, "fail");
    assert_eq!(ids(&failed), ["api.stop-string"]);
    assert!(
        failed[0]["reproduce"]
            .as_str()
            .unwrap()
            .contains("\"stop\":[")
    );
    ran.says(&[
        "answered nothing since",
        "stopped answering in api.stop-string",
    ]);

    let workspace = workspace();
    workspace.write("known", "api.stop-string");
    workspace
        .run(&format!(
            "check {} --only api --allow known",
            toy_engine("dies").url
        ))
        .exits(4);
}

#[test]
fn a_failures_command_shows_it() {
    let (server, workspace) = (toy_engine("tools.outer-spaces"), Workspace::new());
    let failed = with_verdict(&check(&server, "--only tools").exits(1), "fail");
    workspace.write("again.sh", failed[0]["reproduce"].as_str().unwrap());
    let reply = Ran::of(workspace.command("sh").arg("again.sh").spawn().unwrap())
        .exits(0)
        .json();
    assert_eq!(
        reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"],
        r#"{"text":"if a:\n    b"}"#
    );
}

#[test]
fn known_failures_are_allowed_by_rule_and_backend() {
    let (servers, workspace) = (
        [toy_engine("api.usage"), toy_engine("api.usage")],
        workspace(),
    );
    let line = format!(
        "check --backend a={} --backend b={} --only api.usage,api.stream --allow known --format \
         json",
        servers[0].url, servers[1].url
    );
    for (known, code, verdicts) in [
        (
            "\u{feff}# known\r\n\r\napi.usage  # since 1.0\r\n",
            0,
            ["pass", "allowed", "pass", "allowed"],
        ),
        (
            "api.usage a elsewhere",
            1,
            ["pass", "allowed", "pass", "fail"],
        ),
        ("api.usage a", 1, ["pass", "allowed", "pass", "fail"]),
        (
            "api b\napi.usage a",
            0,
            ["pass", "allowed", "pass", "allowed"],
        ),
    ] {
        workspace.write("known", known);
        assert_eq!(
            workspace.run(&line).exits(code).each("checks", "/verdict"),
            verdicts
        );
    }
    workspace.write("known", "- api.usage on a\napi.stream, api.usage: b");
    workspace
        .run(&line)
        .exits(0)
        .says(&["api.stream is allowed to fail, but passes"]);
    workspace.write("known", "\napi.usge");
    workspace
        .run(&line)
        .exits(1)
        .says(&["known:2", "api.usage"]);
}

#[test]
fn several_backends_make_one_matrix_in_every_format() {
    let (servers, workspace) = (
        [toy_engine(""), toy_engine("tools.markup")],
        workspace().with("KEY", "sk-very-secret"),
    );
    let line = format!(
        "check --backend good={} --backend bad={},api-key-env=KEY --only tools --out result",
        servers[0].url, servers[1].url
    );
    workspace.run(&line).exits(1).says(&[
        "bad breaks 1 rule: tools.markup.",
        "tools.markup pass FAIL",
        "Bearer $KEY",
    ]);
    workspace.run(&line).refuses(&["not empty"]);
    assert_eq!(
        workspace.json("result/check.json")["checks"]
            .as_array()
            .unwrap()
            .len(),
        40
    );
    assert!(
        !(workspace.read("result/check.json") + &workspace.read("result/report.html"))
            .contains("very-secret")
    );
    for (format, part) in [
        ("markdown", "| tools.markup | pass | **FAIL** |"),
        ("html", "a &lt;/call&gt; b"),
        ("junit", "<failure message=\"expected"),
        ("csv", "tools.markup,bad,fail,"),
    ] {
        workspace
            .run(&format!("report result --format {format}"))
            .exits(0)
            .says(&[part]);
    }
}

#[test]
fn bad_usage_is_refused_before_anything_is_sent() {
    let server = toy_engine("");
    check(&server, "--only tols").refuses(&["tools"]);
    check(&server, "--only stress").refuses(&["--stress SECONDS"]);
    check(&server, "--allow missing").refuses(&["missing"]);
    Workspace::new()
        .run(&format!("check {} --format predictions", server.url))
        .refuses(&["no scores"]);
    Workspace::new().run("check").refuses(&["no server"]);
    assert_eq!(server.seen().len(), 0);
}

#[test]
fn a_server_without_the_agents_routes_or_pictures_has_those_rules_skipped() {
    let server = Server::vllm(
        |request| match request.body.to_string().contains("image_url") {
            true => Reply::error(400, "m is not a multimodal model"),
            false => request.answer("2"),
        },
    );
    let ran = check(&server, "--only routes,images")
        .exits(4)
        .says(&["takes no pictures", "no such route"]);
    assert_eq!(with_verdict(&ran, "skipped").len(), 11);
}

/// The logprobs are those of SGLang in bfloat16, where a batch brought the fourth token a quarter of a nat nearer.
#[test]
fn rounding_in_a_batch_does_not_break_min_p() {
    let drawing = |drawn: [&'static str; 4]| {
        Server::vllm(move |request| {
            if request.body["logprobs"].is_null() {
                return request.answer(drawn[request.number % 4]);
            }
            let top = json!({"man": -2.24, "young": -3.115, "new": -3.365, "person": -3.49, "child": -3.865});
            let logprobs =
                json!({"tokens": ["man"], "token_logprobs": [-2.24], "top_logprobs": [top]});
            Reply::json(
                json!({"choices": [{"text": "man", "logprobs": logprobs, "finish_reason": "length"}]}),
            )
        })
    };
    let only = "--only sampling.min-p";
    check(&drawing(["man", "young", "man", "person"]), only).exits(0);
    check(&drawing(["man", "young", "man", "child"]), only).exits(1);
}
