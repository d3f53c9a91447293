//! What can keep a measure from being compared. Warnings and checks both name these.

use crate::model::Freshness;
use crate::model::{Cache, Metric, Split};
use crate::tokens::distribution::Unusable;

/// Why some or all tokens could not be compared.
#[derive(Clone, Debug, PartialEq)]
pub enum KlGap {
    BaselineHasNoKl,
    CandidateHasNoKl,
    BetweenRounds,
    /// A backend gave no logprobs for this many samples, perhaps with a refusal.
    Silent(String, u64, Option<String>),
    /// It gave none, or only one candidate, for this many tokens.
    Untold(String, u64),
    /// The two sides were given different tokens for these samples.
    OtherTokens(Vec<String>),
    TooFewTokens(u64),
    /// What a backend lists at each token is no distribution that can be compared.
    Unusable(String, Unusable),
}

/// What is wrong with a server whatever the other side says.
#[derive(Clone, Debug, PartialEq)]
pub struct KlFault {
    pub sample: String,
    /// A server that refuses the whole request tells none.
    pub position: Option<usize>,
    /// Greedy decoding's pick, the likeliest token, and the nats between them. Without these, a
    /// logprob is not a number.
    pub wrong_pick: Option<(String, String, f64)>,
}

/// A reply that differs from the baseline's where no tie allows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Departure {
    pub sample: String,
    pub how: Departed,
    /// At least this far from a tie. It is infinite where no choice of token explains it.
    pub nats: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Departed {
    /// The candidate's reply leaves its own server's likeliest tokens, at this one.
    OwnTokens(usize),
    /// The baseline's reply leaves its own.
    BaselinesTokens(usize),
    /// The candidate's logprobs do not allow what the baseline wrote.
    OtherReply,
    /// The same tokens became another text or message.
    OtherText,
    /// The candidate goes on past its own end token.
    PastItsEnd,
}

/// The logprobs pass was sent, and explains nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum NoLogprobs {
    Ignored,
    Failed(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ScorerMismatch {
    Headlines([Metric; 2]),
    Settings,
}

/// Two servers made different ids of the same prompts.
#[derive(Clone, Debug, PartialEq)]
pub struct OtherIds {
    pub backends: [String; 2],
    pub prompts: u64,
    /// The first of them, and where each side leaves the model's tokenizer and the other side.
    pub sample: String,
    pub departures: [Option<Split>; 2],
    pub between: Option<Split>,
    /// The candidate agrees with the model's tokenizer on all of these prompts.
    pub candidate_is_right: bool,
}

/// What decides how a cell could be kept from hitting the prefix cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CacheMeans {
    pub mode: Cache,
    pub can_reset: bool,
    pub freshness: Freshness,
    pub nonces_reused: bool,
}
