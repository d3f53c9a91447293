use anyhow::{Result, ensure};

use super::output::{self, Output};
use super::{Exit, console};
use crate::config::{self, Settings, Suite};
use crate::model::{self, Limits};
use crate::report::{self, Format, Measured, Report};
use crate::run::Outcome;
use crate::{analysis, run};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paribench run --backend a=http://localhost:8000 --backend b=http://localhost:30000 --task instructcoder --data bundled
  paribench run long-context --backend new=http://localhost:8000 --baseline baselines/main --gate")]
pub struct Run {
    /// A suite file, a built-in suite, or a Neural Magic config; flags override it
    pub suite: Option<String>,
    /// Print the first prompts, the token totals and the request count, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pub settings: Settings,
    #[command(flatten)]
    output: Output,
}

pub fn settings(suite: Option<&str>, flags: Settings) -> Result<Settings> {
    suite.map_or_else(|| Ok(flags.clone()), |name| config::read(name, &flags))
}

impl Run {
    pub fn execute(self) -> Result<Exit> {
        self.output.check()?;
        let (settings, baseline) = run::with_baseline(settings(self.suite.as_deref(), self.settings)?)?;
        let suite = Suite::resolve(settings)?;
        if self.dry_run {
            ensure!(
                matches!(self.output.format, Format::Table | Format::Json),
                "--dry-run prints --format table or json"
            );
            let folder = tempfile::tempdir()?;
            let plan = run::dry_run(&suite, folder.path(), &console::progress())?;
            return console::print(&report::dry_run(&plan, self.output.format)?).map(|()| Exit::Done);
        }
        if !suite.settings.gate && suite.work.iter().any(|work| work.options.limits != Limits::default()) {
            console::say("The limits are stored with the run, but only --gate or `paribench gate` checks them.");
        }
        let outcome = run::run(&suite, baseline.as_ref(), Some(console::command_line()), &console::progress())?;
        conclude(&outcome, baseline.as_ref(), suite.settings.gate, self.output)
    }
}

/// Prints the run and, if one was asked for, its comparison or gate.
pub fn conclude(outcome: &Outcome, baseline: Option<&model::Run>, gate: bool, output: Output) -> Result<Exit> {
    if (baseline.is_none() && !gate) || crate::runtime::interrupted() {
        return output.print_outcome(outcome);
    }
    let judge = if gate { analysis::gate } else { analysis::compare };
    let compared = judge(baseline.unwrap_or(&outcome.run), baseline.map(|_| &outcome.run), None, Limits::default())?;
    let exit = output::exit_of(&compared);
    if output.format == Format::Table {
        Output { github_summary: false, ..output }.print(&Report::of_run_alone(output::measured(outcome)))?;
        console::print("\n")?;
    }
    let summary = baseline.map(analysis::summarize);
    let baseline = baseline.zip(summary.as_ref()).map(|(run, summary)| Measured { run, summary });
    output.print(&Report::of_comparison(baseline, output::measured(outcome), compared))?;
    Ok(match output::sign_off(outcome) {
        Exit::Incomplete if exit != Exit::GateFailed => Exit::Incomplete,
        _ => exit,
    })
}
