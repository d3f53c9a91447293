//! What a check is given, and what it finds before the correction for testing many things at once.

use super::pairing::Across;
use crate::analysis::reasons::{Cause, Qualifier, Unchecked, Verdict};
use crate::model::Limits;

/// The terms on which two cells are compared.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    pub across: Across,
    pub limits: Limits,
    /// Under `--stop-early`, how far the candidate's cell got.
    pub sequence: Option<Sequence>,
    /// How many tests share the chance of a false failure under `--stop-early`.
    pub tests: usize,
    /// Where samples are doubled until the score is decided, how often they were.
    pub doublings: Option<u32>,
}

/// The samples that a cell would have had in the end, and those that it was sent.
#[derive(Clone, Copy, Debug)]
pub struct Sequence {
    pub planned: u64,
    pub sent: u64,
    /// It was sent whole before it was looked at.
    pub is_one_look: bool,
}

impl Terms {
    pub fn has_stopped(&self) -> bool {
        self.sequence.is_some_and(|own| own.sent < own.planned)
    }
}

pub enum Evidence {
    Skipped(Unchecked),
    Settled(Verdict, Cause),
    Tested(Test),
    /// It fails as any test does, but too few samples only leave it unchecked.
    Optional(Test, Unchecked),
}

pub struct Test {
    /// This is in its flag's unit.
    pub limit: f64,
    pub p: f64,
    pub over_limit: bool,
    pub rules_out_limit: bool,
    /// Given a significance level, how many samples or rounds would probably decide it.
    pub needed: Box<dyn Fn(f64) -> Option<u64>>,
}

pub fn undecided(cause: Cause) -> Evidence {
    Evidence::Settled(Verdict::Inconclusive, cause)
}

/// The numbers are known, but something keeps them from deciding.
pub fn doubted(limit: f64, qualifier: Qualifier) -> Evidence {
    undecided(Cause::Measured(limit, Some(qualifier)))
}
