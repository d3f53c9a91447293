//! `trtllm-serve`, as a strict server built from a description of its source, with its quirks and
//! two schemas.

use serde_json::{Map, Value, json};

use crate::support::dialects::{last_number, refusal};
use crate::support::server::{Reply, Request, Server, describe};

#[derive(Clone, Copy, PartialEq)]
pub enum Schema {
    /// Mid-2025: no cache salt, no logprobs on completions, and no cached tokens.
    Older,
    Newer,
}

const MAX_NUM_TOKENS: usize = 2000;

impl Schema {
    fn fields(self, is_chat: bool) -> String {
        let both = "model stream stream_options temperature top_p top_k min_p repetition_penalty \
                    presence_penalty frequency_penalty seed n max_tokens min_tokens ignore_eos \
                    stop stop_token_ids include_stop_str_in_output skip_special_tokens \
                    spaces_between_special_tokens add_special_tokens logprobs";
        let own = match (is_chat, self) {
            (false, _) => "prompt detokenize",
            (true, Schema::Older) => {
                "messages top_logprobs max_completion_tokens chat_template_kwargs"
            }
            (true, Schema::Newer) => {
                "messages top_logprobs max_completion_tokens chat_template_kwargs cache_salt tools \
                 tool_choice response_format reasoning_effort"
            }
        };
        format!("{both} {own}")
    }

    fn description(self) -> Value {
        let mut description = json!({});
        for (route, name) in [
            ("/v1/completions", "Text"),
            ("/v1/chat/completions", "Chat"),
        ] {
            let fields = Map::from_iter(
                self.fields(name == "Chat")
                    .split_whitespace()
                    .map(|field| (field.to_owned(), json!({}))),
            );
            description["components"]["schemas"][name]["properties"] = fields.into();
            description["paths"][route]["post"]["requestBody"]["content"]["application/json"]["schema"]
                ["$ref"] = format!("#/components/schemas/{name}").into();
        }
        description
    }
}

/// Its handlers' failures are flat and have status 400, even internal ones.
fn failure(message: &str) -> Reply {
    Reply::text(
        400,
        json!({"object": "error", "message": message, "code": 400}),
    )
}

/// `text` is what the model writes if nothing stops it. Its tokens are four characters each.
pub fn respond(schema: Schema, request: &Request, text: &str) -> Reply {
    let (body, is_chat) = (&request.body, request.path.contains("chat"));
    match request.path.as_str() {
        "/openapi.json" => return Reply::json(schema.description()),
        "/v1/models" => {
            return Reply::json(json!({"data": [{"id": "m", "owned_by": "tensorrt_llm"}]}));
        }
        _ if !request.generates() => return describe("tensorrt_llm", request),
        _ => {}
    }
    if let Some(refused) = refusal(body, &schema.fields(is_chat)).or_else(|| {
        refusal(
            &body["stream_options"],
            "include_usage continuous_usage_stats",
        )
    }) {
        return refused;
    }
    if request.prompt_tokens() > MAX_NUM_TOKENS {
        return failure(
            "The sum of prompt length (2001), query length (0) should not exceed max_num_tokens \
             (2000)",
        );
    }
    if body["tool_choice"].is_object() {
        return failure(
            "tool_choice with a named function requires the server to be started with a guided \
             decoding backend",
        );
    }
    if schema == Schema::Older && !is_chat && body["logprobs"].is_number() {
        return failure("logprobs is not supported");
    }
    let stops: Vec<String> = serde_json::from_value(body["stop"].clone()).unwrap_or_default();
    let (mut events, mut so_far, mut finish) =
        (Vec::new(), String::new(), request.chunk("", Some("stop")));
    for token in Vec::from_iter(text.chars())
        .chunks(4)
        .map(String::from_iter)
    {
        if events.len() == request.max_tokens() {
            finish = request.chunk("", Some("length"));
            break;
        }
        let sent = so_far.len();
        so_far += &token;
        let Some((at, stop)) = stops
            .iter()
            .find_map(|stop| Some((so_far.find(stop)?, stop)))
        else {
            events.push(request.chunk(&token, None));
            continue;
        };
        if !body["logprobs"].is_null() {
            return failure("assert len(logprobs) == len(token_ids)");
        }
        // Each step's text has gone out at once, and a stop string is cut only when it is whole.
        let end = if body["include_stop_str_in_output"] == true {
            at + stop.len()
        } else {
            at
        };
        events.push(request.chunk(&so_far[sent..end.max(sent)], None));
        finish["choices"][0]["stop_reason"] = json!(stop);
        break;
    }
    // The model ends on the second of its end tokens, which is then trimmed as a stop string is.
    if finish["choices"][0]["finish_reason"] == "stop"
        && !body["logprobs"].is_null()
        && body["include_stop_str_in_output"] != true
    {
        return failure("assert len(logprobs) == len(token_ids)");
    }
    let mut usage =
        json!({"prompt_tokens": request.prompt_tokens(), "completion_tokens": events.len()});
    if schema == Schema::Newer {
        usage["prompt_tokens_details"] = json!({"cached_tokens": 0});
    }
    events.extend([finish, json!({"choices": [], "usage": usage})]);
    let reply = Reply::stream(events);
    Reply {
        body: reply.body.replace("}\n\n", "} \n\n") + "data: [DONE]\n\n",
        ..reply
    }
}

pub fn trtllm(schema: Schema) -> Server {
    Server::start(move |request| respond(schema, request, &last_number(request)))
}
