//! The lines of `prompt_ids.jsonl`: how a server says that it tokenizes a prompt.

use serde::{Deserialize, Serialize};

use crate::seed::Fingerprint;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tokenized {
    pub backend: String,
    pub workload: usize,
    /// The sample's place in its workload.
    pub index: u32,
    pub ids_hash: Option<Fingerprint>,
    /// Whether the model's own tokenizer was at hand, to hold these ids against.
    #[serde(default)]
    pub checked: bool,
    /// Where they leave those of the model's tokenizer, which is the first side.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub departure: Option<Split>,
    /// For a few samples, the backend that was asked first, and where these ids leave its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_first: Option<(String, Split)>,
}

/// The first difference between two tokenizations of one prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    pub position: usize,
    /// Each side's next few ids from there.
    pub ids: [Vec<u32>; 2],
    /// The text of each of those, if it is known.
    #[serde(default)]
    pub pieces: [Vec<String>; 2],
}
