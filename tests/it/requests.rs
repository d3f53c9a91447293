//! A user's own requests: whole messages, tool calls and schemas, with no labels.

use serde_json::{Value, json};

use crate::server::{Reply, Request, Server, describe};
use crate::workspace::{Ran, Workspace, json_lines, reference};

const WORK: &str = "--task requests --data rows.jsonl --warmup 0";
const PARIS: &str =
    r#"<tool_call> {"name": "get_weather", "arguments": {"city": "Paris"}} </tool_call>"#;
const DELETE: &str =
    r#"<tool_call> {"name": "delete_account", "arguments": {"user": "Paris"}} </tool_call>"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Parser {
    Right,
    /// It leaves the markup in the content.
    Absent,
    /// In a stream it loses the last characters of the arguments.
    Clipping,
}

/// The message that a server makes of generated text, with its finish reason.
fn parsed(raw: &str, parser: Parser, streams: bool) -> (Value, &'static str) {
    let mut parts = raw.split("<tool_call>");
    let content = parts.next().unwrap();
    let mut calls = Vec::new();
    for (index, part) in parts.enumerate() {
        let call: Value =
            serde_json::from_str(part.trim().trim_end_matches("</tool_call>")).unwrap();
        let mut arguments = call["arguments"]
            .as_str()
            .map_or(call["arguments"].to_string(), String::from);
        if parser == Parser::Clipping && streams {
            arguments.truncate(arguments.len() - 2);
        }
        let id = format!("call-{:?}", std::time::Instant::now());
        calls.push(json!({
            "index": index,
            "id": id,
            "function": {"name": call["name"], "arguments": arguments},
        }));
    }
    if calls.is_empty() || parser == Parser::Absent {
        return (json!({"content": raw}), "stop");
    }
    (
        json!({"content": content, "tool_calls": calls}),
        "tool_calls",
    )
}

/// Its tokens are words. `rival` is a word that was nearly as likely as any other.
fn reply(request: &Request, raw: &str, parser: Parser, rival: &str) -> Reply {
    let streams = request.body["stream"] == true;
    let (message, finish) = parsed(raw, parser, streams);
    let words = Vec::from_iter(raw.split_inclusive(' '));
    let usage = json!({"prompt_tokens": 9, "completion_tokens": words.len()});
    if !request.path.contains("chat") {
        return Reply::json(
            json!({"choices": [{"text": raw, "finish_reason": "stop"}], "usage": usage}),
        );
    }
    if streams {
        return Reply::stream([
            json!({"choices": [{"delta": message}]}),
            json!({"choices": [{"delta": {}, "finish_reason": finish}], "usage": usage}),
        ]);
    }
    let entry = |word: &&str| {
        let top = json!([{"token": word, "logprob": -0.7}, {"token": rival, "logprob": -0.71}, {"token": "x", "logprob": -9.0}]);
        json!({"token": word, "logprob": -0.7, "top_logprobs": top})
    };
    let logprobs = json!({"content": Vec::from_iter(words.iter().map(entry))});
    Reply::json(json!({
        "choices": [{"message": message, "finish_reason": finish, "logprobs": logprobs}],
        "usage": usage,
    }))
}

pub fn generating(raw: impl Fn(&Request) -> String + Send + Sync + 'static) -> Server {
    Server::vllm(move |request| reply(request, &raw(request), Parser::Right, "y"))
}

fn always(raw: &'static str, parser: Parser) -> Server {
    Server::vllm(move |request| reply(request, raw, parser, "y"))
}

fn tools() -> Value {
    let function = |name: &str, parameter: &str| {
        let parameters = json!({
            "type": "object",
            "properties": {parameter: {"type": "string"}},
            "required": [parameter],
        });
        json!({"type": "function", "function": {"name": name, "parameters": parameters}})
    };
    json!([
        function("get_weather", "city"),
        function("delete_account", "user")
    ])
}

fn asking(text: impl ToString) -> Value {
    json!([{"role": "user", "content": text.to_string()}])
}

fn with_rows(rows: impl IntoIterator<Item = Value>) -> Workspace {
    let workspace = Workspace::new();
    workspace.write_rows("rows.jsonl", rows);
    workspace
}

fn with_tool_rows(count: usize) -> Workspace {
    with_rows((0..count).map(|row| json!({"messages": asking(row), "tools": tools()})))
}

fn gate(workspace: &Workspace, [a, b]: [&Server; 2], flags: &str) -> Ran {
    workspace.run(&format!(
        "run --backend a={} --backend b={} {WORK} --gate --format json {flags}",
        a.url, b.url
    ))
}

