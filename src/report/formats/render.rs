//! Hands a report to the writer of each format.

use anyhow::Result;

use super::format::Format;
use super::json::as_json;
use super::{benchmark_action, csv, html, junit, markdown, predictions, terminal};
use crate::report::document::Medium;
use crate::report::document::document;
use crate::report::wording::{Focus, Report};
use crate::store::pretty_json;

pub fn render(report: &Report, format: Format) -> Result<String> {
    let published = format.is_published().then(|| report.published());
    let report = published.as_ref().unwrap_or(report);
    let findings = report.findings;
    match format {
        Format::Table => Ok(terminal::render(&document(report, Medium::Terminal)?)),
        Format::Json => pretty_json(&as_json(report)?),
        Format::Markdown => Ok(markdown::render(&document(report, Medium::Comment)?)),
        Format::Html => html::render(findings, &document(report, Medium::Page)?),
        Format::Junit => junit::render(report),
        Format::Csv if report.focus == Focus::Comparisons => csv::comparisons(report),
        Format::Csv => csv::cells(report),
        Format::CsvRequests => csv::requests(findings),
        Format::Predictions => predictions::render(findings),
        Format::BenchmarkBigger => benchmark_action::bigger_is_better(report),
        Format::BenchmarkSmaller => benchmark_action::smaller_is_better(report),
    }
}
