use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::exit::{Exit, ExitFlags};
use super::output::Output;
use crate::analysis::{Across, Analysis, Findings};
use crate::config::LimitFlags;
use crate::config::parse::non_negative;
use crate::model::Limits;
use crate::report::Focus;
use crate::store::Run;
use crate::{analysis, drivers};

#[derive(clap::Args)]
struct Runs {
    /// A run; or, before another, its baseline
    run: PathBuf,
    /// The run to hold against that baseline
    run2: Option<PathBuf>,
    /// What to pair within one run [default: backends, or else loads and cache modes; a gate pairs rounds only when told]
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
    pub exit: ExitFlags,
}

impl Compare {
    pub fn execute(self) -> Result<Exit> {
        let limits = Limits {
            drift: self.drift,
            tolerance: self.tolerance,
            ..Limits::default()
        };
        let (baseline, run) = self.runs.open(|run| !analysis::compares_anything(run))?;
        let findings = Findings::of_comparison(baseline, run, self.runs.across, limits)?;
        ensure!(
            !findings.compared.comparisons.is_empty(),
            "{} has nothing to compare in that way; give a second run, or run two backends, loads \
             or rounds",
            self.runs.run.display()
        );
        self.output.print(&findings, Focus::Comparisons)?;
        Ok(Exit::of(&findings.compared))
    }
}

impl GateArgs {
    pub fn execute(self) -> Result<Exit> {
        let (baseline, run) = self.runs.open(|_| true)?;
        let is_lost = baseline.is_none() && run.manifest().baseline.is_some();
        ensure!(
            !is_lost || self.runs.across.is_some(),
            "the baseline of {} is gone; give it before the run, or pass --across backend to gate \
             the run by itself",
            run.run().name()
        );
        if self
            .runs
            .across
            .is_none_or(|across| across == Across::Backend)
        {
            analysis::check_two_sides(baseline.as_ref().map(Analysis::run), run.run())?;
        }
        let findings = Findings::of_gate(baseline, run, self.runs.across, self.limits.into())?;
        self.output.print(&findings, Focus::Comparisons)?;
        Ok(self.exit.report_only.exit(Exit::Done, &findings.compared))
    }
}

impl Runs {
    /// The baseline, and the run. A lone run is given its own baseline if it `wants_own`.
    fn open(&self, wants_own: fn(&Run) -> bool) -> Result<(Option<Analysis>, Analysis)> {
        let run = Run::open(self.run2.as_ref().unwrap_or(&self.run))?;
        let baseline = match (&self.run2, self.across) {
            (Some(_), _) => drivers::baseline_for(&run, Some(&self.run))?,
            (None, None) if wants_own(&run) => drivers::baseline_for(&run, None)?,
            (None, _) => None,
        };
        Ok((baseline, Analysis::of(run)?))
    }
}
