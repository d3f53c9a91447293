//! The lines of `kl.jsonl`: what a server would have said at each token of one text.

use serde::{Deserialize, Serialize};

use super::cell::Cell;
use super::response::Failure;
use super::stored::is_default;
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
    pub tokens: Vec<WalkedToken>,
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
    /// The same text in another batch mix, and prefilled at other points.
    Floor,
    /// A second try at a sample that stood out.
    Resend,
    #[serde(other)]
    Unknown,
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
    pub fn add(&mut self, more: Spent) {
        self.requests += more.requests;
        self.prompt_tokens += more.prompt_tokens;
        self.output_tokens += more.output_tokens;
        if let Some(cached) = more.cached_tokens {
            *self.cached_tokens.get_or_insert(0) += cached;
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WalkedToken {
    /// The token with which the text goes on.
    pub token: Token,
    /// What this server picked, if that was another token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub picked: Option<Token>,
    /// The likeliest candidates, in order. There are none where the server gave no logprobs.
    pub top: Vec<Listed>,
    #[serde(skip_serializing_if = "is_default")]
    pub not_a_number: bool,
}

impl WalkedToken {
    pub fn pick(&self) -> &Token {
        self.picked.as_ref().unwrap_or(&self.token)
    }
}

/// It is stored as `[id, text]`, since a baseline holds many.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Option<u32>, String)", into = "(Option<u32>, String)")]
pub struct Token {
    pub id: Option<u32>,
    pub text: String,
}

impl Token {
    /// Ids decide where both are known, since engines spell some tokens differently.
    pub fn is(&self, other: &Token) -> bool {
        match (self.id, other.id) {
            (Some(own), Some(theirs)) => own == theirs,
            _ => self.text == other.text,
        }
    }
}

impl From<(Option<u32>, String)> for Token {
    fn from((id, text): (Option<u32>, String)) -> Token {
        Token { id, text }
    }
}

impl From<Token> for (Option<u32>, String) {
    fn from(token: Token) -> (Option<u32>, String) {
        (token.id, token.text)
    }
}

/// A candidate, stored as `[id, text, logprob]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    from = "(Option<u32>, String, f32)",
    into = "(Option<u32>, String, f32)"
)]
pub struct Listed {
    pub token: Token,
    pub logprob: f32,
}

impl Listed {
    pub fn probability(&self) -> f64 {
        f64::from(self.logprob).exp()
    }
}

impl From<(Option<u32>, String, f32)> for Listed {
    fn from((id, text, logprob): (Option<u32>, String, f32)) -> Listed {
        Listed {
            token: Token { id, text },
            logprob,
        }
    }
}

impl From<Listed> for (Option<u32>, String, f32) {
    fn from(listed: Listed) -> (Option<u32>, String, f32) {
        (listed.token.id, listed.token.text, listed.logprob)
    }
}
