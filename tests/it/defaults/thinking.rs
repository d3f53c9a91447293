//! Our limits bound the answer, reasoning gets room besides, and stop strings leave it alone.

use serde_json::json;

use super::{REQUESTS, is_no_pass, on_both, run_both, workspace};
use crate::support::faulty_engine::{Engine, Fault, SOUND, Trigger, faulty};
use crate::support::server::{Reply, Request, Server};
use crate::support::solver::solve;
use crate::support::tokenizer::write_tokenizer;
use crate::support::workspace::{PASSKEY, Workspace};

/// It thinks for 400 tokens, and stops where any engine would.
fn thinker(answer: fn(&Request) -> String) -> Server {
    Server::vllm(move |request| {
        let mut text = format!(
            "<think>So.\n\n{}</think>{}",
            "hmm ".repeat(400),
            answer(request)
        );
        if let Some(place) = request.body["stop"][0]
            .as_str()
            .and_then(|stop| text.find(stop))
        {
            text.truncate(place);
        }
        request.answer(&text)
    })
}

fn score(ran: crate::support::workspace::Ran) -> f64 {
    ran.exits(0).result()["score"]["mean"].as_f64().unwrap()
}

#[test]
fn reasoning_gets_room_unless_the_limit_was_typed() {
    let (workspace, server) = (Workspace::new(), thinker(solve));
    let run = |flags| {
        workspace.run_on(
            &server,
            &format!("--api chat --lengths 400 --samples 3 {flags}"),
        )
    };
    for flags in [
        "--task passkey",
        "--task kv-retrieval --warmup 0 --concurrency 3",
    ] {
        assert_eq!(score(run(flags)), 1.0);
    }
    assert_eq!(score(run("--task passkey --max-tokens 64")), 0.0);
}

#[test]
fn the_limit_still_bounds_the_answer() {
    let late = thinker(|request| format!("{}{}", "well ".repeat(70), solve(request)));
    let ran = Workspace::new()
        .run_on(&late, &format!("{PASSKEY} --api chat --samples 2"))
        .warns("cut_off");
    assert_eq!(score(ran), 0.0);
}

#[test]
fn stop_strings_cut_only_the_answer() {
    let workspace = Workspace::new();
    workspace.write_echo_task(3);
    let server = thinker(|request| format!("{}\n\nAnd more.", request.prompt()));
    let flags = r#"--task echo.toml --api chat --set 'stop=["\n\n"]' --warmup 0"#;
    assert_eq!(score(workspace.run_on(&server, flags)), 1.0);
}

#[test]
fn replies_that_are_cut_in_mid_thought_show_nothing() {
    let pair = [SOUND, faulty(Fault::Garbage, Trigger::Thinking)].map(|engine| Engine {
        thinks: true,
        ..engine
    });
    run_both(
        pair,
        &format!("{REQUESTS} --max-diverged 0 --max-tokens 20"),
    )
    .exits(4)
    .says(&["mid-thought"]);
    is_no_pass(run_both(
        pair,
        &format!("{REQUESTS} --max-diverged 0 --set max-tokens=20"),
    ));
}

#[test]
fn reasoning_that_the_template_opened_is_no_answer() {
    let workspace = Workspace::new();
    write_tokenizer(&workspace);
    let template = "{% for message in messages %}{{ message.content }}{% endfor %}<think>\n\n";
    workspace.write("tokenizer/chat_template.jinja", template);
    let server = Server::vllm(|request| {
        request.answer(&format!(
            "Is it {}? {}</think>{0}",
            solve(request),
            "hmm ".repeat(80)
        ))
    });
    let run = |flags| {
        workspace.run_on(
            &server,
            &format!("{PASSKEY} --api chat --samples 2 --tokenizer tokenizer {flags}"),
        )
    };
    assert_eq!(score(run("--max-tokens 20")), 0.0);
    assert_eq!(score(run("")), 1.0);
}

#[test]
fn reasoning_effort_goes_into_the_template_and_not_to_completions() {
    let (workspace, [a, b]) = (workspace(), [SOUND, SOUND].map(Engine::serve));
    on_both(
        &workspace,
        [&a, &b],
        &format!(r#"{REQUESTS} --gate --extra-body '{{"reasoning_effort": "none"}}'"#),
    )
    .exits(0);
    let to =
        |path: &str| Vec::from_iter(b.seen().into_iter().filter(|request| request.path == path));
    let (completions, chats) = (to("/v1/completions"), to("/v1/chat/completions"));
    assert!(
        !completions.is_empty()
            && completions
                .iter()
                .all(|request| request.body["reasoning_effort"].is_null())
    );
    assert!(
        chats
            .iter()
            .all(|request| request.body["reasoning_effort"] == "none")
    );
    assert_eq!(
        to("/tokenize").pop().unwrap().body["chat_template_kwargs"]["enable_thinking"],
        false
    );
}

#[test]
fn check_sees_the_answer_behind_the_reasoning() {
    let checked = |drops_a_token: bool| {
        let server = Server::vllm(move |request| {
            if !request.path.contains("chat") {
                return Reply::error(404, "no such route");
            }
            let all = (0..60).map(|place| (place >= 40, format!(" t{place}")));
            let tokens = Vec::from_iter(all.take(request.max_tokens()));
            let is_stream = request.body["stream"] == true;
            let text = |is_answer| {
                let kept = tokens.iter().filter(|own| {
                    own.0 == is_answer && !(drops_a_token && is_stream && own.1 == " t41")
                });
                String::from_iter(kept.map(|own| own.1.as_str()))
            };
            let choice = json!({
                if is_stream { "delta" } else { "message" }: {"reasoning": text(false), "content": text(true)},
                "finish_reason": if tokens.len() < 60 { "length" } else { "stop" },
            });
            let reply = json!({"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": tokens.len()}});
            if is_stream {
                Reply::stream([reply])
            } else {
                Reply::json(reply)
            }
        });
        Workspace::new().run(&format!(
            "check --backend a={} --only api.stream",
            server.url
        ))
    };
    checked(false).exits(0);
    checked(true).exits(1).says(&["expected the stream to say"]);
}
