//! What each engine is sent. The TensorRT-LLM and Triton servers here are built from descriptions,
//! and refuse any field that those do not list.

use serde_json::{Value, json};

use crate::server::{Reply, Request, Server, describe};
use crate::tokens::write_tokenizer;
use crate::workspace::{Workspace, repository};

const ALL_KINDS: &str = "--task echo.toml --task zeta --data zeta=bundled --task random \
                         --input-len 8 --output-len 2 --samples 2 --tokenizer tokenizer";

fn workspace() -> Workspace {
    let workspace = Workspace::new();
    workspace.write_echo_task(2);
    write_tokenizer(&workspace);
    workspace
}

fn refusal(body: &Value, known: &str) -> Option<Reply> {
    let odd = body.as_object()?.iter().find(|(name, value)| {
        value.is_null() || !known.split_whitespace().any(|field| field == *name)
    })?;
    Some(Reply::text(
        400,
        json!({"error": format!("extra inputs are not permitted: {}", odd.0)}),
    ))
}

fn last_number(request: &Request) -> String {
    request
        .prompt()
        .rsplit(' ')
        .find(|word| word.parse::<u32>().is_ok())
        .unwrap_or("none")
        .into()
}

pub fn trtllm(request: &Request) -> Reply {
    if !request.generates() {
        return describe("tensorrt_llm", request);
    }
    let both = "model stream stream_options temperature top_p top_k min_p repetition_penalty \
                presence_penalty frequency_penalty seed n max_tokens min_tokens ignore_eos stop \
                stop_token_ids include_stop_str_in_output skip_special_tokens \
                spaces_between_special_tokens add_special_tokens logprobs";
    let own = if request.path.contains("chat") {
        "messages top_logprobs max_completion_tokens chat_template_kwargs cache_salt"
    } else {
        "prompt detokenize"
    };
    let refused = refusal(&request.body, &format!("{both} {own}")).or_else(|| {
        refusal(
            &request.body["stream_options"],
            "include_usage continuous_usage_stats",
        )
    });
    refused.unwrap_or_else(|| {
        let reply = request.answer(&last_number(request));
        Reply {
            body: reply.body.replace("}\n\n", "} \n\n") + "data: [DONE]\n\n",
            ..reply
        }
    })
}

#[test]
fn trtllm_takes_every_kind_of_request() {
    let server = Server::start(trtllm);
    for flags in [
        "--api chat --logprobs",
        "--api completions --logprobs --token-ids",
        "--temperature 0.7",
    ] {
        let ran = workspace()
            .run_on(&server, &format!("{ALL_KINDS} {flags}"))
            .exits(0);
        assert_eq!(ran.json()["backends"][0]["engine"], "trtllm");
    }
    assert!(
        server
            .generations()
            .iter()
            .all(|request| trtllm(request).status == 200)
    );
    workspace()
        .run_on(
            &server,
            "--task echo.toml --extra-body '{\"cache_prompt\": true}'",
        )
        .exits(3)
        .says(&["not permitted: cache_prompt"]);
}

fn triton(model: &'static str, inputs: &'static str, reply: fn(&Request) -> Vec<Value>) -> Server {
    Server::start(
        move |request| match request.path.strip_prefix(&format!("/v2/models/{model}/")) {
            Some("config") => Reply::json(
                json!({"input": Vec::from_iter(inputs.split_whitespace().map(|name| json!({"name": name})))}),
            ),
            Some("generate_stream") => {
                refusal(&request.body, inputs).unwrap_or_else(|| Reply::stream(reply(request)))
            }
            _ if request.path == "/v2" => {
                Reply::json(json!({"name": "triton", "version": "2.73.0"}))
            }
            _ => Reply::text(404, json!({"error": "not found"})),
        },
    )
}

pub fn classic_triton() -> Server {
    triton(
        "ensemble",
        "text_input max_tokens stream temperature top_k top_p repetition_penalty seed min_tokens \
         stop_words end_id exclude_input_in_output",
        |request| {
            assert_eq!(
                (
                    &request.body["stream"],
                    &request.body["exclude_input_in_output"]
                ),
                (&json!(true), &json!(true))
            );
            vec![
                json!({"text_output": " "}),
                json!({"text_output": last_number(request)}),
            ]
        },
    )
}

pub fn llm_api_triton() -> Server {
    let inputs = "text_input streaming return_finish_reason sampling_param_max_tokens \
                  sampling_param_temperature sampling_param_top_k sampling_param_top_p \
                  sampling_param_seed sampling_param_stop sampling_param_exclude_input_from_output";
    triton("tensorrt_llm", inputs, |request| {
        let so_far = last_number(request);
        vec![
            json!({"text_output": so_far, "finish_reason": "None"}),
            json!({"text_output": so_far + " ", "finish_reason": "stop"}),
        ]
    })
}

#[test]
fn both_triton_layouts_take_every_kind_of_request() {
    let (classic, llm_api) = (classic_triton(), llm_api_triton());
    for (server, flags) in [&classic, &llm_api]
        .into_iter()
        .flat_map(|server| ["--api chat", "--temperature 0.7"].map(|flags| (server, flags)))
    {
        let ran = workspace()
            .run_on(server, &format!("{ALL_KINDS} {flags}"))
            .exits(0)
            .warns("tokens_estimated");
        assert_eq!(
            (
                &ran.json()["backends"][0]["engine"],
                &ran.result()["score"]["mean"]
            ),
            (&json!("triton"), &json!(1.0))
        );
    }
    assert!(
        classic
            .generations()
            .iter()
            .any(|request| request.prompt().starts_with("user : 0")),
        "the chat template is applied by us"
    );
}

