//! A rule's request, its answer, and the reasons for which a rule stops.

use std::ops::Deref;

use serde_json::Value;

use crate::backend::{Fields, HangUp, ReplyChoice, Transcript, add};
use crate::model::Route;
use crate::model::{Api, Prompt, with_calls};

/// A greedy, unstreamed request that shares no cache entry, until it is changed.
#[derive(Clone)]
pub struct Ask {
    pub prompt: Prompt,
    pub max_tokens: u64,
    /// How many of those are for reasoning.
    pub room: u64,
    pub streamed: bool,
    pub logprobs: bool,
    pub temperature: f64,
    pub seed: u32,
    /// Requests with the same name may hit each other's cache entries.
    pub cache: Option<String>,
    pub changes: Fields,
    pub hang_up: Option<HangUp>,
    pub route: Option<Route>,
}

impl Ask {
    pub fn new(prompt: Prompt, max_tokens: u64) -> Ask {
        Ask {
            prompt,
            max_tokens,
            room: 0,
            streamed: false,
            logprobs: false,
            temperature: 0.0,
            seed: 0,
            cache: None,
            changes: Fields::new(),
            hang_up: None,
            route: None,
        }
    }

    pub fn chat(question: &str, max_tokens: u64) -> Ask {
        Ask::new(Prompt::new(Api::Chat, question.into()), max_tokens)
    }

    pub fn streamed(&self, streamed: bool) -> Ask {
        Ask {
            streamed,
            ..self.clone()
        }
    }

    pub fn limited_to(&self, max_tokens: u64) -> Ask {
        Ask {
            max_tokens,
            room: 0,
            ..self.clone()
        }
    }

    /// With this many tokens after any reasoning.
    pub fn answering_in(&self, tokens: u64) -> Ask {
        Ask {
            max_tokens: self.room + tokens,
            ..self.clone()
        }
    }

    pub fn with_logprobs(&self) -> Ask {
        Ask {
            logprobs: true,
            ..self.clone()
        }
    }

    pub fn sampled(&self, temperature: f64, seed: u32) -> Ask {
        Ask {
            temperature,
            seed,
            ..self.clone()
        }
    }

    pub fn sharing(&self, cache: &str) -> Ask {
        Ask {
            cache: Some(cache.into()),
            ..self.clone()
        }
    }

    /// With the entries of the object `fields`.
    pub fn with(&self, fields: Value) -> Ask {
        let mut ask = self.clone();
        add(&mut ask.changes, fields);
        ask
    }

    /// How it is sent, for messages.
    pub fn mode(&self) -> &'static str {
        if self.streamed {
            "streamed"
        } else {
            "unstreamed"
        }
    }
}

/// A reply, which dereferences to its first choice.
#[derive(Clone)]
pub struct Answer {
    pub reply: Transcript,
    pub first: ReplyChoice,
    pub curl: String,
}

impl Deref for Answer {
    type Target = ReplyChoice;

    fn deref(&self) -> &ReplyChoice {
        &self.first
    }
}

impl Answer {
    /// All that was generated, as text.
    pub fn said(&self) -> String {
        with_calls(format!("{}{}", self.reasoning, self.text), &self.calls)
    }

    pub fn was_cut(&self) -> bool {
        self.finish == "length"
    }

    /// `message` says what was expected, and what came.
    pub fn fails<T>(&self, message: String) -> Result<T, Stop> {
        Err(Stop::Fail {
            message,
            reproduce: self.curl.clone(),
        })
    }

    /// For a failure that shows only if `earlier` is sent too.
    pub fn beside(&self, earlier: &Answer) -> Answer {
        let mut both = self.clone();
        both.curl = format!("{}\n{}", earlier.curl, self.curl);
        both
    }

    /// The place of the first token whose logprob is NaN.
    pub fn first_nan(&self) -> Option<usize> {
        let mut tokens = self.logprobs.iter();
        tokens.position(|token| token.chosen.logprob.is_nan())
    }
}

#[derive(Clone)]
pub enum Stop {
    /// The server or the model gives the rule nothing to judge.
    Skip(String),
    /// The server turned the request away, but not for lacking the feature.
    Untried(String),
    Fail {
        message: String,
        reproduce: String,
    },
    Interrupted,
}

pub fn skip<T>(why: impl Into<String>) -> Result<T, Stop> {
    Err(Stop::Skip(why.into()))
}

/// Turns a skip into `None`, for a rule that can do without this part.
pub fn if_possible<T>(result: Result<T, Stop>) -> Result<Option<T>, Stop> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Stop::Skip(_)) => Ok(None),
        Err(other) => Err(other),
    }
}

/// A text in quotes, short enough for a message.
pub fn quoted(text: &str) -> String {
    const MOST_CHARS: usize = 160;
    match text.char_indices().nth(MOST_CHARS) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
