//! Which of our own rules read an answer. The authors' rules of a benchmark are not among them.

use serde::{Deserialize, Serialize};

/// A run that names none was scored by the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Rules {
    /// The last number, the first option that is named, and the first edited block of code.
    #[default]
    #[serde(rename = "1")]
    First,
    /// What the reply gives as its result, among several candidates.
    #[serde(rename = "2")]
    Second,
}

impl Rules {
    pub const LATEST: Rules = Rules::Second;
}
