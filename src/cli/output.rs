//! Prints a report, and turns what it says into an exit code.

use std::io::{IsTerminal, Write};

use anyhow::{Context, Result};

use super::console;
use super::exit::{Exit, ReportOnly};
use crate::analysis::Findings;
use crate::drivers::Outcome;
use crate::model::Origin;
use crate::report::{Focus, Format, Report};
use crate::{report, runtime};

#[derive(Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// What to print
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Also append the Markdown report to the file that GITHUB_STEP_SUMMARY names
    #[arg(long)]
    pub github_summary: bool,
    /// Let Markdown and JUnit quote the replies to your own requests
    #[arg(long)]
    pub with_text: bool,
}

impl Output {
    /// Before any work, so that a run does not end in a refusal.
    pub fn check(&self) -> Result<()> {
        self.summary_file().map(drop)
    }

    fn summary_file(&self) -> Result<Option<std::fs::File>> {
        if !self.github_summary {
            return Ok(None);
        }
        let path = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty());
        let path = path.context(
            "--github-summary needs GITHUB_STEP_SUMMARY, which GitHub Actions sets; elsewhere use \
             --format markdown",
        )?;
        let file = std::fs::File::options()
            .create(true)
            .append(true)
            .open(&path);
        Ok(Some(file.with_context(|| {
            format!("cannot write {}", path.display())
        })?))
    }

    pub fn add_to_summary(&self, worded: &Report) -> Result<()> {
        self.append_to_summary(|| report::render(worded, Format::Markdown))
    }

    pub fn append_to_summary(&self, markdown: impl FnOnce() -> Result<String>) -> Result<()> {
        if let Some(mut file) = self.summary_file()? {
            writeln!(file, "{}", markdown()?).context("cannot write the step summary")?;
        }
        Ok(())
    }

    pub fn print(&self, findings: &Findings, focus: Focus) -> Result<()> {
        let mut worded = Report::new(findings, focus);
        worded.with_text = self.with_text;
        self.add_to_summary(&worded)?;
        // On a terminal the table says them itself.
        if self.format != Format::Table || !std::io::stdout().is_terminal() {
            // What is made for CI ends in its log, which is as public as a comment.
            let warnings = if self.format.is_published() {
                worded.published().warnings()
            } else {
                worded.warnings()
            };
            for warning in warnings {
                console::say(&format!("warning: {}", warning.message));
            }
        }
        console::print(&report::render(&worded, self.format)?)
    }

    pub fn print_outcome(&self, outcome: &Outcome) -> Result<Exit> {
        self.print(&outcome.findings, Focus::Results)?;
        Ok(sign_off(outcome))
    }

    /// The same for a run that has just been sent, whose verdict is the exit code.
    pub fn print_judged(&self, outcome: &Outcome, report_only: ReportOnly) -> Result<Exit> {
        let findings = &outcome.findings;
        self.print(findings, Focus::Comparisons)?;
        Ok(report_only.exit(sign_off(outcome), &findings.compared))
    }
}

/// Says where the run is, and how to go on if it is not whole.
pub fn sign_off(outcome: &Outcome) -> Exit {
    let (run, analysis) = (outcome.findings.subject.run(), &outcome.findings.subject);
    let folder = report::quoted_path(&run.folder);
    if let Some(trouble) = &outcome.trouble {
        console::say(&format!("error: {trouble:#}"));
    }
    let missing = analysis.results.iter().any(|result| result.missing > 0);
    let failed = analysis
        .results
        .iter()
        .any(|result| result.requests.failed + result.untimed_lost > 0);
    let advice = match (missing || runtime::interrupted(), failed) {
        _ if run.manifest.origin != Origin::Measured => String::new(),
        (_, true) => {
            format!(" To send what failed or is missing: paribench resume {folder} --retry-failed")
        }
        (true, false) => format!(" To go on: paribench resume {folder}"),
        (false, false) => String::new(),
    };
    let page = if outcome.has_page {
        ", with report.html"
    } else {
        ""
    };
    console::say(&format!("The run is in {folder}{page}.{advice}"));
    if analysis.is_complete() && outcome.trouble.is_none() {
        Exit::Done
    } else {
        Exit::Incomplete
    }
}

/// The formats of commands that print no report.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum PlainFormat {
    #[default]
    Table,
    Json,
}
