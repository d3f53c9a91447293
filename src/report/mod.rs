//! Lays out what `analysis` found. Formats for people share one model, `Document`.

mod benchmark_action;
mod comparison_document;
mod csv;
mod document;
mod dry_run;
mod headline;
mod html;
mod junit;
mod markdown;
mod numbers;
mod predictions;
mod run_document;
mod sample;
mod search;
mod terminal;

use anyhow::Result;

use self::document::Document;
pub use self::dry_run::dry_run;
pub use self::sample::show;
pub use self::search::search;
pub use self::terminal::visible;
use crate::analysis::{self, Comparisons, Summary, Warning};
use crate::model::{Limits, Run};
use crate::store::pretty_json;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    /// For pull requests
    #[value(alias = "md")]
    Markdown,
    /// One page, with charts and a sample browser
    Html,
    /// A case for each gate check
    Junit,
    /// A row for each cell, or each comparison
    Csv,
    /// A row for each request
    CsvRequests,
    /// JSON lines as InfiniteBench writes them, with each row's score
    Predictions,
    /// For github-action-benchmark's customBiggerIsBetter
    BenchmarkBigger,
    /// For github-action-benchmark's customSmallerIsBetter
    BenchmarkSmaller,
}

#[derive(Clone, Copy)]
pub struct Measured<'a> {
    pub run: &'a Run,
    pub summary: &'a Summary,
}

pub struct Report<'a> {
    baseline: Option<Measured<'a>>,
    subject: Measured<'a>,
    compared: Comparisons,
    is_comparison: bool,
}

impl<'a> Report<'a> {
    /// A run's own results, with its first backend held against the others.
    pub fn of_run(subject: Measured<'a>) -> Result<Report<'a>> {
        let compared = analysis::compare(subject.run, None, Some(analysis::Across::Backend), Limits::default())?;
        Ok(Report { baseline: None, subject, compared, is_comparison: false })
    }

    /// For when a comparison follows.
    pub fn of_run_alone(subject: Measured<'a>) -> Report<'a> {
        Report { baseline: None, subject, compared: Comparisons::default(), is_comparison: false }
    }

    pub fn of_comparison(
        baseline: Option<Measured<'a>>,
        subject: Measured<'a>,
        mut compared: Comparisons,
    ) -> Report<'a> {
        analysis::carry_warnings(&mut compared, baseline.unwrap_or(subject).summary, baseline.map(|_| subject.summary));
        Report { baseline, subject, compared, is_comparison: true }
    }

    pub fn warnings(&self) -> &[Warning] {
        if self.is_comparison { &self.compared.warnings } else { &self.subject.summary.warnings }
    }

    fn runs(&self) -> Vec<&'a Run> {
        self.baseline.iter().chain([&self.subject]).map(|measured| measured.run).collect()
    }

    fn document(&self) -> Document {
        if self.is_comparison { comparison_document::of(self) } else { run_document::of(self) }
    }

    pub fn render(&self, format: Format) -> Result<String> {
        match format {
            Format::Table => Ok(terminal::render(&self.document())),
            Format::Json if self.is_comparison => pretty_json(&self.compared),
            Format::Json => pretty_json(self.subject.summary),
            Format::Markdown => Ok(markdown::render(&self.document())),
            Format::Html => html::render(self),
            Format::Junit => junit::render(self),
            Format::Csv if self.is_comparison => csv::comparisons(&self.compared),
            Format::Csv => csv::cells(self.subject.summary),
            Format::CsvRequests => csv::requests(self.subject.run),
            Format::Predictions => predictions::render(self.subject.run),
            Format::BenchmarkBigger => benchmark_action::bigger_is_better(self.subject.summary),
            Format::BenchmarkSmaller => benchmark_action::smaller_is_better(self.subject.summary),
        }
    }
}
