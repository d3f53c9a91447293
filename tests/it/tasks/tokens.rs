//! Token counts, windows and truncation.

use serde_json::{Value, json};

use crate::support::server::{Reply, Request, Server, describe};
use crate::support::tokenizer::write_tokenizer;
use crate::support::workspace::{PASSKEY, Workspace};

fn counting(count: impl Fn(&Request) -> usize + Send + Sync + 'static) -> Server {
    Server::vllm(move |request| {
        let mut events = request.events(&crate::support::solver::solve(request));
        events.last_mut().unwrap()["usage"]["prompt_tokens"] = json!(count(request));
        Reply::stream(events)
    })
}

fn tokenizing(file: &std::path::Path) -> Server {
    let tokenizer = tokenizers::Tokenizer::from_file(file).unwrap();
    counting(move |request| tokenizer.encode(request.prompt(), true).unwrap().len())
}

#[test]
fn a_template_with_its_own_bos_sends_only_one() {
    let workspace = Workspace::new();
    write_tokenizer(&workspace);
    workspace.write_echo_task(1);
    workspace.write(
        "bos.jinja",
        format!("<s>{}{{{{ question }}}}", "the ".repeat(18)),
    );
    let flags = "--task echo.toml --template bos.jinja --tokenizer tokenizer";
    let ran = workspace
        .run_on(
            &tokenizing(&workspace.path("tokenizer/tokenizer.json")),
            flags,
        )
        .exits(0);
    assert!(ran.result()["input_tokens"] == 20 && !ran.err.contains("counted"));
    workspace
        .run_on(&counting(|_| 21), flags)
        .exits(0)
        .warns("prompt_tokens_differ")
        .says(&["second BOS"]);
}

#[test]
fn one_token_more_in_only_some_prompts_is_no_second_bos() {
    let workspace = Workspace::new();
    let server = counting(|request| 100 + usize::from(request.number == 1));
    let flags = "--task random --input-len 100 --output-len 2 --samples 4 --warmup 0";
    let ran = workspace.run_on(&server, flags).exits(0);
    ran.says(&[
        "counted 1 prompt differently",
        "(another tokenizer or chat template)",
    ]);
}

#[test]
fn random_prompts_are_exact_whatever_the_tokenizer() {
    let workspace = Workspace::new();
    write_tokenizer(&workspace);
    let letters: serde_json::Map<String, Value> = (b' '..=b'z')
        .zip(0..)
        .map(|(letter, id)| (char::from(letter).into(), json!(id)))
        .collect();
    workspace.write(
        "letters/tokenizer.json",
        json!({"model": {"type": "BPE", "vocab": letters, "merges": []}}).to_string(),
    );
    for folder in ["tokenizer", "letters"] {
        let server = tokenizing(&workspace.path(folder).join("tokenizer.json"));
        let ran = workspace
            .run_on(
                &server,
                &format!(
                    "--task random --input-len 4000,20000 --output-len 3 --samples 2 --tokenizer \
                     {folder}"
                ),
            )
            .exits(0);
        assert_eq!(
            ran.each("results", "/input_tokens"),
            [8000, 40_000],
            "{folder}"
        );
        assert_eq!(ran.each("results", "/output_tokens"), [6, 6]);
    }
}

#[test]
#[ignore = "needs PARIBENCH_TOKENIZER"]
fn the_longest_prompts_are_exact_with_a_real_tokenizer() {
    let folder = std::env::var("PARIBENCH_TOKENIZER").unwrap();
    let server = tokenizing(&std::path::Path::new(&folder).join("tokenizer.json"));
    let run = |flags: &str| {
        Workspace::new()
            .run(&format!(
                "run --backend a={},context=2m --tokenizer {folder} --format json {flags}",
                server.url
            ))
            .exits(0)
            .result()
    };
    assert_eq!(
        run("--task random --input-len 128k --output-len 1 --samples 8")["input_tokens"],
        8 * 131_072
    );
    let million = run("--task passkey --lengths 1m --samples 1");
    assert!(
        (1_038_091..=1_048_576).contains(&(million["input_tokens"].as_u64().unwrap() + 12))
            && million["score"]["mean"] == 1.0
    );
}

