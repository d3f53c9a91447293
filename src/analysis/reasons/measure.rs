//! What a number measures.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Score,
    Parity,
    Kl,
    /// Only a history follows this apart from KL.
    Bias,
    Requests,
    Ttft,
    Tpot,
    E2e,
    Throughput,
}

impl Measure {
    pub const SPEEDS: &[Measure] = &[
        Measure::Throughput,
        Measure::Ttft,
        Measure::Tpot,
        Measure::E2e,
    ];
}
