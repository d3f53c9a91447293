//! `explain.json`: what `explain` made of a gate. It holds nothing private.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Explanation {
    pub format: u32,
    pub cause: RootCause,
    /// One sentence to act on.
    pub finding: String,
    /// The backend that looks wrong, where that can be told.
    pub odd_backend: Option<String>,
    /// The length of the shortest prompt that shows a fault with an onset.
    pub onset_tokens: Option<u64>,
    /// The launch flags that are needed to bring the fault out.
    pub flags: Vec<String>,
    /// Shell commands that show it.
    pub reproduce: Option<String>,
    pub experiments: Vec<Experiment>,
    /// The comparison whose samples were taken.
    pub subject: Option<String>,
    /// A line for the baseline and one for the candidate, with its version, model and launch.
    pub servers: Vec<String>,
    pub specimen: Option<Specimen>,
    pub uncached_tokens: u64,
    pub gate_uncached_tokens: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RootCause {
    #[default]
    None,
    Prompt,
    Text,
    Load,
    Cache,
    Decode,
    Onset,
    LogitScale,
    Precision,
    Positions,
    Weights,
    Attention,
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for RootCause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Experiment {
    pub name: String,
    /// There is none for an experiment that was not run, or that told nothing.
    pub shows_fault: Option<bool>,
    /// What was observed.
    pub message: String,
}

/// The smallest request that was seen to show the fault. Pairs are baseline, then candidate.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Specimen {
    /// Which prompt it is, how long, and how it was sent.
    pub description: String,
    /// The end of its text.
    pub prompt: Option<String>,
    /// The place in the reply of the token at which the two sides are furthest apart.
    pub position: usize,
    /// The likeliest tokens there, with their probabilities.
    pub distributions: Option<[Vec<(String, f64)>; 2]>,
    pub replies: Option<[String; 2]>,
}
