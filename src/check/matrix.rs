//! Each rule's verdict on each backend, as `check.json` holds it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{BackendInfo, Spent};

pub const FILE: &str = "check.json";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RuleVerdict {
    Pass,
    Fail,
    Skipped,
    /// It failed, and is listed as known.
    Allowed,
    /// The rule could not be tried.
    #[default]
    #[serde(other)]
    Inconclusive,
}

impl fmt::Display for RuleVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleResult {
    pub id: String,
    pub backend: String,
    pub verdict: RuleVerdict,
    pub message: String,
    /// For a failure, the commands that show it.
    pub reproduce: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestedBackend {
    #[serde(flatten)]
    pub info: BackendInfo,
    pub spent: Spent,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Matrix {
    pub format: u32,
    pub verdict: RuleVerdict,
    pub version: String,
    pub created: String,
    pub command: Option<String>,
    pub backends: Vec<TestedBackend>,
    #[serde(rename = "checks")]
    pub results: Vec<RuleResult>,
    pub warnings: Vec<String>,
}

impl Matrix {
    pub fn with(&self, verdict: RuleVerdict) -> impl Iterator<Item = &RuleResult> {
        self.results
            .iter()
            .filter(move |result| result.verdict == verdict)
    }

    /// A backend that was lost on the way, or on which a rule could not be tried, is no pass.
    pub(super) fn judged(self) -> Matrix {
        let was_checked = |backend: &TestedBackend| {
            let mut own = self
                .results
                .iter()
                .filter(|own| own.backend == backend.info.name);
            backend.info.gave_up.is_none()
                && own.any(|result| result.verdict != RuleVerdict::Skipped)
        };
        let verdict = if self.with(RuleVerdict::Fail).next().is_some() {
            RuleVerdict::Fail
        } else if self.backends.iter().all(was_checked)
            && self.with(RuleVerdict::Inconclusive).next().is_none()
        {
            RuleVerdict::Pass
        } else {
            RuleVerdict::Inconclusive
        };
        Matrix { verdict, ..self }
    }
}
