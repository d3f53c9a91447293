//! Speed and scores are compared only on equal work.

use std::collections::HashSet;
use std::sync::Mutex;

use serde_json::json;

use crate::support::server::{Request, Server};
use crate::support::workspace::Workspace;

const ECHO: &str = "--task echo.toml --set scorers=[\\'contains\\'] --warmup 0";

fn workspace(rows: usize) -> Workspace {
    let workspace = Workspace::new();
    workspace.write_echo_task(rows);
    workspace
}

/// Its right answer to row N is followed by N times `padding` words.
fn wordy(padding: usize) -> Server {
    Server::vllm(move |request: &Request| {
        let more = match request.body["ignore_eos"] == true {
            true => request.max_tokens(),
            false => padding * request.prompt().parse::<usize>().unwrap(),
        };
        request.answer(&(request.prompt() + &" x".repeat(more)))
    })
}

fn forced_lengths(server: &Server) -> Vec<usize> {
    let forced = server
        .generations()
        .into_iter()
        .filter(|request| request.body["ignore_eos"] == true);
    forced.map(|request| request.max_tokens()).collect()
}

#[test]
fn equal_work_times_the_baselines_lengths_and_scores_natural_replies() {
    let (workspace, a, b) = (workspace(3), wordy(1), wordy(5));
    let line = format!("--backend b={} {ECHO} --set stop=END --rounds 2", b.url);
    workspace
        .run_on(&a, &format!("{line} --out natural"))
        .exits(0);
    workspace
        .run("gate natural --max-slowdown 20")
        .says(&["a run with --max-slowdown"]);
    let ran = workspace
        .run_on(&a, &format!("{line} --equal-work --out equal"))
        .exits(0);
    assert_eq!(
        (
            ran.each("results", "/output_tokens"),
            ran.each("results", "/score/mean")
        ),
        (vec![json!(12); 2], vec![json!(1.0); 2])
    );
    assert_eq!(
        [forced_lengths(&a), forced_lengths(&b)],
        [[1, 2, 3, 1, 2, 3]; 2]
    );
    assert!(b.generations().last().unwrap().body.get("stop").is_none());
    let compared =
        workspace.run("compare equal --format json").exits(0).json()["comparisons"][0].clone();
    assert!(compared["speed"]["output_tokens_per_s"]["ratio"].is_f64());
    assert_eq!(
        compared["parity"]["identical"], 1,
        "forced replies would all be alike"
    );

    for (source, stored) in [("equal", "one"), ("natural", "other")] {
        let later = wordy(9);
        workspace
            .run(&format!("baseline {source} --backend a --out {stored}"))
            .exits(0);
        workspace
            .run_on(&later, &format!("--baseline {stored} --equal-work"))
            .exits(0);
        assert_eq!(forced_lengths(&later), [1, 2, 3, 1, 2, 3]);
    }
}

#[test]
fn no_run_sends_a_nonce_that_an_earlier_one_sent() {
    let (workspace, server) = (workspace(4), Server::solving());
    workspace
        .run_on(
            &server,
            &format!("{ECHO} --cache nonce --rounds 2 --out baseline"),
        )
        .exits(0);
    for flags in ["", "--equal-work"] {
        workspace
            .run_on(&server, &format!("--baseline baseline {flags}"))
            .exits(0);
    }
    let prompts: HashSet<String> = server.generations().iter().map(Request::prompt).collect();
    assert_eq!(prompts.len(), server.generations().len());
    let explained = workspace
        .run_on(&server, "--baseline baseline --logprobs")
        .exits(0)
        .warns("cache_unknown");
    assert_eq!(explained.each("comparisons", "/parity/identical"), [4]);
}

#[test]
fn two_names_for_one_server_are_warned_of() {
    let server = Server::solving();
    let alias = server.url.replace("127.0.0.1", "localhost");
    workspace(1)
        .run_on(&server, &format!("--backend b={alias}/v1 {ECHO}"))
        .warns("same_server");
}

#[test]
fn repeats_are_scored_too() {
    let seen = Mutex::new(HashSet::new());
    let wrong_again =
        Server::vllm(
            move |request| match seen.lock().unwrap().insert(request.prompt()) {
                true => request.answer(&request.prompt()),
                false => request.answer("no"),
            },
        );
    let gate = |b: &Server| {
        workspace(60).run_on(
            &wordy(0),
            &format!("--backend b={} {ECHO} --requests 180 --gate", b.url),
        )
    };
    gate(&wrong_again)
        .exits(1)
        .says(&["contains of repeats 100.0 to 0.0"]);
    gate(&wordy(1)).exits(0);
}

#[test]
fn a_tokenizer_that_agrees_with_the_chunks_confirms_them() {
    let workspace = workspace(1);
    crate::support::tokenizer::write_tokenizer(&workspace);
    let uncounted = Server::vllm(|request| {
        let mut events = request.events("waa wab wac");
        events.pop();
        crate::support::server::Reply::stream(events)
    });
    let line = format!(
        "--backend b={} {ECHO} --tokenizer tokenizer --out run",
        uncounted.url
    );
    workspace
        .run_on(&Server::vllm(|request| request.answer("waa wab")), &line)
        .exits(0);
    assert!(
        !workspace
            .run("compare run --format json")
            .out
            .contains("only TTFT is compared")
    );
}
