//! What one check has found, before the correction for testing many things at once.

use crate::analysis::reasons::Verdict;

pub enum Evidence {
    Skipped(String),
    Settled(Verdict, String),
    Tested(Test),
}

pub struct Test {
    pub message: String,
    pub p: f64,
    pub over_limit: bool,
    pub rules_out_limit: bool,
    /// Given a significance level, how many of `unit` would probably decide it.
    pub needed: Box<dyn Fn(f64) -> Option<u64>>,
    pub unit: &'static str,
}

pub fn undecided(message: impl Into<String>) -> Evidence {
    Evidence::Settled(Verdict::Inconclusive, message.into())
}
