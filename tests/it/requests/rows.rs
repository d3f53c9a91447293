//! How rows and task files become requests.

use serde_json::json;

use crate::support::own_requests::{
    PARIS, Parser, WORK, always, asking, generating, reply, tools, with_rows, with_tool_rows,
};
use crate::support::server::{Server, describe};
use crate::support::workspace::{Ran, Workspace, is_unknown, json_lines};

#[test]
fn every_field_is_sent_as_written_but_the_model_streaming_and_sampling() {
    let messages = json!([
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}, {"type": "image_url", "image_url": {"url": "data:,"}}]},
        {"role": "assistant", "content": null, "reasoning": "so", "tool_calls": [{"id": "1", "type": "function", "function": {"name": "get_weather", "arguments": "{\"city\":  \"Oslo\"}"}}]},
        {"role": "tool", "tool_call_id": "1", "content": "rain"},
    ]);
    let own = json!({
        "messages": messages,
        "tools": tools(),
        "tool_choice": "auto",
        "stop": "END",
        "seed": 7,
        "max_completion_tokens": 33,
        "user": "u",
        "logit_bias": {"5": -1},
    });
    let mut row = own.clone();
    for (name, value) in [
        ("id", json!("r")),
        ("answer", json!("x")),
        ("model", json!("gpt")),
        ("stream", json!(false)),
        ("temperature", json!(0.7)),
        ("n", json!(2)),
    ] {
        row[name] = value;
    }
    let (server, workspace) = (always("hello", Parser::Right), with_rows([row]));
    let ran = workspace
        .run_on(&server, WORK)
        .exits(0)
        .says(&["--row-sampling keeps them"]);
    assert_eq!(ran.result()["input_tokens"], 9);
    assert!(
        !ran.each("warnings", "/kind")
            .contains(&json!("prompt_tokens_differ"))
    );
    let body = &server.generations()[0].body;
    for (name, value) in own.as_object().unwrap() {
        assert_eq!(&body[name], value, "{name}");
    }
    assert_eq!(
        (&body["model"], &body["stream"], &body["temperature"]),
        (&json!("m"), &json!(true), &json!(0.0))
    );
    for name in [
        "id",
        "answer",
        "n",
        "max_tokens",
        "ignore_eos",
        "skip_special_tokens",
    ] {
        assert_eq!(body.get(name), None, "{name}");
    }

    workspace.write_rows(
        "rows.jsonl",
        [json!({"messages": asking("hi"), "top_p": 0.5})],
    );
    workspace
        .run_on(&server, &format!("{WORK} --row-sampling"))
        .exits(0);
    let body = &server.generations()[1].body;
    assert_eq!(
        (&body["top_p"], body.get("temperature"), body.get("top_k")),
        (&json!(0.5), None, None)
    );
    workspace
        .run_on(&server, &format!("{WORK} --row-sampling --kl"))
        .refuses(&["--row-sampling"]);
}

