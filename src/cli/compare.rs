use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::exit::{Bisect, Exit};
use super::output::Output;
use crate::analysis::{self, Across, Analysis, Comparisons, Findings};
use crate::config::LimitFlags;
use crate::config::parse::non_negative;
use crate::model::Limits;

#[derive(clap::Args)]
struct Runs {
    /// A run, whose first backend is held against its others; or the baseline
    run: PathBuf,
    /// The run to hold against that baseline
    run2: Option<PathBuf>,
    /// What to pair within one run [default: the first of these that it has several of]
    #[arg(long)]
    across: Option<Across>,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  paribench compare reports/engines\n  paribench compare \
                  reports/engines --across load"
)]
pub struct Compare {
    #[command(flatten)]
    runs: Runs,
    /// How far speed may drift between runs that did not take turns
    #[arg(long, value_name = "PERCENT", value_parser = non_negative)]
    drift: Option<f64>,
    /// The largest logprob shift that still counts as a tie [default: 0.5]
    #[arg(long, value_name = "NATS", value_parser = non_negative)]
    tolerance: Option<f64>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  paribench gate baselines/main reports/nightly --max-score-drop 3 \
                  --format markdown"
)]
pub struct GateArgs {
    #[command(flatten)]
    runs: Runs,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub exit: Bisect,
}

impl Compare {
    pub fn execute(self) -> Result<Exit> {
        let limits = Limits {
            drift: self.drift,
            tolerance: self.tolerance,
            ..Limits::default()
        };
        self.runs.judge(self.output, |first, second, across| {
            let compared = analysis::compare(first, second, across, limits)?;
            ensure!(
                !compared.comparisons.is_empty(),
                "{} has nothing to compare in that way; give a second run, or run two backends, \
                 loads or rounds",
                first.run().name()
            );
            Ok(compared)
        })
    }
}

impl GateArgs {
    pub fn execute(self) -> Result<Exit> {
        self.runs.judge(self.output, |first, second, across| {
            analysis::gate(first, second, across, self.limits.into())
        })
    }
}

impl Runs {
    fn judge(
        self,
        output: Output,
        judge: impl Fn(&Analysis, Option<&Analysis>, Option<Across>) -> Result<Comparisons>,
    ) -> Result<Exit> {
        let first = Analysis::open(&self.run)?;
        let second = self.run2.as_deref().map(Analysis::open).transpose()?;
        let compared = judge(&first, second.as_ref(), self.across)?;
        let exit = Exit::of(&compared);
        output.print(&Findings::of_comparison(&first, second.as_ref(), compared))?;
        Ok(exit)
    }
}
