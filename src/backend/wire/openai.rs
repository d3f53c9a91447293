//! The OpenAI routes: the fields that every server takes on them, and their replies.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::calls::{CallPiece, FunctionPiece};
use super::update::{Text, Update, finish_from};
use super::{logprobs, sglang};
use crate::backend::http::failure;
use crate::backend::request::{Authorship, with_extra};
use crate::backend::request::{Fields, Request, Sampling, add, object};
use crate::model::{Api, Drafts, Failure};
use crate::model::{LIMIT_FIELDS, SAMPLING_FIELDS};

pub fn route(api: Api) -> &'static str {
    match api {
        Api::Completions => "completions",
        Api::Chat => "chat/completions",
    }
}

/// Every setting is spelled out, since a model's own defaults would otherwise apply on some engines
/// and not others. `own` has the settings that only this engine takes.
pub fn sampling_fields(sampling: &Sampling, own: Value) -> Fields {
    let mut fields = object(json!({
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
    }));
    add(&mut fields, own);
    fields
}

/// `chat_limit_field` is the name of the output limit on the chat route.
pub fn fields(model: &str, chat_limit_field: &str, request: &Request) -> Fields {
    let limit_field = match request.api() {
        Api::Chat => chat_limit_field,
        Api::Completions => "max_tokens",
    };
    let mut fields = object(json!({
        "model": model,
        limit_field: request.max_tokens,
        "stream": true,
        "stream_options": {"include_usage": true},
    }));
    if !request.sampling.is_greedy() {
        add(&mut fields, json!({"seed": request.seed}));
    }
    if !request.stop.is_empty() {
        add(&mut fields, json!({"stop": request.stop}));
    }
    match (request.logprobs, request.api()) {
        (Some(count), Api::Chat) => add(
            &mut fields,
            json!({"logprobs": true, "top_logprobs": count}),
        ),
        (Some(count), Api::Completions) => add(&mut fields, json!({"logprobs": count})),
        (None, _) => {}
    }
    fields
}

/// Adds the extensions that vLLM brought in, and SGLang and trtllm-serve took up.
pub fn add_common_extensions(fields: &mut Fields, request: &Request) {
    let options = json!({"include_usage": true, "continuous_usage_stats": true});
    let skips = request.keep_tokens.is_empty();
    fields.insert("stream_options".into(), options);
    fields.insert("skip_special_tokens".into(), skips.into());
    if request.forced {
        add(fields, json!({"ignore_eos": true}));
    }
}

/// The changes that make a request ask for its reply in one piece.
pub fn unstreamed() -> Fields {
    object(json!({"stream": false, "stream_options": null}))
}

/// Lays the prompt's own fields over `ours`.
pub fn add_prompt_fields(request: &Request, ours: &mut Fields) {
    let theirs = &request.prompt.fields;
    let keeps_sampling = request.authorship == Authorship::TheirSampling;
    if request.authorship != Authorship::Ours {
        // The server's parsers may need special tokens, so the choice is left to it.
        if request.keep_tokens.is_empty() {
            ours.shift_remove("skip_special_tokens");
        }
        // In a stream, a parser drops the logprobs of the markup that it takes out.
        if request.logprobs.is_some() {
            *ours = with_extra(std::mem::take(ours), &unstreamed());
        }
    }
    if keeps_sampling {
        ours.retain(|name, _| !SAMPLING_FIELDS.contains(&name.as_str()) && name != "seed");
    }
    if LIMIT_FIELDS.iter().any(|name| theirs.contains_key(*name)) {
        ours.retain(|name, _| !LIMIT_FIELDS.contains(&name.as_str()));
    }
    let own_limit = LIMIT_FIELDS
        .iter()
        .find_map(|name| theirs.get(*name)?.as_u64());
    for (name, value) in theirs {
        let value = match name.as_str() {
            "stop" | "ignore_eos" | "min_tokens" if request.forced => continue,
            "logprobs" | "top_logprobs" if request.logprobs.is_some() => continue,
            name if SAMPLING_FIELDS.contains(&name) && !keeps_sampling => continue,
            // A table has a null for every field that a row lacks.
            name if value.is_null() && ours.contains_key(name) => continue,
            name if LIMIT_FIELDS.contains(&name) && own_limit != Some(request.max_tokens) => {
                request.max_tokens.into()
            }
            _ => value.clone(),
        };
        ours.insert(name.clone(), value);
    }
}

