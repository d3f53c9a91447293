//! A request in no engine's terms, and the fields that it becomes.

use serde_json::{Map, Value};

use crate::model::Route;
use crate::model::{Api, Prompt};

pub type Fields = Map<String, Value>;

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub temperature: f64,
    pub top_p: f64,
}

/// How much of a request is ours to decide.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Authorship {
    #[default]
    Ours,
    /// The prompt's own fields shape the reply, but we set how to sample.
    TheirFields,
    /// The prompt's fields also say how to sample.
    TheirSampling,
}

impl Sampling {
    pub const GREEDY: Sampling = Sampling {
        temperature: 0.0,
        top_p: 1.0,
    };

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
    /// The server is not given the stop strings, since it would also stop inside reasoning.
    pub stop_after_reasoning: bool,
    /// Where `max_tokens` has room for reasoning, what is left of it for the answer.
    pub answer_limit: Option<u64>,
    /// The prompt has opened the reasoning, so the reply has no marker until that ends.
    pub opens_reasoning: bool,
    pub keep_tokens: &'a [String],
    pub forced: bool,
    pub sampling: Sampling,
    /// This is sent only when sampling.
    pub seed: u32,
    pub cache: CacheUse,
    /// Requests with the same number go to one data-parallel rank, and so meet one cache.
    pub pin: Option<u64>,
    /// How many candidates to list at each token.
    pub logprobs: Option<u32>,
    pub authorship: Authorship,
    /// The route that was asked for, if any.
    pub route: Option<Route>,
    /// It is sent only to a server that lists it.
    pub model: Option<&'a str>,
}

impl<'a> Request<'a> {
    /// A request that leaves the cache and the reply's end to the server.
    pub fn greedy(prompt: &'a Prompt, max_tokens: u64) -> Request<'a> {
        Request {
            prompt,
            max_tokens,
            stop: &[],
            stop_after_reasoning: false,
            answer_limit: None,
            opens_reasoning: false,
            keep_tokens: &[],
            forced: false,
            sampling: Sampling::GREEDY,
            seed: 0,
            cache: CacheUse::Shared,
            pin: None,
            logprobs: None,
            authorship: Authorship::Ours,
            route: None,
            model: None,
        }
    }

    /// Few servers give logprobs on the agents' routes, so those are asked for on chat.
    pub fn route(&self) -> Route {
        self.prompt.route(if self.logprobs.is_some() {
            Some(Route::Chat)
        } else {
            self.route
        })
    }

    pub fn api(&self) -> Api {
        self.prompt.api()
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
