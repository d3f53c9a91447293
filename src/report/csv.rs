//! CSV. A column is named by its path in the JSON, and what was not measured is an empty cell.

use anyhow::Result;
use serde_json::{Value, json};

use crate::analysis::{Comparisons, Summary, Warning};
use crate::model::{Run, plain_text};

const CONDITIONS: &str = "task length output_length load.concurrency load.rate cache";

pub fn cells(summary: &Summary) -> Result<String> {
    let latencies = ["ttft_ms", "tpot_ms", "e2e_ms", "chunk_gap_ms", "queue_ms"]
        .map(|name| format!("{name}.mean {name}.p50 {name}.p90 {name}.p99"));
    let columns = format!(
        "{CONDITIONS} backend requests.total requests.ok requests.failed missing score.metric score.mean score.low score.high input_tokens output_tokens \
         cached_tokens duration_s requests_per_s output_tokens_per_s {} goodput.requests_per_s speculation.acceptance_rate warnings",
        latencies.join(" ")
    );
    write(&columns, with_warnings(&summary.results, &summary.warnings))
}

pub fn comparisons(compared: &Comparisons) -> Result<String> {
    let speeds = ["output_tokens_per_s", "ttft_ms", "tpot_ms", "e2e_ms"]
        .map(|name| format!("speed.{name}.ratio speed.{name}.low speed.{name}.high"));
    let columns = format!(
        "{CONDITIONS} baseline candidate pairs verdict parity.identical parity.stop parity.tie parity.diverged parity.setup parity.unexplained \
         score.metric score.baseline score.candidate score.change score.low score.high score.p {} warnings subject",
        speeds.join(" ")
    );
    let rows = with_warnings(&compared.comparisons, &compared.warnings).zip(&compared.comparisons).map(
        |(mut row, comparison)| {
            row["subject"] = comparison.subject().into();
            row
        },
    );
    let apart = compared.checks.iter().filter(|check| check.comparison.is_none());
    write(&columns, rows.chain(apart.map(|check| json!({"subject": check.subject, "verdict": check.verdict}))))
}

pub fn requests(run: &Run) -> Result<String> {
    let columns = format!(
        "{CONDITIONS} backend round sample failure.kind failure.message finish score input_tokens output_tokens cached_tokens queue_ms ttft_ms tpot_ms e2e_ms output"
    );
    let rows = run.timed_records().map(|(_, record, score)| {
        let (response, cell) = (&record.response, &record.cell);
        json!({
            "task": cell.task, "length": cell.length, "output_length": cell.output_length, "load": cell.load, "cache": cell.cache,
            "backend": cell.backend, "round": record.round, "sample": record.sample,
            "failure": response.failure, "finish": response.finish, "score": score, "output": response.output,
            "input_tokens": response.usage.prompt_tokens, "output_tokens": response.usage.output_tokens,
            "cached_tokens": response.usage.cached_tokens, "queue_ms": response.queue_ms(),
            "ttft_ms": response.ttft_ms(), "tpot_ms": response.tpot_ms(), "e2e_ms": response.e2e_ms(),
        })
    });
    write(&columns, rows)
}

fn with_warnings<'a>(rows: &'a [impl serde::Serialize], warnings: &'a [Warning]) -> impl Iterator<Item = Value> {
    rows.iter().enumerate().map(|(place, row)| {
        let kinds = warnings
            .iter()
            .filter(|warning| warning.about.is_empty() || warning.about.contains(&place))
            .map(|warning| warning.kind);
        let mut row = json!(row);
        row["warnings"] = Vec::from_iter(kinds).join(" ").into();
        row
    })
}

fn write(columns: &str, rows: impl Iterator<Item = Value>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.split(' ').map(|column| column.replace('.', "_")))?;
    for row in rows {
        writer.write_record(
            columns.split(' ').map(|column| cell(column.split('.').fold(&row, |value, key| &value[key]))),
        )?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Text that a spreadsheet would run as a formula gets a quote before it.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text)
            if text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']) =>
        {
            format!("'{}", super::visible(text))
        }
        Value::String(text) => super::visible(text),
        other => plain_text(other),
    }
}
