//! A request in no engine's terms, and the fields that it becomes.

use serde_json::{Map, Value};

use crate::model::{Api, Prompt};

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
    /// The server does what it does by default.
    Shared,
    /// Only requests with this salt share entries.
    Within(String),
    /// The request shares no entry, and the salt is its alone.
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

#[derive(Clone)]
pub struct Request<'a> {
    pub prompt: &'a Prompt,
    pub max_tokens: u64,
    pub stop: &'a [String],
    /// In a chat the server is not given the stop strings, since it would also stop inside
    /// reasoning.
    pub stop_after_reasoning: bool,
    pub keep_tokens: &'a [String],
    pub forced: bool,
    pub sampling: Sampling,
    /// This is sent only when sampling.
    pub seed: u32,
    pub cache: CacheUse,
    /// How many candidates to list at each token.
    pub logprobs: Option<u32>,
}

impl Request<'_> {
    pub fn api(&self) -> Api {
        if matches!(self.prompt, Prompt::Messages(_)) {
            Api::Chat
        } else {
            Api::Completions
        }
    }
}

pub fn object(value: Value) -> Fields {
    match value {
        Value::Object(fields) => fields,
        _ => Fields::new(),
    }
}

/// Adds the entries of the object `more` to `fields`.
pub fn add(fields: &mut Fields, more: Value) {
    fields.extend(object(more));
}

/// Lays the user's fields over ours. Objects merge, and `null` removes a field.
pub fn with_extra(mut fields: Fields, extra: &Fields) -> Fields {
    for (name, theirs) in extra {
        let merged = match (fields.shift_remove(name), theirs) {
            (_, Value::Null) => continue,
            (Some(Value::Object(ours)), Value::Object(theirs)) => with_extra(ours, theirs).into(),
            _ => theirs.clone(),
        };
        fields.insert(name.clone(), merged);
    }
    fields
}