fn class(ran: &Ran) -> Value {
    ran.json()["comparisons"][0]["parted"][0]["class"].clone()
}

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
fn another_call_is_never_identical_and_never_passes_unexamined() {
    let workspace = with_tool_rows(80);
    let sides = [
        &always(PARIS, Parser::Right),
        &always(DELETE, Parser::Right),
    ];
    let on_validity = gate(&workspace, sides, "--out run")
        .exits(4)
        .says(&["give --max-diverged"]);
    assert_eq!(class(&on_validity), "unexplained");
    assert_eq!(on_validity.each("comparisons", "/score/change"), [0.0]);
    workspace
        .run("gate run --max-diverged 100")
        .exits(4)
        .says(&[
            "the tool calls differ in 80",
            "- ⟦call⟧ get_weather",
            "+ ⟦call⟧ delete_account",
        ]);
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
        class(&gate(&workspace, [&right, &always(PARIS, Parser::Absent)], "").exits(4)),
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
        .exits(4)
        .says(&["give --max-diverged or --max-kl"]);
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
fn each_way_of_being_invalid_is_counted_apart_and_gated() {
    let schema =
        json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
    let workspace = with_rows((0..160).map(|row| match row % 2 {
        0 => json!({"messages": asking(row), "tools": tools()}),
        _ => json!({
            "messages": asking(row),
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "n", "schema": schema},
            },
        }),
    }));
    let valid = |request: &Request| {
        if request.body["tools"].is_null() {
            r#"{"n": 1}"#.into()
        } else {
            PARIS.to_owned()
        }
    };
    let faulty = generating(
        move |request| match request.prompt().parse::<u32>().unwrap() % 16 {
            0 => PARIS.replace("get_weather", "get_wether"),
            2 | 4 => PARIS.replace("\"Paris\"", "7"),
            6 | 8 | 10 => PARIS.replace(r#"{"city": "Paris"}"#, r#""{city""#),
            _ => valid(request),
        },
    );
    let ran = gate(&workspace, [&generating(valid), &faulty], "--out run").exits(1);
    let verdicts = Vec::from_iter(
        ran.each("checks", "/metric")
            .into_iter()
            .zip(ran.each("checks", "/verdict")),
    );
    assert_eq!(
        verdicts[..2],
        [
            (json!("valid_json"), json!("pass")),
            (json!("valid_calls"), json!("fail"))
        ]
    );
    assert_eq!(
        workspace.json("run/summary.json")["results"][1]["shares"],
        json!({"bad_json": 3.0 / 16.0, "unknown_tool": 1.0 / 16.0, "schema_mismatch": 2.0 / 16.0})
    );
    workspace
        .run("report run")
        .says(&["100.0 on 80 25.0 on 80"]);
    let fenced = generating(move |request| format!("```json\n{}", valid(request)));
    gate(&workspace, [&generating(valid), &fenced], "")
        .exits(1)
        .says(&["valid_json 100.0 to 0.0"]);
}

#[test]
fn a_schema_that_refers_elsewhere_is_neither_fetched_nor_scored() {
    let host = Server::start(|_| Reply::json(json!({})));
    let workspace = Workspace::new();
    workspace.write("any.json", "{}");
    let rows = [
        format!("{}/schema.json", host.url),
        format!("file://{}", workspace.path("any.json").display()),
    ]
    .map(|place| {
        json!({
            "messages": asking(&place),
            "response_format": {"type": "json_schema", "json_schema": {"schema": {"$ref": place}}},
        })
    });
    workspace.write_rows("rows.jsonl", rows);
    let ran = workspace
        .run_on(&always("{}", Parser::Right), WORK)
        .exits(0)
        .says(&["a schema of 2 rows cannot be used", "rows.jsonl:1"]);
    assert_eq!(
        (ran.result()["score"].clone(), host.seen().len()),
        (Value::Null, 0)
    );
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
    let count = |template: &str| {
        workspace.write("model/chat_template.jinja", template);
        workspace
            .run(&format!(
                "run {WORK} --tokenizer model --dry-run --format json"
            ))
            .exits(0)
            .json()["totals"]["input_tokens"]
            .clone()
    };
    let turns = "{% for m in messages %}{{ m.content or m.tool_calls[0].function.arguments.city \
                 }} {% endfor %}";
    assert_eq!(
        count(&format!(
            "{{% for t in tools or [] %}}{{{{ t.function.name }}}} {{% endfor %}}{turns}"
        )),
        7
    );
    assert_eq!(count(turns), Value::Null);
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
fn a_copier_that_reads_only_the_prompt_gets_the_generated_calls_and_json_right() {
    let copier = Server::vllm(|request| {
        let (mut calls, mut values) = (Vec::new(), json!({}));
        for line in request.prompt().lines().skip(1) {
            match line.split_once(", with the arguments ") {
                Some((name, arguments)) => {
                    calls.push(json!({"function": {"name": name, "arguments": arguments}}))
                }
                None => {
                    let (name, value) = line.split_once(" is ").unwrap();
                    values[name] = serde_json::from_str(value).unwrap();
                }
            }
        }
        let message = if calls.is_empty() {
            json!({"content": values.to_string()})
        } else {
            json!({"tool_calls": calls})
        };
        Reply::json(json!({"choices": [{"message": message, "finish_reason": "stop"}]}))
    });
    let wrong = always(PARIS, Parser::Absent);
    let ran = Workspace::new()
        .run_on(
            &copier,
            &format!(
                "--backend b={} --task tool-calls,json-schema --samples 45 --warmup 0",
                wrong.url
            ),
        )
        .exits(0);
    for score in ["/score/mean", "/other_scores/0/mean"] {
        assert_eq!(ran.each("results", score), [1.0, 0.0, 1.0, 0.0]);
    }
}

#[test]
fn bfcl_is_sent_with_json_types_and_takes_a_dotted_name_in_either_spelling() {
    let workspace = Workspace::new();
    let parameters = json!({
        "type": "dict",
        "properties": {"type": {"type": "tuple", "items": {"type": "float"}}},
        "required": ["type"],
    });
    let question = |id: &str| {
        json!({
            "id": id,
            "question": [asking(id)],
            "function": [{"name": "geo.area", "parameters": parameters}],
        })
    };
    workspace.write_rows(
        "q.json",
        [
            "parallel_multiple_0",
            "simple_python_1",
            "irrelevance_2",
            "irrelevance_3",
        ]
        .map(question),
    );
    workspace
        .run("run --task bfcl --data q.json --dry-run")
        .refuses(&["q.json:1", "possible_answer"]);
    let accepted = |side: f64| json!({"geo.area": {"type": [[side]]}});
    workspace.write_rows(
        "possible_answer/q.json",
        [
            json!({"id": "parallel_multiple_0", "ground_truth": [accepted(1.5), accepted(2.5)]}),
            json!({"id": "simple_python_1", "ground_truth": [accepted(3.5)]}),
        ],
    );
    let call = |name: &str, side: f64| {
        format!(
            "<tool_call>{}</tool_call>",
            json!({"name": name, "arguments": {"type": [side]}})
        )
    };
    let server = generating(move |request| match request.prompt().as_str() {
        "parallel_multiple_0" => call("geo.area", 2.5) + &call("geo_area", 1.5),
        "irrelevance_2" => "No tool fits.".into(),
        _ => call("geo_area", 9.5),
    });
    workspace
        .run_on(&server, "--task bfcl --data q.json --warmup 0 --out run")
        .exits(0);
    let rows = json_lines(&workspace.run("report run --format predictions").out);
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row["score"].clone())),
        [1.0, 0.0, 1.0, 0.0]
    );
    let parameters = json!({
        "type": "object",
        "properties": {"type": {"type": "array", "items": {"type": "number"}}},
        "required": ["type"],
    });
    assert_eq!(
        server.generations()[0].body["tools"][0]["function"],
        json!({"name": "geo_area", "parameters": parameters})
    );
}

