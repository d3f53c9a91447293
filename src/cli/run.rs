use anyhow::{Result, ensure};

use super::console;
use super::exit::{Exit, ExitFlags};
use super::output::Output;
use crate::config::{Flags, ResolvedSuite};
use crate::report::Format;
use crate::{config, drivers, report, run};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paribench run --backend a=http://localhost:8000 --backend b=http://localhost:30000 \
                        --task instructcoder --data bundled
  paribench run quick-long-context --backend \
                        new=http://localhost:8000 --baseline baselines/main --gate")]
#[command(mut_args = only_common_in_short_help)]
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
    pub exit: ExitFlags,
}

/// `-h` shows these, and `--help` all.
const COMMON: [&str; 16] = [
    "suite",
    "backend",
    "launch",
    "tokenizer",
    "task",
    "data",
    "samples",
    "lengths",
    "api",
    "concurrency",
    "gate",
    "baseline",
    "max_slowdown",
    "out",
    "format",
    "dry_run",
];

fn only_common_in_short_help(arg: clap::Arg) -> clap::Arg {
    let is_common = COMMON.contains(&arg.get_id().as_str());
    arg.hide_short_help(!is_common)
}

pub fn settings(suite: Option<&str>, flags: Flags) -> Result<Flags> {
    suite.map_or_else(|| Ok(flags.clone()), |name| config::read(name, &flags))
}

impl RunArgs {
    pub fn execute(mut self) -> Result<Exit> {
        self.output.check()?;
        self.settings.gate |= self.exit.report_only.report_only;
        let (settings, baseline) = drivers::with_baseline(
            settings(self.suite.as_deref(), self.settings.typed())?,
            &console::progress(),
        )?;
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
            let folder = crate::store::scratch_folder()?;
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
        let has_two_sides = suite.backends.len() > 1 || baseline.is_some();
        if !suite.settings.gate
            && has_two_sides
            && suite.work.iter().any(|work| work.limits.ask_for_a_gate())
        {
            console::say("The limits are stored with the run; --gate or a later gate checks them.");
        }
        let outcome = drivers::run(
            &suite,
            baseline.as_ref(),
            Some(console::command_line()),
            &console::progress(),
        )?;
        self.output.print_judged(&outcome, self.exit.report_only)
    }
}
