use std::path::PathBuf;

use anyhow::{Result, bail};

use super::console;
use super::exit::Exit;
use crate::analysis::{Across, Analysis, Findings, SampleIndex};
use crate::model::{Cell, Limits};
use crate::store::Run;
use crate::task::same_name;
use crate::{drivers, lenient, report};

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
    /// Show this run's answer first, and where the others part from it [default: the run's
    /// own baseline]
    #[arg(long, value_name = "RUN", help_heading = "Where to look")]
    baseline: Option<PathBuf>,
    /// What to pair within one run
    #[arg(long, help_heading = "Where to look")]
    across: Option<Across>,
    /// Print a long prompt whole
    #[arg(long)]
    full: bool,
    /// Print each backend's request as a curl command, and one for the token with the largest KL
    #[arg(long)]
    curl: bool,
}

impl Show {
    pub fn execute(self) -> Result<Exit> {
        let run = Run::open(&self.run)?;
        let baseline = match (&self.baseline, self.across) {
            (None, Some(_)) => None,
            (named, _) => drivers::baseline_for(&run, named.as_deref())?,
        };
        let findings =
            Findings::of_comparison(baseline, Analysis::of(run)?, self.across, Limits::default())?;
        let index = SampleIndex::new(&findings);
        let mut views = Vec::new();
        for sample in index.with_id(&self.sample, |cell| self.is_wanted(cell)) {
            views.push(index.read(&sample)?);
        }
        if views.is_empty() {
            let run = findings.subject.run();
            let some = run
                .samples
                .iter()
                .flat_map(|samples| samples.iter().take(3));
            let ids: Vec<&str> = some.take(12).map(|entry| &*entry.id).collect();
            bail!(
                "{} has no answer to a sample `{}` there; its ids are such as {}",
                run.name(),
                self.sample,
                ids.join(", ")
            );
        }
        if self.curl {
            console::print(&report::curl_commands(&views)?)?;
        } else {
            console::print(&report::show(&views, self.full))?;
        }
        Ok(Exit::Done)
    }

    fn is_wanted(&self, cell: &Cell) -> bool {
        self.task
            .as_ref()
            .is_none_or(|task| same_name(task, &cell.task))
            && self.length.is_none_or(|length| cell.length == Some(length))
    }
}