#[test]
#[ignore = "needs PARIBENCH_REFERENCE"]
fn every_verdict_of_bfcls_own_checker_is_reproduced() {
    let file = std::fs::File::open(reference("data/bfcl/expected-checks.jsonl.gz")).unwrap();
    let expected =
        json_lines(&std::io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap());
    let mut checked = 0;
    for category in ["simple_python", "multiple", "parallel"] {
        // Each form of answer stands for a backend.
        let (workspace, mut forms) = (
            Workspace::new(),
            std::collections::BTreeMap::<&str, Vec<&Value>>::new(),
        );
        for row in expected
            .iter()
            .filter(|row| row["id"].as_str().unwrap().starts_with(category))
        {
            forms
                .entry(row["form"].as_str().unwrap())
                .or_default()
                .push(row);
        }
        let mut files = String::new();
        for (form, rows) in &forms {
            workspace.write_rows(
                &format!("{form}.jsonl"),
                rows.iter()
                    .map(|row| json!({"id": row["id"], "tool_calls": row["calls"]})),
            );
            files += &format!(" {form}.jsonl");
        }
        let data = reference(&format!("data/bfcl/BFCL_v4_{category}.json"));
        workspace
            .run(&format!(
                "score {files} --task bfcl --data {data} --out run"
            ))
            .exits(0);
        for scored in json_lines(&workspace.run("report run --format predictions").out) {
            let row = forms[scored["backend"].as_str().unwrap()]
                .iter()
                .find(|row| row["id"] == scored["id"])
                .unwrap();
            assert_eq!(scored["score"] == 1.0, row["right"] == true, "{row}");
            checked += 1;
        }
    }
    assert_eq!(checked, 8537);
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

#[test]
fn a_call_that_the_request_forbade_is_invalid() {
    let weather = json!({"type": "function", "function": {"name": "get_weather"}});
    let forbidding = [
        ("tool_choice", json!("none")),
        ("tool_choice", weather.clone()),
        (
            "tool_choice",
            json!({"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [weather]}}),
        ),
        ("function_call", json!({"name": "get_weather"})),
        ("parallel_tool_calls", json!(false)),
        ("tool_choice", json!("required")),
    ];
    let workspace = with_rows(
        forbidding
            .map(|(name, value)| json!({"messages": asking("hi"), "tools": tools(), name: value})),
    );
    let ran = workspace
        .run_on(&generating(|_| DELETE.repeat(2)), WORK)
        .exits(0);
    assert_eq!(ran.result()["shares"], json!({"unknown_tool": 5.0 / 6.0}));
}