/// Answers each route with what the real engine said on it.
pub fn replaying(engine: &'static str) -> Server {
    Server::start(move |request| {
        let folder = repository(&format!("tests/captures/{engine}"));
        let index: Value =
            serde_json::from_slice(&std::fs::read(format!("{folder}/index.json")).unwrap())
                .unwrap();
        let mut of_route = index
            .as_object()
            .unwrap()
            .iter()
            .filter(|(_, about)| about["path"] == request.path);
        let name = of_route.find(|(name, _)| {
            !request.generates()
                || ["completion_stream", "native_generate_stream"].contains(&name.as_str())
        });
        name.map_or(Reply::error(404, "no such route"), |(name, _)| {
            Reply::text(
                200,
                std::fs::read_to_string(format!("{folder}/{name}.response"))
                    .unwrap()
                    .split_once("\r\n\r\n")
                    .unwrap()
                    .1,
            )
        })
    })
}

#[test]
fn recorded_engines_are_recognised_and_sent_neutral_greedy_settings() {
    for (recording, keys, engine, neutral) in [
        (
            "vllm-0.32.0",
            "",
            "vllm",
            json!({"temperature": 0.0, "repetition_penalty": 1.0, "top_p": 1.0}),
        ),
        (
            "sglang-1.0.1",
            "",
            "sglang",
            json!({"temperature": 0.0, "repetition_penalty": 1.0, "top_k": -1}),
        ),
        (
            "sglang-1.0.1",
            ",engine=sglang-native",
            "sglang-native",
            json!({"temperature": 0.0, "repetition_penalty": 1.0}),
        ),
        (
            "llama.cpp-b9222",
            "",
            "llamacpp",
            json!({"temperature": 0.0, "repeat_penalty": 1.0, "top_k": 1, "min_p": 0.0}),
        ),
        (
            "ollama-0.24.0",
            "",
            "openai",
            json!({"temperature": 0.0, "frequency_penalty": 0.0}),
        ),
    ] {
        let server = replaying(recording);
        let ran = workspace()
            .run(&format!(
                "run --backend a={}{keys} --task echo.toml --format json",
                server.url
            ))
            .exits(0);
        let info = &ran.json()["backends"][0];
        assert!(
            info["engine"] == engine && info["version"].is_string(),
            "{info}"
        );
        for fields in [&server.generations()[0].body, &info["sampling"]] {
            let fields = fields.get("sampling_params").unwrap_or(fields);
            for (name, value) in neutral.as_object().unwrap() {
                assert_eq!(&fields[name], value, "{name} on {engine}");
            }
        }
        workspace()
            .run(&format!("probe {}{keys}", server.url))
            .exits(0)
            .says(&[&format!("engine {engine}")]);
    }
}

/// This takes the HTTP library's way, as TLS does.
#[test]
fn a_proxy_carries_requests_to_other_hosts() {
    let proxy =
        Server::start(
            |request| match request.path.strip_prefix("http://model.invalid").unwrap() {
                "/v1/completions" if request.number == 0 => Reply {
                    headers: "retry-after: 0\r\n".into(),
                    ..Reply::error(429, "busy")
                },
                "/v1/completions" => request.answer(&request.prompt()),
                path => describe(
                    "vllm",
                    &Request {
                        path: path.into(),
                        ..request.clone()
                    },
                ),
            },
        );
    let workspace = workspace()
        .with("HTTP_PROXY", &proxy.url)
        .with("http_proxy", &proxy.url);
    let result = workspace
        .run(
            "run --backend a=http://model.invalid --task echo.toml --retries 1 --warmup 0 \
             --format json",
        )
        .exits(0)
        .result();
    assert!(
        result["score"]["mean"] == 1.0 && result["retried"] == 1 && result["ttft_ms"].is_object()
    );
}

#[test]
fn a_base_path_headers_and_extra_fields_are_honoured() {
    let server = Server::start(|request| match request.path.strip_prefix("/team/a") {
        Some("/v1/completions") => request.answer(&request.prompt()),
        Some(path) => describe(
            "other",
            &Request {
                path: path.into(),
                ..request.clone()
            },
        ),
        None => Reply::error(404, "no such team"),
    });
    let workspace = workspace()
        .with("KEY", "key-1234")
        .with("TEAM", "team-1234");
    let backend = "api-key-env = 'KEY'\nheaders-env = { x-team = 'TEAM' }\nextra-body = { \
                   priority = 3 }\nremove-fields = ['top_p']";
    workspace.write(
        "suite.toml",
        format!(
            "task = 'echo.toml'\n[[backend]]\nname = 'a'\nurl = '{}/team/a/v1/'\n{backend}",
            server.url
        ),
    );
    assert_eq!(
        workspace
            .run("run suite.toml --format json")
            .exits(0)
            .result()["score"]["mean"],
        1.0
    );
    let request = &server.generations()[0];
    assert_eq!(
        (
            &*request.headers["authorization"],
            &*request.headers["x-team"]
        ),
        ("Bearer key-1234", "team-1234")
    );
    assert_eq!(
        (&request.body["priority"], request.body.get("top_p")),
        (&json!(3), None)
    );
}
