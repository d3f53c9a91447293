//! A request in no engine's dialect, and what the dialects share in writing one.

use anyhow::{Result, bail};
use bytes::Bytes;
use serde::Serialize;
use serde_json::{Map, Value};

use super::Dialect;
use crate::record::{Api, Message, Prompt};

/// How many candidates the logprobs pass asks for at each token. vLLM allows 20.
pub const TOP_LOGPROBS: u32 = 10;

pub type Fields = Map<String, Value>;

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub temperature: f64,
    pub top_p: f64,
}

impl Sampling {
    pub fn is_greedy(&self) -> bool {
        self.temperature == 0.0
    }
}

#[derive(Clone, Debug)]
pub enum CacheUse {
    /// Whatever the server does by default.
    Shared,
    /// Shared only among requests with this salt.
    Within(String),
    /// Not at all; the salt is this request's alone.
    Never(String),
}

impl CacheUse {
    pub fn salt(&self) -> Option<&str> {
        match self {
            CacheUse::Shared => None,
            CacheUse::Within(salt) | CacheUse::Never(salt) => Some(salt),
        }
    }
}

pub struct Request<'a> {
    pub prompt: &'a Prompt,
    pub max_tokens: u64,
    pub stop: &'a [String],
    pub keep_tokens: &'a [String],
    pub forced: bool,
    pub sampling: Sampling,
    /// Sent only when sampling.
    pub seed: u32,
    pub cache: CacheUse,
    pub logprobs: bool,
}

impl Request<'_> {
    pub fn api(&self) -> Api {
        if matches!(self.prompt, Prompt::Messages(_)) { Api::Chat } else { Api::Completions }
    }
}

pub fn object(value: Value) -> Fields {
    match value {
        Value::Object(fields) => fields,
        _ => Fields::new(),
    }
}

/// Adds the entries of `more` to `fields` when `wanted`.
pub fn add_if(wanted: bool, fields: &mut Fields, more: Value) {
    if wanted {
        fields.extend(object(more));
    }
}

/// The user's fields over ours. Objects merge, and `null` removes a field.
pub fn with_extra(mut fields: Fields, extra: &Fields) -> Fields {
    for (name, value) in extra {
        match (fields.shift_remove(name), value) {
            (_, Value::Null) => None,
            (Some(Value::Object(ours)), Value::Object(theirs)) => {
                fields.insert(name.clone(), with_extra(ours, theirs).into())
            }
            _ => fields.insert(name.clone(), value.clone()),
        };
    }
    fields
}

/// The prompt is written straight from where it is, since it can be megabytes.
pub fn body(fields: Fields, dialect: Dialect, prompt: &Prompt) -> Result<Bytes> {
    #[derive(Serialize)]
    #[serde(rename_all = "snake_case")]
    enum Input<'a> {
        Prompt(&'a str),
        #[serde(rename = "prompt")]
        PromptIds(&'a [u32]),
        Messages(&'a [Message]),
        Text(&'a str),
        #[serde(rename = "input_ids")]
        Ids(&'a [u32]),
        #[serde(rename = "text_input")]
        Tensor(&'a str),
    }
    #[derive(Serialize)]
    struct Body<'a> {
        #[serde(flatten)]
        fields: Fields,
        #[serde(flatten)]
        input: Input<'a>,
    }
    let input = match (dialect, prompt) {
        (Dialect::OpenAi, Prompt::Text(text)) => Input::Prompt(text),
        (Dialect::OpenAi, Prompt::Ids(ids)) => Input::PromptIds(ids),
        (Dialect::OpenAi, Prompt::Messages(messages)) => Input::Messages(messages),
        (Dialect::SglangNative { .. }, Prompt::Text(text)) => Input::Text(text),
        (Dialect::SglangNative { .. }, Prompt::Ids(ids)) => Input::Ids(ids),
        (Dialect::Triton { .. }, Prompt::Text(text)) => Input::Tensor(text),
        _ => bail!(
            "this route takes neither chat messages nor, on Triton, token ids; set the backend's `engine` in the suite"
        ),
    };
    Ok(serde_json::to_vec(&Body { fields, input })?.into())
}
