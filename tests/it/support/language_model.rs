//! A scripted model that has a distribution at every token, in each engine's dialect. Its tokens
//! are the words `w0` to `w15`.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Map, Value, json};

use crate::support::server::{Reply, Request, Server, describe};

const VOCABULARY: u32 = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Vllm,
    Sglang,
    Trtllm,
    /// Under speculation, which tells candidates only for a request's first token.
    DraftingLlama,
    /// It takes no ids.
    Plain,
}

pub struct Told {
    pub pick: u32,
    /// From the likeliest down.
    pub top: Vec<(u32, f64)>,
}

/// A number from 0 to 1 that depends only on `what`.
pub fn chance(what: impl Hash) -> f64 {
    let mut hasher = DefaultHasher::new();
    what.hash(&mut hasher);
    (hasher.finish() >> 11) as f64 / (1_u64 << 53) as f64
}

/// `error` is how far each logit may be off.
pub fn next_token(context: &[u32], error: f64) -> Told {
    told(|id| 6.0 * chance((context, id)) + error * chance((id, context, "error")))
}

pub fn told(logit: impl Fn(u32) -> f64) -> Told {
    let logits = Vec::from_iter((0..VOCABULARY).map(logit));
    let total = logits.iter().map(|own| own.exp()).sum::<f64>().ln();
    let mut top = Vec::from_iter((0..).zip(logits.iter().map(|own| own - total)));
    top.sort_by(|a, b| b.1.total_cmp(&a.1));
    top.truncate(10);
    Told {
        pick: top[0].0,
        top,
    }
}

fn spelled(id: u32) -> String {
    format!(" w{id}")
}

pub fn tokenize(text: &str) -> Vec<u32> {
    let id = |word: &str| match word.strip_prefix('w').map(str::parse) {
        Some(Ok(id)) => id,
        _ => 100 + (chance(word) * 1e4) as u32,
    };
    text.split_whitespace().map(id).collect()
}

pub fn model(dialect: Dialect, error: f64) -> Server {
    model_with(dialect, move |_, context| next_token(context, error))
}

pub fn model_with(
    dialect: Dialect,
    next: impl Fn(&Request, &[u32]) -> Told + Send + Sync + 'static,
) -> Server {
    Server::start(move |request| respond(dialect, request, &next))
}

pub fn respond(
    dialect: Dialect,
    request: &Request,
    next: &dyn Fn(&Request, &[u32]) -> Told,
) -> Reply {
    let body = &request.body;
    if request.path.ends_with("/tokenize") && dialect != Dialect::Plain {
        let text = body["content"]
            .as_str()
            .map_or(request.prompt(), String::from);
        return Reply::json(json!({"tokens": tokenize(&text)}));
    }
    if request.path == "/detokenize" && dialect != Dialect::Trtllm {
        let ids: Vec<u32> = serde_json::from_value(body["tokens"].clone()).unwrap();
        return Reply::json(json!({"prompt": String::from_iter(ids.into_iter().map(spelled))}));
    }
    if !request.generates() {
        let owner = ["vllm", "sglang", "tensorrt_llm", "llamacpp", "other"][dialect as usize];
        return describe(owner, request);
    }
    let ids = body["prompt"].as_array().or(body["input_ids"].as_array());
    let mut context = match ids {
        Some(_) if dialect == Dialect::Plain => {
            return Reply::error(400, "prompt must be a string");
        }
        Some(ids) => ids.iter().map(|id| id.as_u64().unwrap() as u32).collect(),
        None => tokenize(&request.prompt()),
    };
    let prompt_tokens = context.len();
    let limits = [
        &body["max_tokens"],
        &body["n_predict"],
        &body["sampling_params"]["max_new_tokens"],
    ];
    let mut tokens = Vec::new();
    for _ in 0..limits.into_iter().find_map(Value::as_u64).unwrap() {
        tokens.push(next(request, &context));
        context.push(tokens[tokens.len() - 1].pick);
    }
    match request.path.as_str() {
        "/generate" => as_sglang(&tokens, prompt_tokens),
        "/completion" => as_llama(&tokens, prompt_tokens),
        _ => as_openai(request, &tokens, prompt_tokens),
    }
}

fn text_of(tokens: &[Told]) -> String {
    tokens.iter().map(|told| spelled(told.pick)).collect()
}

fn own_logprob(told: &Told) -> f64 {
    told.top.iter().find(|(id, _)| *id == told.pick).unwrap().1
}

fn as_sglang(tokens: &[Told], prompt_tokens: usize) -> Reply {
    let triple = |(id, logprob): &(u32, f64)| json!([logprob, id, spelled(*id)]);
    Reply::json(json!({
        "text": text_of(tokens),
        "meta_info": {
        "finish_reason": {"type": "length"},
        "prompt_tokens": prompt_tokens,
        "completion_tokens": tokens.len(),
        "output_token_logprobs": Vec::from_iter(tokens.iter().map(|told| triple(&(told.pick, own_logprob(told))))),
        "output_top_logprobs": Vec::from_iter(tokens.iter().map(|told| Vec::from_iter(told.top.iter().map(triple))))
    },
    }))
}

fn entry(id: u32, logprob: f64) -> Value {
    json!({"id": id, "token": spelled(id), "logprob": logprob})
}

fn as_llama(tokens: &[Told], prompt_tokens: usize) -> Reply {
    let mut entries = Vec::from_iter(tokens.iter().map(|told| entry(told.pick, 0.0)));
    entries[0] = entry(tokens[0].pick, own_logprob(&tokens[0]));
    entries[0]["top_logprobs"] = tokens[0]
        .top
        .iter()
        .map(|(id, logprob)| entry(*id, *logprob))
        .collect();
    Reply::json(json!({
        "content": text_of(tokens),
        "tokens": Vec::from_iter(tokens.iter().map(|told| told.pick)),
        "completion_probabilities": entries,
        "stop_type": "limit",
        "tokens_evaluated": prompt_tokens,
        "tokens_predicted": tokens.len()
    }))
}

fn as_openai(request: &Request, tokens: &[Told], prompt_tokens: usize) -> Reply {
    let body = &request.body;
    let name = |id: u32| match body["return_tokens_as_token_ids"] == true {
        true => format!("token_id:{id}"),
        false => spelled(id),
    };
    let mut events = Vec::new();
    for told in tokens {
        let mut event = request.chunk(&spelled(told.pick), None);
        let choice = &mut event["choices"][0];
        if body["logprobs"] == true {
            let unnamed = |id, logprob| json!({"token": name(id), "logprob": logprob});
            let mut chosen = unnamed(told.pick, own_logprob(told));
            chosen["top_logprobs"] = told
                .top
                .iter()
                .map(|(id, logprob)| unnamed(*id, *logprob))
                .collect();
            choice["logprobs"] = json!({"content": [chosen]});
        } else if let Some(count) = body["logprobs"].as_u64() {
            let top = Map::from_iter(
                told.top[..count as usize]
                    .iter()
                    .map(|(id, logprob)| (name(*id), json!(logprob))),
            );
            choice["logprobs"] = json!({
                "tokens": [name(told.pick)],
                "token_logprobs": [own_logprob(told)],
                "top_logprobs": [top],
            });
        }
        if body["detokenize"] == false {
            choice["text"] = "".into();
            choice["token_ids"] = json!([told.pick]);
        }
        events.push(event);
    }
    events.push(request.chunk("", Some("length")));
    events.push(json!({
        "choices": [],
        "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": tokens.len()},
    }));
    Reply::stream(events)
}
