//! Whether calls and JSON keep to their schemas.

use serde_json::json;

use crate::support::own_requests::{
    DELETE, PARIS, Parser, WORK, always, asking, gate, generating, tools, with_rows,
};
use crate::support::server::{Reply, Request, Server};
use crate::support::workspace::{Workspace, is_unknown};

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
    let checks = ran.each("checks", "");
    assert_eq!(checks[0]["metric"], "valid_json");
    assert_eq!(checks[0]["verdict"], "pass");
    assert_eq!(checks[1]["metric"], "valid_calls");
    assert_eq!(checks[1]["verdict"], "fail");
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
    assert!(is_unknown(&ran.result(), "score"));
    assert!(host.seen().is_empty());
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
