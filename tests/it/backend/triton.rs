//! Triton's layouts of models.

use crate::support::dialects::{ALL_KINDS, workspace};
use crate::support::server::Server;
use crate::support::triton::triton;
use crate::support::workspace::{Ran, is_unknown};

const ANSWER: &str = " The answer is 答案是四十二 café 🙂 18\n#### 18\n\n";

/// Returns also the answer that was stored.
fn asked(server: &Server, keys: &str) -> (Ran, String) {
    let workspace = workspace();
    let line = format!(
        "run --backend a={}{keys} --task echo.toml --set stop=Question: --cache warm --format \
         json --out run",
        server.url
    );
    let ran = workspace.run(&line).exits(0);
    (
        ran,
        workspace.timed_records("run")[0]["output"]
            .as_str()
            .unwrap()
            .into(),
    )
}

#[test]
fn every_layout_takes_every_kind_of_request() {
    for folder in ["classic-r25.04", "classic-r25.05", "llmapi-r25.05"] {
        let server = triton(folder);
        for flags in ["--api chat", "--temperature 0.7"] {
            let ran = workspace()
                .run_on(&server, &format!("{ALL_KINDS} {flags}"))
                .exits(0);
            assert_eq!(ran.json()["backends"][0]["engine"], "triton");
        }
        assert!(
            server
                .generations()
                .iter()
                .any(|request| request.prompt().starts_with("user : 0")),
            "the chat template is applied by us"
        );
    }
}

#[test]
fn a_model_that_is_not_decoupled_is_asked_without_a_stream() {
    let (ran, answer) = asked(&triton("llmapi-r25.05"), "");
    assert!(answer == ANSWER && is_unknown(&ran.result(), "ttft_ms"));
    let (ran, answer) = asked(&triton("llmapi-r25.05"), ",model=decoupled");
    assert!(answer == ANSWER && ran.result()["ttft_ms"].is_object());
}

#[test]
fn the_model_that_decodes_rightly_is_preferred_and_the_other_is_warned_of() {
    let (ran, answer) = asked(&triton("classic-r25.05"), "");
    assert!(answer == ANSWER && !ran.out.contains("characters_garbled"));
    let (ran, answer) = asked(&triton("classic-r25.04"), "");
    ran.warns("characters_garbled");
    assert!(
        answer.contains(char::REPLACEMENT_CHARACTER) && answer.ends_with("#### 18\n\n"),
        "{answer}"
    );
}

#[test]
fn inputs_have_the_names_that_the_model_lists() {
    for (folder, length, seed) in [
        ("classic-r25.04", "min_length", "random_seed"),
        ("classic-r25.05", "min_tokens", "seed"),
    ] {
        let server = triton(folder);
        workspace()
            .run_on(
                &server,
                "--task random --input-len 8 --output-len 3 --samples 1 --temperature 1 \
                 --tokenizer tokenizer",
            )
            .exits(0);
        let body = &server.generations()[0].body;
        assert!(body[length] == 3 && body[seed].is_number(), "{body}");
    }
}
