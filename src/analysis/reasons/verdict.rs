//! What a gate says of each thing that it checks.

use serde::Serialize;

use super::warning::Measure;

/// These go from the best to the worst, so that the verdict of several checks is their greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Inconclusive,
    Fail,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub subject: String,
    pub measure: Measure,
    /// Which of a label-free task's scores it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metric: Option<String>,
    pub verdict: Verdict,
    pub message: String,
    /// The samples or rounds that would probably decide an inconclusive check.
    pub needed: Option<u64>,
    /// Its place among the comparisons, if its cell is the candidate of one.
    pub comparison: Option<usize>,
}

impl Check {
    pub fn is_about_missing_work(&self) -> bool {
        self.measure == Measure::Requests
    }
}