#[test]
fn bodies_batch_lines_and_fine_tuning_rows_mix_in_one_file() {
    let call = json!([{"type": "function", "function": {"name": "get_weather", "arguments": "{\"city\": \"Paris\"}"}}]);
    let workspace = with_rows([
        json!({
            "custom_id": "batch",
            "method": "POST",
            "url": "/v1/completions",
            "body": {"prompt": "say 4"},
            "answer": 4,
        }),
        json!({
            "id": "tuning",
            "tools": tools(),
            "messages": [{"role": "user", "content": "call"}, {"role": "assistant", "tool_calls": call}],
        }),
        json!({
            "id": "wrong",
            "messages": [{"role": "user", "content": "say 14"}, {"role": "assistant", "content": "nothing alike"}],
        }),
        json!({
            "id": "prefix",
            "continue_final_message": true,
            "messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}],
        }),
    ]);
    let server = generating(|request| {
        if request.prompt() == "call" {
            PARIS.into()
        } else {
            request.prompt()
        }
    });
    let result = workspace
        .run_on(&server, &format!("{WORK} --out run"))
        .exits(0)
        .result();
    let sent = Vec::from_iter(
        server
            .generations()
            .iter()
            .map(|request| (request.path.clone(), request.prompt())),
    );
    let chat = |text: &str| ("/v1/chat/completions".to_owned(), text.to_owned());
    assert_eq!(
        sent,
        [
            ("/v1/completions".into(), "say 4".into()),
            chat("call"),
            chat("say 14"),
            chat("a\nb")
        ]
    );
    assert_eq!(
        (&result["score"]["samples"], &result["score"]["mean"]),
        (&json!(3), &json!(2.0 / 3.0))
    );
    assert_eq!(
        (
            &result["other_scores"][0]["metric"],
            &result["other_scores"][0]["samples"]
        ),
        (&json!("valid_calls"), &json!(1))
    );
    assert!(result["first_call_ms"]["p50"].is_f64());

    let calls = json!([{"name": "get_weather", "arguments": {"city": "Paris"}}]);
    assert_eq!(workspace.timed_records("run")[1]["tool_calls"], calls);
    let predictions = workspace
        .run("report run --format predictions")
        .exits(0)
        .out;
    assert_eq!(json_lines(&predictions)[1]["tool_calls"], calls);
    workspace.write("again.jsonl", predictions);
    let again = workspace
        .run("score again.jsonl --task requests --data rows.jsonl --out again --format json")
        .exits(0);
    assert_eq!(again.result()["score"], result["score"]);
    workspace
        .run("show run tuning")
        .exits(0)
        .says(&[r#"⟦call⟧ get_weather {"city":"Paris"}"#, "⟦tools⟧"]);
    assert!(
        workspace
            .read("run/report.html")
            .contains("⟦call⟧ get_weather")
    );
}

#[test]
fn a_row_that_cannot_be_sent_is_named_with_its_line() {
    for (row, words) in [
        (
            json!({"question": "q"}),
            "no `messages` or `prompt` (it has: question)",
        ),
        (
            json!({"messages": [{"content": "a"}]}),
            "message 1 has no `role`",
        ),
        (json!({"messages": "hi"}), "`messages` is no list"),
        (
            json!({"messages": [{"role": "assistant", "content": "a"}]}),
            "nothing to answer",
        ),
        (json!({"prompt": ["a", "b"]}), "give each prompt a row"),
        (
            json!({"prompt": "a", "max_tokens": -1}),
            "`max_tokens` is -1",
        ),
        (
            json!({"url": "/v1/embeddings", "body": {"input": "a"}}),
            "/v1/embeddings",
        ),
    ] {
        let workspace = with_rows([json!({"prompt": "fine"}), row]);
        workspace
            .run(&format!("run {WORK} --dry-run"))
            .refuses(&["rows.jsonl:2", words]);
        workspace
            .run(&format!("run {WORK} --dry-run --skip-bad-rows"))
            .exits(0)
            .says(&["rows.jsonl:2"]);
    }
    let workspace = with_tool_rows(1);
    workspace
        .run("run --data rows.jsonl --dry-run")
        .refuses(&["--task requests"]);
    workspace
        .run_on(&always("a", Parser::Right), &format!("{WORK} --token-ids"))
        .refuses(&["`tools`", "--token-ids"]);
}

#[test]
fn a_task_file_gives_messages_tools_and_a_format_and_tells_of_columns_that_it_leaves() {
    let workspace = with_rows([json!({"city": "Paris", "tools": tools(), "answer": "x"})]);
    workspace.write(
        "own.toml",
        r#"scorers = ["valid-calls"]
system = "Be brief."
messages = [{ role = "user", content = "I am in {{ city }}." }, { role = "assistant", content = "Good." }]
template = "How is it in {{ city }}?"
response-format = '{"type": "object"}'
[[tools]]
name = "get_weather"
parameters = { type = "object", required = ["city"] }
[data]
file = "rows.jsonl"
"#,
    );
    let server = always(PARIS, Parser::Right);
    let ran = workspace
        .run_on(&server, "--task own.toml --warmup 0")
        .exits(0)
        .says(&["the `tools` of 1 row is not sent"]);
    assert_eq!(ran.result()["score"]["mean"], 1.0);
    let sent = &server.generations()[0];
    assert_eq!(
        sent.prompt(),
        "Be brief.\nI am in Paris.\nGood.\nHow is it in Paris?"
    );
    assert_eq!(sent.body["tools"][0]["function"]["name"], "get_weather");
    assert_eq!(
        sent.body["response_format"]["json_schema"]["schema"],
        json!({"type": "object"})
    );

    let mapped = workspace
        .run_on(
            &server,
            "--task own.toml --warmup 0 --set fields.tools=tools",
        )
        .exits(0);
    assert!(!mapped.err.contains("is not sent"));
    assert_eq!(server.generations()[1].body["tools"], tools());
    workspace
        .run_on(&server, "--task own.toml --api completions")
        .refuses(&["--api completions"]);
}

#[test]
fn a_local_template_is_given_the_tools_and_parsed_arguments() {
    let call = json!([{"function": {"name": "get_weather", "arguments": "{\"city\": \"a b c\"}"}}]);
    let messages = json!([{"role": "assistant", "content": null, "tool_calls": call}, {"role": "tool", "content": [{"type": "text", "text": "d e"}]}]);
    let workspace = with_rows([json!({"messages": messages, "tools": tools()})]);
    let model = json!({"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"});
    workspace.write(
        "model/tokenizer.json",
        json!({"model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}).to_string(),
    );
    let totals = |template: &str| {
        workspace.write("model/chat_template.jinja", template);
        workspace
            .run(&format!(
                "run {WORK} --tokenizer model --dry-run --format json"
            ))
            .exits(0)
            .json()["totals"]
            .clone()
    };
    let turns = "{% for m in messages %}{{ m.content or m.tool_calls[0].function.arguments.city \
                 }} {% endfor %}";
    assert_eq!(
        totals(&format!(
            "{{% for t in tools or [] %}}{{{{ t.function.name }}}} {{% endfor %}}{turns}"
        ))["input_tokens"],
        7
    );
    assert!(is_unknown(&totals(turns), "input_tokens"));
}

#[test]
fn a_printed_curl_sends_the_recorded_request_again() {
    let long = "x".repeat(200_000);
    let workspace = with_rows([
        json!({"messages": asking("it's $HOME `ls` \\ \u{1b}[2J \u{202e}"), "tools": tools()}),
        json!({"prompt": long, "stop": ["\n"]}),
    ])
    .with("THE_KEY", "sk-very-secret");
    let servers = [
        always(PARIS, Parser::Right),
        Server::start(|request| {
            if request.generates() {
                reply(request, "a", Parser::Right, "y")
            } else {
                describe("llamacpp", request)
            }
        }),
    ];
    workspace
        .run(&format!(
            "run --backend a={},api-key-env=THE_KEY --backend b={} {WORK} --out run",
            servers[0].url, servers[1].url
        ))
        .exits(0);
    for sample in [0, 1] {
        let script = workspace
            .run(&format!("show run {sample} --curl"))
            .exits(0)
            .out;
        assert!(
            script.contains("Bearer $THE_KEY")
                && !script.contains("very-secret")
                && !script.contains(['\u{1b}', '\u{202e}'])
        );
        workspace.write("again.sh", script);
        Ran::of(workspace.command("sh").arg("again.sh").spawn().unwrap()).exits(0);
        for server in &servers {
            let sent = server.generations();
            let [first, again] = [&sent[sample], &sent[2 + sample]];
            assert_eq!(
                (&first.path, &first.body, first.headers.get("authorization")),
                (&again.path, &again.body, again.headers.get("authorization"))
            );
        }
    }
}

#[test]
fn rows_from_a_spreadsheet_or_a_client_library_are_sent_as_the_clean_ones() {
    let (workspace, server) = (Workspace::new(), always("Paris", Parser::Right));
    workspace.write(
        "rows.csv",
        "ID,Prompt,Answer,Max Tokens,Stop,Echo\r\na,Capital?,Paris,9,1,FALSE\r\n",
    );
    let exported = json!({
        "prompt": "Capital?",
        "completion": [{"role": "assistant", "content": "Paris"}],
        "answer": "",
        "body": null,
        "cache_salt": null,
        "max_tokens": 9.0,
        "extra_body": {"stop": "1", "echo": false},
    });
    workspace.write_rows("rows.jsonl", [exported]);
    for file in ["rows.csv", "rows.jsonl"] {
        assert_eq!(
            workspace
                .run_on(
                    &server,
                    &format!("--task requests --data {file} --warmup 0")
                )
                .exits(0)
                .result()["score"]["mean"],
            1.0
        );
        let body = server.generations().pop().unwrap().body;
        assert_eq!(
            [&body["max_tokens"], &body["stop"], &body["echo"]],
            [&json!(9), &json!("1"), &json!(false)]
        );
        assert!(
            body["cache_salt"].is_string()
                && ["Answer", "body", "extra_body"]
                    .iter()
                    .all(|name| body.get(name).is_none())
        );
    }

    workspace.write_rows(
        "rows.jsonl",
        [
            json!({"prompt": "a"}),
            json!({"id": "huge", "prompt": "b", "max_tokens": 900_000}),
        ],
    );
    workspace
        .run_on(&server, WORK)
        .refuses(&["sample huge", "--skip-bad-rows"]);
    workspace
        .run_on(&server, &format!("{WORK} --skip-bad-rows"))
        .exits(0)
        .says(&["sample huge"]);
}
