//! The exit codes.

use crate::analysis::{Comparisons, Verdict};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Done = 0,
    GateFailed = 1,
    BadInput = 2,
    Incomplete = 3,
    Inconclusive = 4,
}

impl Exit {
    pub fn of(compared: &Comparisons) -> Exit {
        match compared.verdict {
            Some(Verdict::Fail) => Exit::GateFailed,
            _ if !compared.is_complete() => Exit::Incomplete,
            Some(Verdict::Inconclusive) => Exit::Inconclusive,
            Some(Verdict::Pass) | None => Exit::Done,
        }
    }
}