#[derive(Deserialize)]
struct OpenAiEvent<'a> {
    #[serde(borrow)]
    choices: Option<Vec<WireChoice<'a>>>,
    usage: Option<TokenCounts>,
    object: Option<Text<'a>>,
    error: Option<&'a RawValue>,
    timings: Option<Box<LlamaTimings>>,
    metrics: Option<&'a RawValue>,
    sglext: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct WireChoice<'a> {
    index: Option<u32>,
    #[serde(borrow)]
    text: Option<Text<'a>>,
    /// In a box, since a large struct is copied several times on its way out of the parser.
    #[serde(alias = "message")]
    delta: Option<Box<Delta<'a>>>,
    finish_reason: Option<Text<'a>>,
    logprobs: Option<&'a RawValue>,
    token_ids: Option<Box<[u32]>>,
    stop_reason: Option<&'a RawValue>,
    speculative_decoding: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    role: Option<Text<'a>>,
    content: Option<Text<'a>>,
    reasoning: Option<Text<'a>>,
    reasoning_content: Option<Text<'a>>,
    /// OpenAI puts the text here when the model declines.
    refusal: Option<Text<'a>>,
    tool_calls: Option<Vec<CallPiece>>,
    function_call: Option<Box<FunctionPiece>>,
}

#[derive(Deserialize)]
struct TokenCounts {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    prompt_tokens_details: Option<PromptDetails>,
}

#[derive(Deserialize)]
struct PromptDetails {
    cached_tokens: Option<u64>,
}

#[derive(Deserialize)]
struct LlamaTimings {
    cache_n: Option<u64>,
    draft_n: Option<u64>,
    draft_n_accepted: Option<u64>,
}

/// Reads a streamed event, or a whole reply.
pub fn parse(data: &str) -> Result<Update<'_>, Failure> {
    let event: OpenAiEvent =
        serde_json::from_str(data).map_err(|error| failure::malformed(error, data))?;
    if event.error.is_some() || event.object.is_some_and(|object| object.0 == "error") {
        return Err(failure::from_event(data));
    }
    let mut update = Update::default();
    if let Some(usage) = event.usage {
        // Ollama fills its chunks' usage with zeros, which are no counts.
        let told = usage.prompt_tokens != Some(0) || usage.completion_tokens != Some(0);
        update.prompt_tokens = usage.prompt_tokens.filter(|tokens| *tokens > 0);
        if told {
            update.output_tokens = usage.completion_tokens;
        }
        update.cached_tokens = usage
            .prompt_tokens_details
            .and_then(|details| details.cached_tokens);
    }
    if let Some(timings) = event.timings {
        update.cached_tokens = update.cached_tokens.or(timings.cache_n);
        let counts = timings.draft_n.zip(timings.draft_n_accepted);
        update.drafts = counts.map(|(proposed, accepted)| Drafts {
            proposed,
            accepted,
            ..Drafts::default()
        });
    }
    if let Some(extension) = event.metrics.or(event.sglext).and_then(as_value) {
        update.drafts = sglang::drafts(&extension["spec_tokens_details"]).or_else(|| {
            let counts = &extension["speculative_decoding"];
            drafts(counts, "num_draft_tokens", "num_accepted_draft_tokens")
        });
    }
    for choice in event.choices.unwrap_or_default() {
        read_choice(choice, &mut update)?;
    }
    Ok(update)
}

