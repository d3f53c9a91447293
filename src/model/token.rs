//! A token, and what a server tells of its place in a reply.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<u32>,
    pub logprob: f64,
}

impl Token {
    /// Ids decide where both are known, since engines spell some tokens differently.
    pub fn is(&self, other: &Token) -> bool {
        match (self.id, other.id) {
            (Some(own), Some(theirs)) => own == theirs,
            _ => self.text == other.text,
        }
    }

    /// Servers write -9999 or less for a token that a grammar rules out, which is no measurement.
    pub fn is_possible(&self) -> bool {
        self.logprob > -9000.0
    }

    pub fn probability(&self) -> f64 {
        self.logprob.min(0.0).exp()
    }
}

/// A generated token, and the likeliest candidates for its place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TokenLogprobs {
    /// Its logprob is NaN if the server's was not a number, or if it gave none for this token.
    pub chosen: Token,
    pub top: Vec<Token>,
    /// The server told which token it was, and nothing of its probability.
    #[serde(skip)]
    pub untold: bool,
    /// In a walk, the token with which the text goes on, if the server chose another.
    #[serde(skip)]
    pub overruled_by: Option<Token>,
}

impl TokenLogprobs {
    pub fn next_in_text(&self) -> &Token {
        self.overruled_by.as_ref().unwrap_or(&self.chosen)
    }

    pub fn is_not_a_number(&self) -> bool {
        self.chosen.logprob.is_nan() && !self.untold
    }
}
