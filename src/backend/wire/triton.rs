//! The replies of Triton's generate extension, over either of TensorRT-LLM's model layouts.

use serde_json::Value;

use super::update::{Update, finish_from};
use crate::backend::http::failure;
use crate::model::Failure;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    /// This is the layout of `ensemble` and `tensorrt_llm_bls`, which tell no finish reason.
    Classic,
    LlmApi,
}

pub fn parse(data: &str) -> Result<Update<'static>, Failure> {
    let event: Value =
        serde_json::from_str(data).map_err(|error| failure::malformed(error, data))?;
    if !event["error"].is_null() {
        return Err(failure::from_event(data));
    }
    // A tensor of one element may come as a scalar or as an array.
    let text_of = |name: &str| event[name].as_str().or(event[name][0].as_str());
    let text =
        text_of("text_output").ok_or_else(|| failure::malformed("no `text_output`", data))?;
    let finish = finish_from(text_of("finish_reason").unwrap_or_default())?;
    let count_of = |name: &str| event[name].as_u64().or(event[name][0].as_u64());
    Ok(Update {
        prompt_tokens: count_of("num_input_tokens"),
        text: text.to_owned().into(),
        has_choice: true,
        empty_token: finish.is_none(),
        finish,
        ..Update::default()
    })
}
