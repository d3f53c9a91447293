//! Prints a report, and turns what it says into an exit code.

use std::io::{IsTerminal, Write};

use anyhow::{Context, Result};

use super::{Exit, console};
use crate::analysis::{Comparisons, Verdict};
use crate::report::{Format, Measured, Report};
use crate::run::Outcome;
use crate::runtime;

#[derive(Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// What to print
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Also append the Markdown report to the file that GITHUB_STEP_SUMMARY names
    #[arg(long)]
    pub github_summary: bool,
}

impl Output {
    /// Before any work, so that a run does not end in a refusal.
    pub fn check(&self) -> Result<()> {
        self.summary_file().map(drop)
    }

    fn summary_file(&self) -> Result<Option<std::fs::File>> {
        let open = || {
            let path = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty());
            let path = path.context("--github-summary needs GITHUB_STEP_SUMMARY, which GitHub Actions sets; elsewhere use --format markdown")?;
            std::fs::File::options()
                .create(true)
                .append(true)
                .open(&path)
                .with_context(|| format!("cannot write {}", path.display()))
        };
        self.github_summary.then(open).transpose()
    }

    pub fn print(&self, report: &Report) -> Result<()> {
        if let Some(mut file) = self.summary_file()? {
            writeln!(file, "{}", report.render(Format::Markdown)?).context("cannot write the step summary")?;
        }
        // On a terminal the table has just said them.
        if self.format != Format::Table || !std::io::stdout().is_terminal() {
            report.warnings().iter().for_each(|warning| console::say(&format!("warning: {}", warning.message)));
        }
        console::print(&report.render(self.format)?)
    }

    pub fn print_outcome(&self, outcome: &Outcome) -> Result<Exit> {
        self.print(&Report::of_run(measured(outcome))?)?;
        Ok(sign_off(outcome))
    }
}

pub fn measured(outcome: &Outcome) -> Measured<'_> {
    Measured { run: &outcome.run, summary: &outcome.summary }
}

/// Says where the run is, and how to go on if it is not whole.
pub fn sign_off(outcome: &Outcome) -> Exit {
    let folder = console::quoted(&outcome.run.name);
    outcome.trouble.iter().for_each(|trouble| console::say(&format!("error: {trouble:#}")));
    let missing = outcome.summary.results.iter().any(|result| result.missing > 0);
    let failed = outcome.summary.results.iter().any(|result| result.requests.failed > 0);
    let advice = match (missing || runtime::interrupted(), failed) {
        _ if outcome.run.manifest.origin != crate::model::Origin::Measured => String::new(),
        (_, true) => format!(" To send what failed or is missing: paribench resume {folder} --retry-failed"),
        (true, false) => format!(" To go on: paribench resume {folder}"),
        (false, false) => String::new(),
    };
    console::say(&format!("The run is in {folder}, with report.html.{advice}"));
    if outcome.summary.is_complete() && outcome.trouble.is_none() { Exit::Done } else { Exit::Incomplete }
}

pub fn exit_of(compared: &Comparisons) -> Exit {
    match compared.verdict {
        Some(Verdict::Fail) => Exit::GateFailed,
        _ if !compared.is_complete() => Exit::Incomplete,
        Some(Verdict::Inconclusive) => Exit::Inconclusive,
        Some(Verdict::Pass) | None => Exit::Done,
    }
}
