//! SGLang's native route, `/generate`: its fields and its replies.

use serde_json::{Value, json};

use super::logprobs;
use super::update::{Text, Update, finish_from};
use crate::backend::http::failure;
use crate::backend::request::{Fields, Request, add, object};
use crate::json::items;
use crate::model::{Drafts, Failure, FailureKind};

pub fn fields(request: &Request) -> Fields {
    let mut params = object(json!({
        "max_new_tokens": request.max_tokens,
        "skip_special_tokens": request.keep_tokens.is_empty(),
    }));
    if !request.keep_tokens.is_empty() {
        add(&mut params, json!({"spaces_between_special_tokens": false}));
    }
    if !request.sampling.is_greedy() {
        add(&mut params, json!({"sampling_seed": request.seed}));
    }
    if !request.stop.is_empty() {
        add(&mut params, json!({"stop": request.stop}));
    }
    if request.forced {
        add(&mut params, json!({"ignore_eos": true}));
    }
    let mut fields = object(json!({"sampling_params": params, "stream": true}));
    if let Some(salt) = request.cache.salt() {
        add(&mut fields, json!({"cache_salt": salt}));
    }
    if let Some(count) = request.logprobs {
        add(
            &mut fields,
            json!({
                "return_logprob": true,
                "top_logprobs_num": count,
                "return_text_in_logprobs": true,
            }),
        );
    }
    fields
}

pub fn parse(data: &str) -> Result<Update<'_>, Failure> {
    #[derive(serde::Deserialize)]
    struct NativeEvent<'a> {
        #[serde(borrow)]
        text: Option<Text<'a>>,
        #[serde(default)]
        meta_info: Value,
    }
    let event: NativeEvent =
        serde_json::from_str(data).map_err(|error| failure::malformed(error, data))?;
    let meta = event.meta_info;
    if meta.is_null() {
        return Err(if data.contains("\"error\"") {
            failure::from_event(data)
        } else {
            failure::malformed("no `meta_info`", data)
        });
    }
    let reason = &meta["finish_reason"];
    let kind = reason["type"].as_str().or(reason.as_str());
    let finish = finish_from(kind.unwrap_or_default()).map_err(|mut aborted| {
        if let Some(message) = reason["message"].as_str() {
            aborted = failure::quoting(FailureKind::Aborted, message);
        }
        let code = reason["status_code"].as_u64();
        aborted.status = code.and_then(|code| u16::try_from(code).ok());
        aborted
    })?;
    Ok(Update {
        text: event.text.map(|text| text.0).unwrap_or_default(),
        has_choice: true,
        finish,
        prompt_tokens: meta["prompt_tokens"].as_u64(),
        output_tokens: meta["completion_tokens"].as_u64(),
        cached_tokens: meta["cached_tokens"].as_u64(),
        preemptions: meta["num_retractions"].as_u64(),
        drafts: drafts(&meta),
        logprobs: logprobs::from_triples(
            &meta["output_token_logprobs"],
            &meta["output_top_logprobs"],
        ),
        ..Update::default()
    })
}

pub fn drafts(counts: &Value) -> Option<Drafts> {
    Some(Drafts {
        steps: counts["spec_verify_ct"].as_u64(),
        proposed: counts["spec_num_proposed_drafts"].as_u64()?,
        accepted: counts["spec_num_correct_drafts"].as_u64()?,
        accepted_by_position: by_position(&counts["spec_correct_drafts_histogram"]),
    })
}

/// Entry `k` of a histogram counts the steps that accepted exactly `k` tokens; position `p` was
/// accepted in all steps that accepted more than `p`.
pub fn by_position(histogram: &Value) -> Vec<u64> {
    const MAX_POSITIONS: usize = 256;
    let counts = items(histogram).iter().filter_map(Value::as_u64);
    let steps = Vec::from_iter(counts.take(MAX_POSITIONS));
    let sum = |steps: &[u64]| steps.iter().copied().fold(0, u64::saturating_add);
    Vec::from_iter((1..steps.len()).map(|accepted| sum(&steps[accepted..])))
}
