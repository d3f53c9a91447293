//! Triton's generate extension, over either of TensorRT-LLM's model layouts.

use serde_json::{Value, json};

use super::failure;
use super::reply::{Update, finish_from};
use super::request::{Fields, Request, Sampling, add_if, object};
use crate::record::Failure;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// `ensemble` and `tensorrt_llm_bls`. Tells no finish reason.
    Classic,
    LlmApi,
}

impl Layout {
    /// From a model's configuration; `None` for a model that does not take text.
    pub fn of(config: &Value) -> Option<Layout> {
        let has = |name: &str| config["input"].as_array().into_iter().flatten().any(|input| input["name"] == name);
        match (has("text_input"), has("sampling_param_max_tokens"), has("max_tokens")) {
            (true, true, _) => Some(Layout::LlmApi),
            (true, _, true) => Some(Layout::Classic),
            _ => None,
        }
    }
}

pub fn route(model: &str) -> String {
    format!("v2/models/{model}/generate_stream")
}

pub fn sampling_fields(layout: Layout, sampling: &Sampling) -> Fields {
    // Top-k 1 is greedy in every version, whereas some refuse a temperature of 0.
    let (temperature, top_k) = if sampling.is_greedy() { (1.0, 1) } else { (sampling.temperature, 0) };
    object(match layout {
        Layout::Classic => {
            json!({"temperature": temperature, "top_k": top_k, "top_p": sampling.top_p, "repetition_penalty": 1.0})
        }
        Layout::LlmApi => json!({
            "sampling_param_temperature": temperature, "sampling_param_top_k": top_k, "sampling_param_top_p": sampling.top_p,
        }),
    })
}

pub fn fields(layout: Layout, request: &Request) -> Fields {
    let mut fields = sampling_fields(layout, &request.sampling);
    let classic = layout == Layout::Classic;
    let (seed, stop) = if classic { ("seed", "stop_words") } else { ("sampling_param_seed", "sampling_param_stop") };
    let mut add = |wanted, more| add_if(wanted, &mut fields, more);
    add(classic, json!({"max_tokens": request.max_tokens, "stream": true, "exclude_input_in_output": true}));
    add(
        !classic,
        json!({
            "sampling_param_max_tokens": request.max_tokens, "streaming": true,
            "sampling_param_exclude_input_from_output": true, "return_finish_reason": true,
        }),
    );
    add(classic && request.forced, json!({"min_tokens": request.max_tokens}));
    add(!request.sampling.is_greedy(), json!({seed: request.seed}));
    add(!request.stop.is_empty(), json!({stop: request.stop}));
    fields
}

pub fn parse(data: &str) -> Result<Update<'static>, Failure> {
    let event: Value = serde_json::from_str(data).map_err(|error| failure::malformed(error, data))?;
    if !event["error"].is_null() {
        return Err(failure::from_event(data));
    }
    // A tensor of one element may come as a scalar or as an array.
    let text_of = |name: &str| event[name].as_str().or(event[name][0].as_str());
    let text = text_of("text_output").ok_or_else(|| failure::malformed("no `text_output`", data))?;
    let finish = text_of("finish_reason").map(finish_from).transpose()?.flatten();
    Ok(Update {
        text: text.to_owned().into(),
        has_choice: true,
        empty_token: finish.is_none(),
        finish,
        ..Update::default()
    })
}
