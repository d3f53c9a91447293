use std::path::PathBuf;

use anyhow::Result;

use super::backends_again::BackendsAgain;
use super::console;
use super::exit::{Exit, ReportOnly};
use super::output::Output;
use crate::config::Flags;
use crate::drivers;
use crate::run::Failed;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  paribench resume reports/nightly --retry-failed")]
pub struct Resume {
    /// The run folder, or one shard of it
    run: PathBuf,
    /// Also send the requests that failed
    #[arg(long)]
    retry_failed: bool,
    /// Let scorers run code: the model's inside bubblewrap, or a command that the run names
    #[arg(long)]
    allow_code: bool,
    #[command(flatten)]
    servers: BackendsAgain,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    report_only: ReportOnly,
}

impl Resume {
    pub fn execute(self) -> Result<Exit> {
        self.output.check()?;
        let flags = Flags {
            allow_code: self.allow_code,
            ..self.servers.flags()
        };
        let failed = if self.retry_failed {
            Failed::Retry
        } else {
            Failed::Keep
        };
        let outcome = drivers::resume(
            &self.run,
            failed,
            self.servers.suite.as_deref(),
            &flags,
            &console::progress(),
        )?;
        self.output.print_judged(&outcome, self.report_only)
    }
}