fn read_choice<'a>(choice: WireChoice<'a>, update: &mut Update<'a>) -> Result<(), Failure> {
    let delta = choice.delta.map(|delta| *delta).unwrap_or_default();
    let refusal = delta.refusal.filter(|text| !text.0.is_empty());
    let text = refusal.or(choice.text).or(delta.content).map(|text| text.0);
    let mut calls = delta.tool_calls.unwrap_or_default();
    if calls.is_empty()
        && let Some(function) = delta.function_call
    {
        calls.push(CallPiece::from(*function));
    }
    let reasoning = match (delta.reasoning, delta.reasoning_content) {
        (Some(text), _) | (_, Some(text)) if !text.0.is_empty() => Some(text),
        _ => None,
    };
    let finish = finish_from(choice.finish_reason.as_ref().map_or("", |reason| &reason.0))?;
    let has_output = text.as_ref().is_some_and(|text| !text.is_empty())
        || reasoning.is_some()
        || !calls.is_empty();
    update.has_output |= has_output;
    update.has_choice = true;
    update.role_only = delta.role.is_some() && !has_output && finish.is_none();
    update.empty_token = text.is_some() && !has_output && finish.is_none() && delta.role.is_none();
    if let Some(counts) = choice.speculative_decoding.and_then(as_value) {
        update.drafts = drafts(&counts, "total_draft_tokens", "total_accepted_draft_tokens");
    }
    // With several choices all are timed, and the first is the answer.
    if choice.index.unwrap_or(0) == 0 {
        update.text = text.unwrap_or_default();
        update.reasoning = reasoning.map_or(Cow::Borrowed(""), |text| text.0);
        update.calls = calls;
        update.finish = finish;
        update.stop_string = choice
            .stop_reason
            .and_then(|reason| serde_json::from_str(reason.get()).ok());
        let shape = choice.logprobs.and_then(as_value);
        update.logprobs = shape.map_or_else(Vec::new, |shape| logprobs::from_openai(&shape));
        if let Some(ids) = choice.token_ids
            && ids.len() == update.logprobs.len()
        {
            for (token, id) in update.logprobs.iter_mut().zip(ids) {
                token.chosen.id = Some(id);
            }
        }
    } else if finish.is_some() {
        update.others_finished.extend(choice.index);
    }
    Ok(())
}

/// Reads an event with any of the rare spellings that `parse`, which must be fast, does not take.
pub fn as_plain_json(data: &str) -> Option<Value> {
    // Python writes these words where other servers write null.
    let without_words = || data.replace("NaN", "null").replace("-Infinity", "null");
    let mut event = serde_json::from_str(data)
        .or_else(|_| serde_json::from_str(&without_words()))
        .ok()?;
    join_parts(&mut event);
    Some(event)
}

/// Rewrites each `content` that is a list of parts, as some gateways send it, as text and
/// reasoning.
fn join_parts(event: &mut Value) {
    let choices = event.get_mut("choices").and_then(Value::as_array_mut);
    for choice in choices.into_iter().flatten() {
        for name in ["delta", "message"] {
            let Some(message) = choice.get_mut(name) else {
                continue;
            };
            let Some(parts) = message["content"].as_array() else {
                continue;
            };
            let (mut text, mut reasoning) = (String::new(), String::new());
            for part in parts {
                match part["type"].as_str() {
                    Some("thinking" | "reasoning") => reasoning += &text_in(part),
                    _ => text += &text_in(part),
                }
            }
            message["content"] = text.into();
            if !reasoning.is_empty() {
                message["reasoning"] = reasoning.into();
            }
        }
    }
}

fn text_in(part: &Value) -> String {
    match part {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(text_in).collect(),
        Value::Object(fields) => ["text", "thinking", "reasoning"]
            .iter()
            .find_map(|name| fields.get(*name))
            .map(text_in)
            .unwrap_or_default(),
        _ => String::new(),
    }
}

fn as_value(raw: &RawValue) -> Option<Value> {
    serde_json::from_str(raw.get()).ok()
}

fn drafts(counts: &Value, proposed: &str, accepted: &str) -> Option<Drafts> {
    Some(Drafts {
        steps: counts["num_spec_steps"].as_u64(),
        proposed: counts[proposed].as_u64()?,
        accepted: counts[accepted].as_u64()?,
        accepted_by_position: sglang::by_position(&counts["acceptance_histogram"]),
    })
}
