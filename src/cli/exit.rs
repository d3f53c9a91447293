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

/// `git bisect run` skips a commit on the first, and gives up on the second.
pub const BISECT_SKIP: u8 = 125;
const BISECT_ABORT: u8 = 255;

impl Exit {
    pub fn for_bisect(self) -> u8 {
        match self {
            Exit::Done | Exit::GateFailed => self as u8,
            Exit::Incomplete | Exit::Inconclusive => BISECT_SKIP,
            Exit::BadInput => BISECT_ABORT,
        }
    }

    pub fn of(compared: &Comparisons) -> Exit {
        match compared.verdict {
            Some(Verdict::Fail) => Exit::GateFailed,
            _ if !compared.is_complete() => Exit::Incomplete,
            Some(Verdict::Inconclusive) => Exit::Inconclusive,
            Some(Verdict::Pass) | None => Exit::Done,
        }
    }
}

#[derive(clap::Args)]
pub struct ExitFlags {
    /// Exit as `git bisect run` expects: 0 passed, 1 failed, 125 cannot be judged, 255 bad usage
    #[arg(long, conflicts_with = "report_only", help_heading = "Output")]
    pub bisect: bool,
    #[command(flatten)]
    pub report_only: ReportOnly,
}

#[derive(Clone, Copy, clap::Args)]
pub struct ReportOnly {
    /// Exit 0 on a gate that failed or is inconclusive. A broken run still fails
    #[arg(long, help_heading = "Output")]
    pub report_only: bool,
}

impl ReportOnly {
    /// `sending` is how the run itself ended.
    pub fn exit(self, sending: Exit, compared: &Comparisons) -> Exit {
        match (sending, Exit::of(compared)) {
            (Exit::Done, _) if self.report_only && compared.is_complete() => Exit::Done,
            _ if self.report_only => Exit::Incomplete,
            (_, Exit::GateFailed) => Exit::GateFailed,
            (Exit::Done, judged) => judged,
            (incomplete, _) => incomplete,
        }
    }
}
