use std::path::PathBuf;

use anyhow::Result;

use super::exit::Exit;
use super::output::Output;
use crate::drivers;
use crate::report::Focus;
use crate::store::Run;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  paribench report reports/nightly --format markdown")]
pub struct ReportArgs {
    /// The run folder
    run: PathBuf,
    #[command(flatten)]
    output: Output,
}

impl ReportArgs {
    pub fn execute(self) -> Result<Exit> {
        if let Some(matrix) = super::check::stored(&self.run)? {
            super::check::print(&matrix, self.output)?;
            return Ok(Exit::Done);
        }
        let findings = drivers::findings_of(Run::open(&self.run)?)?;
        self.output.print(&findings, Focus::Results)?;
        Ok(if findings.subject.is_complete() {
            Exit::Done
        } else {
            Exit::Incomplete
        })
    }
}
