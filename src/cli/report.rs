use std::path::PathBuf;

use anyhow::Result;

use super::Exit;
use super::output::Output;
use crate::report::Measured;
use crate::{analysis, report, store};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  paribench report reports/nightly --format markdown")]
pub struct Report {
    /// The run folder
    run: PathBuf,
    #[command(flatten)]
    output: Output,
}

impl Report {
    pub fn execute(self) -> Result<Exit> {
        let run = store::open(&self.run)?;
        let summary = analysis::summarize(&run);
        self.output.print(&report::Report::of_run(Measured { run: &run, summary: &summary })?)?;
        Ok(if summary.is_complete() { Exit::Done } else { Exit::Incomplete })
    }
}
