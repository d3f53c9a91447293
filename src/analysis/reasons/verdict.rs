//! What a gate says of each thing that it checks.

use serde::Serialize;

use super::cause::{Cause, Unchecked};
use super::measure::Measure;

/// What a gate says of a run.
///
/// These go from the best to the worst, so that the verdict of several checks is their greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Every loss beyond its limit was ruled out.
    Pass,
    /// Something could not be judged, so this is no pass.
    Inconclusive,
    /// A loss is significant and over its limit.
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
    /// Which score it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metric: Option<String>,
    pub verdict: Verdict,
    #[serde(skip)]
    pub cause: Cause,
    /// The samples or rounds that would probably decide an inconclusive check.
    pub needed: Option<u64>,
    /// Its place among the comparisons, if its cell is the candidate of one.
    pub comparison: Option<usize>,
}

/// Something that was not checked, and for which cells or pairs .
#[derive(Clone, Debug)]
pub struct NotChecked {
    pub what: Unchecked,
    pub subjects: Vec<String>,
    pub is_everywhere: bool,
}
