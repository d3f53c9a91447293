//! Gating on whole messages, where there are no labels.

use serde_json::{Value, json};

use crate::support::own_requests::{
    DELETE, PARIS, Parser, always, asking, gate, generating, reply, with_rows, with_tool_rows,
};
use crate::support::server::{Reply, Server};
use crate::support::workspace::Ran;

fn class(ran: &Ran) -> Value {
    ran.json()["comparisons"][0]["parted"][0]["class"].clone()
}

#[test]
fn another_call_is_never_identical_and_never_passes_unexamined() {
    let workspace = with_tool_rows(80);
    let sides = [
        &always(PARIS, Parser::Right),
        &always(DELETE, Parser::Right),
    ];
    let on_validity = gate(&workspace, sides, "--out run")
        .exits(1)
        .says(&["no tie explains 80 samples"]);
    assert_eq!(class(&on_validity), "diverged");
    assert_eq!(on_validity.each("comparisons", "/score/change"), [0.0]);
    workspace
        .run("gate run --format table")
        .exits(1)
        .says(&["- ⟦call⟧ get_weather", "+ ⟦call⟧ delete_account"]);
    assert_eq!(
        class(&gate(&workspace, sides, "--samples 2 --max-diverged 0").exits(1)),
        "diverged"
    );
}

#[test]
fn ids_spacing_and_a_near_tie_in_a_call_pass_on_parity_alone() {
    const RESPELLED: &str = r#"<tool_call> {"name": "get_weather", "arguments": "{ \"city\" : \"Paris\" }"} </tool_call>"#;
    let workspace = with_tool_rows(3);
    let ran = gate(
        &workspace,
        [
            &always(PARIS, Parser::Right),
            &always(RESPELLED, Parser::Right),
        ],
        "--max-diverged 0",
    )
    .exits(0);
    assert_eq!(ran.each("comparisons", "/parity/identical"), [3]);
    assert!(
        ran.json()["not_checked"]
            .to_string()
            .contains("the score valid_calls")
    );

    let paris = Server::vllm(|request| reply(request, PARIS, Parser::Right, "\"Rome\"}} "));
    let rome = Server::vllm(|request| {
        reply(
            request,
            &PARIS.replace("Paris", "Rome"),
            Parser::Right,
            "\"Paris\"}} ",
        )
    });
    assert_eq!(
        class(&gate(&workspace, [&paris, &rome], "--max-diverged 0").exits(0)),
        "tie"
    );
}

#[test]
fn the_same_tokens_in_another_message_are_the_parsers_doing() {
    let (workspace, right) = (with_tool_rows(2), always(PARIS, Parser::Right));
    for parser in [Parser::Absent, Parser::Clipping] {
        let ran = gate(
            &workspace,
            [&right, &always(PARIS, parser)],
            "--max-diverged 0",
        )
        .exits(1);
        assert_eq!(ran.each("comparisons", "/parity/parser"), [2]);
    }
    assert_eq!(
        class(&gate(&workspace, [&right, &always(PARIS, Parser::Absent)], "").exits(1)),
        "parser"
    );

    let delivering = |delta: Value, finish: &'static str| {
        Server::vllm(move |_| {
            Reply::stream([json!({"choices": [{"delta": delta, "finish_reason": finish}]})])
        })
    };
    let apart = delivering(json!({"reasoning": "Hm.", "content": "Yes"}), "stop");
    for (other, class) in [
        (
            delivering(
                json!({"reasoning_content": "Hm.", "content": "Yes"}),
                "stop",
            ),
            "identical",
        ),
        (
            delivering(json!({"content": "<think>Hm.</think>Yes"}), "stop"),
            "parser",
        ),
        (delivering(json!({"reasoning": "Hm.Yes"}), "stop"), "parser"),
        (
            delivering(json!({"reasoning": "Hm.", "content": "Yes"}), "length"),
            "parser",
        ),
    ] {
        assert_eq!(
            gate(&workspace, [&apart, &other], "").each("comparisons", &format!("/parity/{class}")),
            [2]
        );
    }
}

#[test]
fn without_labels_the_score_is_not_checked_and_parity_decides() {
    let workspace = with_rows((0..3).map(|row| json!({"messages": asking(row)})));
    let sides = [&always("a b", Parser::Right), &always("a b", Parser::Right)];
    gate(&workspace, sides, "")
        .exits(0)
        .says(&["none of 3 replies"]);
    let ran = gate(&workspace, sides, "--max-diverged 0").exits(0);
    assert!(ran.json()["not_checked"].to_string().contains("no labels"));
    gate(&workspace, sides, "--max-diverged 0 --min-score 50").exits(4);
    gate(
        &workspace,
        [sides[0], &always("a c", Parser::Right)],
        "--max-diverged 0",
    )
    .exits(1);

    workspace.write(
        "own.toml",
        "template = '{{ messages[0].content }}'\n[data]\nfile = 'rows.jsonl'\n",
    );
    for (flags, is_forced) in [("", true), ("--set label-free=true", false)] {
        workspace
            .run_on(sides[0], &format!("--task own.toml --warmup 0 {flags}"))
            .exits(0);
        assert_eq!(
            sides[0].generations().pop().unwrap().body["ignore_eos"] == true,
            is_forced
        );
    }
}

#[test]
fn calls_that_parity_cannot_see_hold_up_the_gate_too() {
    let (workspace, right) = (with_tool_rows(40), always(PARIS, Parser::Right));
    let changing = generating(|request| {
        if request.body["stream"] == true && request.number >= 4 {
            DELETE.into()
        } else {
            PARIS.into()
        }
    });
    gate(
        &workspace,
        [&right, &changing],
        "--samples 4 --requests 8 --max-diverged 0",
    )
    .exits(4)
    .says(&["a repeat made other calls"]);

    let declining = generating(|request| {
        if request.number.is_multiple_of(2) {
            "no".into()
        } else {
            PARIS.into()
        }
    });
    gate(
        &workspace,
        [&right, &declining],
        "--row-sampling --max-score-drop 30",
    )
    .exits(1)
    .says(&["calls_made 100.0 to 50.0", "since they were sampled"]);

    let with_call = |opening: &str| format!("{opening} {PARIS}");
    let sure =
        Server::vllm(move |request| reply(request, &with_call("Sure"), Parser::Right, "Well "));
    let swallowing = Server::vllm(move |request| {
        let mut reply = reply(request, &with_call("Well"), Parser::Right, "Sure ");
        reply.body = reply.body.replace("\"tool_calls\":", "\"lost\":");
        reply
    });
    assert_eq!(
        class(
            &gate(
                &workspace,
                [&sure, &swallowing],
                "--samples 2 --max-diverged 0"
            )
            .exits(1)
        ),
        "parser"
    );
}
