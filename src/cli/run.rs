use anyhow::{Result, ensure};

use super::console;
use super::exit::{Bisect, Exit};
use super::output::Output;
use crate::config::{Flags, ResolvedSuite};
use crate::model::Limits;
use crate::report::Format;
use crate::{config, drivers, report, run};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paribench run --backend a=http://localhost:8000 --backend b=http://localhost:30000 \
                        --task instructcoder --data bundled
  paribench run quick-long-context --backend \
                        new=http://localhost:8000 --baseline baselines/main --gate")]
pub struct RunArgs {
    /// A suite file, a built-in suite, or a Neural Magic config; flags override it
    pub suite: Option<String>,
    /// Print the first prompts and what each pass will cost, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pub settings: Flags,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub exit: Bisect,
}

pub fn settings(suite: Option<&str>, flags: Flags) -> Result<Flags> {
    suite.map_or_else(|| Ok(flags.clone()), |name| config::read(name, &flags))
}

impl RunArgs {
    pub fn execute(self) -> Result<Exit> {
        self.output.check()?;
        let (settings, baseline) =
            drivers::with_baseline(settings(self.suite.as_deref(), self.settings)?)?;
        let suite = ResolvedSuite::resolve(settings)?;
        ensure!(
            !self.exit.bisect || (suite.settings.gate && !self.dry_run),
            "--bisect needs a verdict, so give --gate and no --dry-run"
        );
        if self.dry_run {
            ensure!(
                matches!(self.output.format, Format::Table | Format::Json),
                "--dry-run prints --format table or json"
            );
            let folder = tempfile::tempdir()?;
            let plan = drivers::dry_run(
                &suite,
                baseline.as_ref(),
                folder.path(),
                &console::progress(),
            )?;
            let passes = run::costs(&plan, baseline.as_ref(), &suite.settings);
            return console::print(&report::dry_run(&plan, &passes, self.output.format)?)
                .map(|()| Exit::Done);
        }
        // A single backend with no baseline is being recorded, and has nothing to be gated against
        // yet.
        let has_two_sides = suite.backends.len() > 1 || baseline.is_some() || !suite.settings.kl;
        if !suite.settings.gate
            && has_two_sides
            && suite
                .work
                .iter()
                .any(|work| work.limits != Limits::default())
        {
            console::say(
                "The limits are stored with the run, but only --gate or a later gate checks them.",
            );
        }
        let outcome = drivers::run(
            &suite,
            baseline.as_ref(),
            Some(console::command_line()),
            &console::progress(),
        )?;
        self.output.print_judged(&outcome)
    }
}
