//! Hands findings to the writer of each format.

use anyhow::Result;

use super::format::Format;
use super::{benchmark_action, csv, html, junit, markdown, predictions, terminal};
use crate::analysis;
use crate::analysis::Findings;
use crate::report::document::{Document, comparison_document, run_document};
use crate::store::pretty_json;

pub fn render(findings: &Findings, format: Format) -> Result<String> {
    let (run, summary) = (findings.subject.run(), &findings.subject.summary);
    match format {
        Format::Table => Ok(terminal::render(&document(findings, format)?)),
        Format::Json if findings.is_comparison => {
            pretty_json(&analysis::with_every_difference(findings)?)
        }
        Format::Json => pretty_json(summary),
        Format::Markdown => Ok(markdown::render(&document(findings, format)?)),
        Format::Html => html::render(findings, &document(findings, format)?),
        Format::Junit => junit::render(findings),
        Format::Csv if findings.is_comparison => csv::comparisons(&findings.compared),
        Format::Csv => csv::cells(summary),
        Format::CsvRequests => csv::requests(run),
        Format::Predictions => predictions::render(run),
        Format::BenchmarkBigger => benchmark_action::bigger_is_better(summary),
        Format::BenchmarkSmaller => benchmark_action::smaller_is_better(summary),
    }
}

fn document(findings: &Findings, format: Format) -> Result<Document> {
    if findings.is_comparison {
        comparison_document::of(findings)
    } else {
        Ok(run_document::of(findings, format == Format::Markdown))
    }
}
