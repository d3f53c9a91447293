//! SGLang's native route, `/generate`.

use serde_json::{Value, json};

use super::reply::{Update, finish_from};
use super::request::{Fields, Request, Sampling, TOP_LOGPROBS, add_if, object};
use super::{failure, logprobs, openai};
use crate::record::{Drafts, Engine, Failure, FailureKind};

pub fn sampling_fields(sampling: &Sampling) -> Fields {
    openai::sampling_fields(Engine::Sglang, sampling)
}

pub fn fields(request: &Request) -> Fields {
    let keep = !request.keep_tokens.is_empty();
    let mut params = sampling_fields(&request.sampling);
    params.extend(object(json!({"max_new_tokens": request.max_tokens, "skip_special_tokens": !keep})));
    add_if(keep, &mut params, json!({"spaces_between_special_tokens": false}));
    add_if(!request.sampling.is_greedy(), &mut params, json!({"sampling_seed": request.seed}));
    add_if(!request.stop.is_empty(), &mut params, json!({"stop": request.stop}));
    add_if(request.forced, &mut params, json!({"ignore_eos": true}));

    let mut fields = object(json!({"sampling_params": params, "stream": true}));
    add_if(request.cache.salt().is_some(), &mut fields, json!({"cache_salt": request.cache.salt()}));
    let logprobs = json!({"return_logprob": true, "top_logprobs_num": TOP_LOGPROBS, "return_text_in_logprobs": true});
    add_if(request.logprobs, &mut fields, logprobs);
    fields
}

pub fn parse(data: &str) -> Result<Update<'_>, Failure> {
    #[derive(serde::Deserialize)]
    struct Event<'a> {
        #[serde(borrow)]
        text: Option<super::reply::Text<'a>>,
        #[serde(default)]
        meta_info: Value,
    }
    let Event { text, meta_info: meta } =
        serde_json::from_str(data).map_err(|error| failure::malformed(error, data))?;
    if meta.is_null() {
        return Err(if data.contains("\"error\"") {
            failure::from_event(data)
        } else {
            failure::malformed("no `meta_info`", data)
        });
    }
    let reason = &meta["finish_reason"];
    let finish = reason["type"].as_str().or(reason.as_str()).map(finish_from).transpose().map_err(|aborted| {
        let status = reason["status_code"].as_u64().and_then(|code| u16::try_from(code).ok());
        let said = reason["message"].as_str().map(|message| failure::quoting(FailureKind::Aborted, message));
        Failure { status, ..said.unwrap_or(aborted) }
    })?;
    Ok(Update {
        text: text.map(|text| text.0).unwrap_or_default(),
        has_choice: true,
        finish: finish.flatten(),
        prompt_tokens: meta["prompt_tokens"].as_u64(),
        output_tokens: meta["completion_tokens"].as_u64(),
        cached_tokens: meta["cached_tokens"].as_u64(),
        preemptions: meta["num_retractions"].as_u64(),
        drafts: drafts(&meta),
        logprobs: logprobs::from_triples(&meta["output_token_logprobs"], &meta["output_top_logprobs"]),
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

/// Entry `k` of a histogram counts the steps that accepted exactly `k` tokens; position `p` was accepted in all
/// steps that accepted more than `p`.
pub fn by_position(histogram: &Value) -> Vec<u64> {
    const MAX_POSITIONS: usize = 256;
    let steps: Vec<u64> =
        histogram.as_array().into_iter().flatten().filter_map(Value::as_u64).take(MAX_POSITIONS).collect();
    (1..steps.len()).map(|accepted| steps[accepted..].iter().copied().fold(0, u64::saturating_add)).collect()
}
