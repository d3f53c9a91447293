use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{Exit, console};
use crate::analysis::{self, Across};
use crate::config::same_name;
use crate::model::{Cell, Limits};
use crate::{lenient, report, store};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  paribench show reports/engines 7 --task passkey")]
pub struct Show {
    /// The run folder
    run: PathBuf,
    /// The sample's id, as reports give it
    sample: String,
    /// Only in this task
    #[arg(long, help_heading = "Where to look")]
    task: Option<String>,
    /// Only at this length
    #[arg(long, value_parser = lenient::size, help_heading = "Where to look")]
    length: Option<u64>,
    /// Show this run's answer first, and where the others part from it
    #[arg(long, value_name = "RUN", help_heading = "Where to look")]
    baseline: Option<PathBuf>,
    /// What to pair within one run
    #[arg(long, help_heading = "Where to look")]
    across: Option<Across>,
    /// Print a long prompt whole
    #[arg(long)]
    full: bool,
}

impl Show {
    pub fn execute(self) -> Result<Exit> {
        let (run, baseline) = (store::open(&self.run)?, self.baseline.as_deref().map(store::open).transpose()?);
        let runs = Vec::from_iter(baseline.iter().chain([&run]));
        let compared = analysis::compare(runs[0], runs.get(1).copied(), self.across, Limits::default())?;
        let is_wanted = |cell: &Cell| {
            self.task.as_ref().is_none_or(|task| same_name(task, &cell.task))
                && self.length.is_none_or(|length| cell.length == Some(length))
        };
        let views = analysis::sample_views(&runs, &compared, |cell, entry| entry.id == self.sample && is_wanted(cell));
        let some_ids = || {
            Vec::from_iter(
                run.samples.iter().flat_map(|samples| samples.iter().take(3)).take(12).map(|entry| entry.id.as_str()),
            )
            .join(", ")
        };
        ensure!(
            !views.is_empty(),
            "{} has no answer to a sample `{}` there; its ids are such as {}",
            run.name,
            self.sample,
            some_ids()
        );
        console::print(&report::show(&views, &runs, self.full)).map(|()| Exit::Done)
    }
}
