//! The OpenAI routes, as vLLM, SGLang, trtllm-serve, llama.cpp and plain servers each take and answer them.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::reply::{Text, Update, finish_from};
use super::request::{CacheUse, Fields, Request, Sampling, TOP_LOGPROBS, add_if, object};
use super::{Backend, failure, logprobs, sglang};
use crate::record::{Api, Drafts, Engine, Failure};

pub fn route(api: Api) -> &'static str {
    match api {
        Api::Completions => "completions",
        Api::Chat => "chat/completions",
    }
}

/// Every setting is spelled out, since a model's own defaults would otherwise apply on some engines and not others.
pub fn sampling_fields(engine: Engine, sampling: &Sampling) -> Fields {
    let mut fields = object(json!({
        "temperature": sampling.temperature, "top_p": sampling.top_p, "presence_penalty": 0.0, "frequency_penalty": 0.0,
    }));
    let greedy_top_k = u8::from(sampling.is_greedy());
    fields.extend(object(match engine {
        Engine::Vllm => json!({"top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}),
        Engine::Trtllm => json!({"top_k": greedy_top_k, "min_p": 0.0, "repetition_penalty": 1.0}),
        Engine::Sglang => json!({"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}),
        Engine::Llamacpp => json!({
            "top_k": greedy_top_k, "min_p": 0.0, "typical_p": 1.0, "repeat_penalty": 1.0,
            "dry_multiplier": 0.0, "xtc_probability": 0.0, "mirostat": 0,
        }),
        _ => json!({}),
    }));
    fields
}

pub fn fields(backend: &Backend, request: &Request) -> Fields {
    let (engine, chat) = (backend.engine, request.api() == Api::Chat);
    let like_vllm = matches!(engine, Engine::Vllm | Engine::Sglang | Engine::Trtllm);
    let llamacpp = engine == Engine::Llamacpp;
    let keep = !request.keep_tokens.is_empty();
    let takes_salt = like_vllm && (chat || engine != Engine::Trtllm);
    let limit_field = if chat { &backend.limit_field } else { "max_tokens" };

    let mut fields = object(json!({"model": backend.model(), limit_field: request.max_tokens, "stream": true}));
    fields.extend(sampling_fields(engine, &request.sampling));
    let mut add = |wanted, more| add_if(wanted, &mut fields, more);
    add(!like_vllm, json!({"stream_options": {"include_usage": true}}));
    add(like_vllm, json!({"stream_options": {"include_usage": true, "continuous_usage_stats": true}}));
    add(!request.sampling.is_greedy(), json!({"seed": request.seed}));
    add(!request.stop.is_empty(), json!({"stop": request.stop}));
    add(request.forced && engine != Engine::Openai, json!({"ignore_eos": true}));
    add(like_vllm, json!({"skip_special_tokens": !keep}));
    add(keep && matches!(engine, Engine::Vllm | Engine::Trtllm), json!({"spaces_between_special_tokens": false}));
    add(keep && llamacpp, json!({"preserved_tokens": request.keep_tokens}));
    add(takes_salt && request.cache.salt().is_some(), json!({"cache_salt": request.cache.salt()}));
    add(llamacpp, json!({"cache_prompt": !matches!(request.cache, CacheUse::Never(_))}));
    add(
        engine == Engine::Sglang && backend.info.settings.contains_key("speculation"),
        json!({"return_spec_tokens_details": true}),
    );
    add(request.logprobs && chat, json!({"logprobs": true, "top_logprobs": TOP_LOGPROBS}));
    // OpenAI itself allows five on this route.
    add(request.logprobs && !chat, json!({"logprobs": if engine == Engine::Openai { 5 } else { TOP_LOGPROBS }}));
    fields
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Usage>,
    object: Option<Text<'a>>,
    error: Option<&'a RawValue>,
    timings: Option<LlamaTimings>,
    metrics: Option<&'a RawValue>,
    sglext: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    index: Option<u32>,
    #[serde(borrow)]
    text: Option<Text<'a>>,
    #[serde(alias = "message")]
    delta: Option<Delta<'a>>,
    finish_reason: Option<Text<'a>>,
    logprobs: Option<&'a RawValue>,
    speculative_decoding: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    role: Option<Text<'a>>,
    content: Option<Text<'a>>,
    reasoning: Option<Text<'a>>,
    reasoning_content: Option<Text<'a>>,
    tool_calls: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Usage {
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
    let event: Event = serde_json::from_str(data).map_err(|error| failure::malformed(error, data))?;
    if event.error.is_some() || event.object.is_some_and(|object| object.0 == "error") {
        return Err(failure::from_event(data));
    }
    let mut update = Update::default();
    if let Some(usage) = event.usage {
        // Ollama fills its chunks' usage with zeros, which are no counts.
        let told = usage.prompt_tokens != Some(0) || usage.completion_tokens != Some(0);
        update.prompt_tokens = usage.prompt_tokens.filter(|tokens| *tokens > 0);
        update.output_tokens = usage.completion_tokens.filter(|_| told);
        update.cached_tokens = usage.prompt_tokens_details.and_then(|details| details.cached_tokens);
    }
    if let Some(timings) = event.timings {
        update.cached_tokens = update.cached_tokens.or(timings.cache_n);
        let counts = timings.draft_n.zip(timings.draft_n_accepted);
        update.drafts = counts.map(|(proposed, accepted)| Drafts { proposed, accepted, ..Drafts::default() });
    }
    if let Some(extension) = event.metrics.or(event.sglext).and_then(as_value) {
        update.drafts = sglang::drafts(&extension["spec_tokens_details"])
            .or_else(|| drafts(&extension["speculative_decoding"], "num_draft_tokens", "num_accepted_draft_tokens"));
    }
    for choice in event.choices.into_iter().flatten() {
        read_choice(choice, &mut update)?;
    }
    Ok(update)
}

fn read_choice<'a>(choice: Choice<'a>, update: &mut Update<'a>) -> Result<(), Failure> {
    let delta = choice.delta.unwrap_or_default();
    let text = choice.text.or(delta.content).map(|text| text.0);
    let reasoning = [delta.reasoning, delta.reasoning_content].into_iter().flatten().find(|text| !text.0.is_empty());
    let finish = choice.finish_reason.map(|reason| finish_from(&reason.0)).transpose()?.flatten();
    let has_output = text.as_ref().is_some_and(|text| !text.is_empty())
        || reasoning.is_some()
        || delta.tool_calls.is_some_and(|calls| !calls.is_empty());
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
        update.finish = finish;
        update.logprobs =
            choice.logprobs.and_then(as_value).map_or_else(Vec::new, |shape| logprobs::from_openai(&shape));
    }
    Ok(())
}

fn as_value(raw: &RawValue) -> Option<serde_json::Value> {
    serde_json::from_str(raw.get()).ok()
}

fn drafts(counts: &serde_json::Value, proposed: &str, accepted: &str) -> Option<Drafts> {
    Some(Drafts {
        steps: counts["num_spec_steps"].as_u64(),
        proposed: counts[proposed].as_u64()?,
        accepted: counts[accepted].as_u64()?,
        accepted_by_position: sglang::by_position(&counts["acceptance_histogram"]),
    })
}
