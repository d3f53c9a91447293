//! The unstreamed replies of llama.cpp's native route, `/completion`.

use serde::Deserialize;
use serde_json::Value;

use super::logprobs;
use super::update::Update;
use crate::backend::http::failure;
use crate::model::{Failure, Finish};

#[derive(Deserialize)]
struct Completion {
    content: String,
    #[serde(default)]
    tokens: Vec<u32>,
    #[serde(default)]
    completion_probabilities: Value,
    stop_type: Option<String>,
    tokens_evaluated: Option<u64>,
    tokens_predicted: Option<u64>,
    #[serde(default)]
    timings: Value,
}

pub fn parse(data: &str) -> Result<Update<'static>, Failure> {
    let reply: Completion =
        serde_json::from_str(data).map_err(|error| failure::malformed(error, data))?;
    let finish = match reply.stop_type.as_deref() {
        Some("limit") => Finish::Length,
        _ => Finish::Stop,
    };
    Ok(Update {
        text: reply.content.into(),
        has_choice: true,
        finish: Some(finish),
        prompt_tokens: reply.tokens_evaluated,
        output_tokens: reply.tokens_predicted,
        cached_tokens: reply.timings["cache_n"].as_u64(),
        logprobs: logprobs::from_llamacpp(&reply.tokens, &reply.completion_probabilities),
        ..Update::default()
    })
}