#[test]
fn the_servers_count_is_reported_with_a_warning_when_it_is_not_ours() {
    let ran = Workspace::new().run_on(
        &counting(|_| 1300),
        "--task random --input-len 1000 --output-len 2 --samples 1",
    );
    assert_eq!(
        ran.exits(0).warns("prompt_tokens_differ").result()["input_tokens"],
        1300
    );
}

#[test]
fn what_cannot_fit_is_refused_before_anything_is_sent() {
    let (server, workspace) = (Server::solving(), Workspace::new());
    let run = |flags: &str| {
        workspace.run(&format!(
            "run --backend a={},context=2048 --out run {flags}",
            server.url
        ))
    };
    run("--task zeta --data bundled --max-tokens 32768").refuses(&[
        "32768",
        "window of 2048",
        "--max-tokens",
    ]);
    run("--task passkey --lengths 4k --samples 2").refuses(&["over the window", "--lengths"]);
    assert!(server.generations().is_empty() && !workspace.path("run").exists());
}

#[test]
fn long_rows_are_refused_or_truncated_and_lost_needles_counted() {
    let workspace = Workspace::new();
    let row = |before: usize| {
        json!({
            "context": format!("{}The pass key is 71432. {}", "so ".repeat(before), "so ".repeat(8000 - before)),
            "input": "The key?",
            "answer": ["71432"],
        })
    };
    workspace.write_rows("rows.jsonl", [0, 4000, 8000].map(row));
    let server = Server::vllm(|request| {
        request.answer(if request.prompt().contains("71432") {
            "71432"
        } else {
            "no"
        })
    });
    let line = format!(
        "run --backend a={},context=4096 --task passkey --data rows.jsonl --format json",
        server.url
    );
    workspace
        .run(&line)
        .refuses(&["3 of 3 samples are over the window", "--truncate"]);
    let ran = workspace
        .run(&format!("{line} --truncate"))
        .exits(0)
        .warns("truncated")
        .says(&[
            "3 of 3 prompts lost their middle",
            "1 of those their needle",
        ]);
    assert_eq!(ran.result()["score"]["mean"], 2.0 / 3.0);
    assert!(
        server
            .generations()
            .iter()
            .all(|request| request.prompt_tokens() + request.max_tokens() <= 4096)
    );
}

#[test]
fn only_tasks_that_size_their_prompts_need_a_tokenizer() {
    let server = Server::start(|request| {
        if request.generates() {
            request.answer("x")
        } else {
            describe("other", request)
        }
    });
    Workspace::new()
        .run_on(&server, PASSKEY)
        .refuses(&["--tokenizer"]);
    Workspace::new()
        .run_on(&server, "--task zeta --data bundled --samples 2")
        .exits(0);
}

#[test]
fn a_setup_pair_shows_the_first_token_that_differs_and_token_ids_rule_it_out() {
    let with_bos = Server::start(|request| match request.path.as_str() {
        "/tokenize" => Reply::json(json!({
            "tokens": Vec::from_iter([99].into_iter().chain(request.prompt().split_whitespace().map(str::len))),
        })),
        "/v1/completions" if request.body["prompt"].is_string() => Request {
            body: json!({"prompt": format!("<s> {}", request.prompt()), "max_tokens": 9}),
            ..request.clone()
        }
        .answer("1"),
        "/v1/completions" => request.answer("1"),
        _ => describe("vllm", request),
    });
    let (plain, workspace) = (
        Server::vllm(|request| request.answer("1")),
        Workspace::new(),
    );
    for (run, flag, class) in [("text", "", "setup"), ("ids", "--token-ids", "identical")] {
        workspace
            .run_on(
                &plain,
                &format!(
                    "--backend b={} {PASSKEY} --samples 2 --out {run} {flag}",
                    with_bos.url
                ),
            )
            .exits(0);
        assert_eq!(
            workspace
                .run(&format!("compare {run} --format json"))
                .each("comparisons", &format!("/parity/{class}")),
            [2]
        );
    }
    workspace
        .run("compare text")
        .says(&["part at token 0", "b has [99,"]);
}
