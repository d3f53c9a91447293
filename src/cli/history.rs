use std::path::PathBuf;

use anyhow::Result;

use super::console;
use super::exit::Exit;
use super::output::Output;
use crate::analysis::{self, Analysis};
use crate::report::{self, Format};
use crate::store;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  paribench history nightly/ --format html > history.html")]
pub struct HistoryArgs {
    /// Runs, or folders that hold runs
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// Measure KL from this run [default: each run's own baseline, or else the first run]
    #[arg(long, value_name = "RUN")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl HistoryArgs {
    pub fn execute(self) -> Result<Exit> {
        self.output.check()?;
        let baseline = self.baseline.as_deref().map(Analysis::open).transpose()?;
        let history = analysis::history(&store::runs_under(&self.runs)?, baseline.as_ref())?;
        let text = report::history(&history, self.output.format)?;
        self.output
            .append_to_summary(|| report::history(&history, Format::Markdown))?;
        if self.output.format != Format::Table {
            for warning in report::omissions(&history) {
                console::say(&format!("warning: {warning}"));
            }
        }
        console::print(&text).map(|()| Exit::Done)
    }
}
