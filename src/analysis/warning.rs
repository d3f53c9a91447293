//! What a reader must know before trusting a number.

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Warning {
    pub kind: &'static str,
    pub message: String,
    /// The message without its subject, for where it stands beside the number.
    #[serde(skip)]
    pub brief: String,
    /// The places, among the results or comparisons, of the numbers that it qualifies.
    pub about: Vec<usize>,
    pub measures: Vec<Measure>,
}

impl Warning {
    pub fn general(kind: &'static str, message: String) -> Warning {
        Warning { kind, brief: message.clone(), message, about: Vec::new(), measures: Vec::new() }
    }

    pub fn on(subject: impl std::fmt::Display, about: &[usize], Finding(kind, measures, brief): Finding) -> Warning {
        Warning { kind, message: format!("{subject}: {brief}"), brief, about: about.into(), measures: measures.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Score,
    Parity,
    Requests,
    Ttft,
    Tpot,
    E2e,
    Throughput,
}

impl Measure {
    pub fn name(self) -> &'static str {
        ["score", "parity", "requests", "TTFT", "TPOT", "E2E", "throughput"][self as usize]
    }
}

/// A warning's kind, the measures that it qualifies, and what it says.
pub struct Finding(pub &'static str, pub &'static [Measure], pub String);
