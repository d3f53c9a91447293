//! The lines of `kl.jsonl`: what a server would have said at each token of one text.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::cell::Cell;
use super::response::{Failure, Usage};
use super::stored::is_default;
use super::token::{Token, TokenLogprobs};
use crate::seed::Fingerprint;

/// A later line for the same cell, kind and index replaces an earlier one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Walk {
    pub cell: Cell,
    pub kind: WalkKind,
    /// The sample's place in its workload.
    pub index: u32,
    pub sample: String,
    /// The hash of the prompt's ids, if it was sent as ids.
    pub ids_hash: Option<Fingerprint>,
    /// The server's count.
    pub prompt_tokens: Option<u64>,
    pub failure: Option<Failure>,
    /// The server refused a request, since a logprob in its reply was not a number.
    #[serde(skip_serializing_if = "is_default")]
    pub not_a_number: bool,
    /// How many tokens the server wrote beyond those that it listed.
    #[serde(skip_serializing_if = "is_default")]
    pub unlisted: u64,
    pub spent: Spent,
    /// Their candidates are in order, and there are none where the server gave no logprobs.
    #[serde(serialize_with = "write_tokens", deserialize_with = "read_tokens")]
    pub tokens: Vec<TokenLogprobs>,
}

impl Walk {
    pub fn has_text(&self) -> bool {
        self.failure.is_none() && !self.tokens.is_empty()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WalkKind {
    /// The one that comparisons use.
    #[default]
    Main,
    /// The same text after the prompt's twin, which differs only in a title.
    Twin,
    /// The same text in another batch mix, and prefilled at other points.
    Floor,
    /// A second try at a sample that stood out.
    Resend,
    /// The text of a reply that came without logprobs, and is unlike the baseline's.
    Reply,
    #[serde(other)]
    Unknown,
}

impl WalkKind {
    pub const KNOWN: [WalkKind; 5] = [
        WalkKind::Main,
        WalkKind::Twin,
        WalkKind::Floor,
        WalkKind::Resend,
        WalkKind::Reply,
    ];
}

/// What a walk cost. Cached tokens are part of the prompt tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spent {
    pub requests: u64,
    pub prompt_tokens: u64,
    pub cached_tokens: Option<u64>,
    pub output_tokens: u64,
}

impl Spent {
    /// By one request.
    pub fn of(usage: &Usage) -> Spent {
        Spent {
            requests: 1,
            prompt_tokens: usage.prompt_tokens.unwrap_or(0),
            cached_tokens: usage.cached_tokens,
            output_tokens: usage.output_tokens.unwrap_or(0),
        }
    }

    pub fn add(&mut self, more: Spent) {
        self.requests += more.requests;
        self.prompt_tokens += more.prompt_tokens;
        self.output_tokens += more.output_tokens;
        if let Some(cached) = more.cached_tokens {
            *self.cached_tokens.get_or_insert(0) += cached;
        }
    }
}

/// Tokens are stored as `[id, text]` or `[id, text, logprob]`, since a baseline holds many.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredToken {
    token: (Option<u32>, String),
    #[serde(skip_serializing_if = "Option::is_none")]
    picked: Option<(Option<u32>, String)>,
    top: Vec<(Option<u32>, String, f32)>,
    #[serde(skip_serializing_if = "is_default")]
    not_a_number: bool,
}

fn write_tokens<S: Serializer>(tokens: &[TokenLogprobs], output: S) -> Result<S::Ok, S::Error> {
    let named = |token: &Token| (token.id, token.text.clone());
    let listed = |token: &Token| (token.id, token.text.clone(), token.logprob as f32);
    output.collect_seq(tokens.iter().map(|own| StoredToken {
        token: named(own.next_in_text()),
        picked: own.overruled_by.as_ref().map(|_| named(&own.chosen)),
        top: own.top.iter().map(listed).collect(),
        not_a_number: own.is_not_a_number(),
    }))
}

fn read_tokens<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<TokenLogprobs>, D::Error> {
    let listed = |(id, text, logprob): (_, _, f32)| Token {
        text,
        id,
        logprob: logprob.into(),
    };
    let named = |(id, text)| listed((id, text, f32::NAN));
    let token = |stored: StoredToken| TokenLogprobs {
        overruled_by: stored.picked.is_some().then(|| named(stored.token.clone())),
        chosen: named(stored.picked.unwrap_or(stored.token)),
        top: stored.top.into_iter().map(listed).collect(),
        untold: !stored.not_a_number,
    };
    Ok(Vec::deserialize(input)?.into_iter().map(token).collect())
}
