//! CSV. A column is named by its path in the JSON, and what was not measured is an empty cell.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use crate::analysis::{
    CellSummary, Comparison, Findings, History, PastRun, Reading, Series, Verdict,
};
use crate::check::Matrix;
use crate::model::{Cell, Pass, Record, plain_text};
use crate::report::wording::{Caveat, Report, visible};

/// One line, with the name of each of its columns.
#[derive(Default)]
struct CsvLine(Vec<(String, Value)>);

impl CsvLine {
    fn add(&mut self, name: impl Into<String>, value: impl Serialize) {
        self.0.push((name.into(), json!(value)));
    }

    /// Adds keys of the object at `path` in `whole`. An empty path is `whole` itself.
    fn copy(&mut self, whole: &Value, path: &[&str], keys: &[&str]) {
        let object = path.iter().fold(whole, |value, key| &value[key]);
        for key in keys {
            self.add([path, &[key]].concat().join("_"), &object[key]);
        }
    }

    /// The verdict of the whole run's gate.
    fn with_gate(mut self, verdict: Option<Verdict>) -> CsvLine {
        self.add("gate_verdict", verdict);
        self
    }

    fn of_conditions(cell: Option<&Cell>) -> CsvLine {
        let (mut fields, json) = (CsvLine::default(), json!(cell));
        fields.copy(&json, &[], &["task", "length", "output_length"]);
        fields.copy(&json, &["load"], &["concurrency", "rate"]);
        fields.copy(&json, &[], &["cache"]);
        fields
    }
}

pub fn cells(report: &Report) -> Result<String> {
    let (results, verdict) = (
        &report.findings.subject.results,
        report.findings.compared.verdict,
    );
    let mut sheet = Sheet::new(cell_fields(&CellSummary::default(), "").with_gate(None))?;
    for (result, warnings) in results
        .iter()
        .zip(warning_kinds(&report.warnings(), results.len()))
    {
        sheet.add(cell_fields(result, &warnings.join(" ")).with_gate(verdict))?;
    }
    sheet.finish()
}

fn cell_fields(result: &CellSummary, warnings: &str) -> CsvLine {
    let (mut fields, json) = (CsvLine::of_conditions(Some(&result.cell)), json!(result));
    fields.copy(&json, &[], &["backend"]);
    fields.copy(&json, &["requests"], &["total", "ok", "failed"]);
    fields.copy(&json, &[], &["missing"]);
    fields.copy(&json, &["score"], &["metric", "mean", "low", "high"]);
    fields.copy(
        &json,
        &[],
        &["input_tokens", "output_tokens", "cached_tokens"],
    );
    fields.copy(
        &json,
        &[],
        &["duration_s", "requests_per_s", "output_tokens_per_s"],
    );
    for latency in ["ttft_ms", "tpot_ms", "e2e_ms", "chunk_gap_ms", "queue_ms"] {
        fields.copy(&json, &[latency], &["mean", "p50", "p90", "p99"]);
    }
    fields.copy(&json, &["goodput"], &["requests_per_s"]);
    fields.copy(&json, &["speculation"], &["acceptance_rate"]);
    fields.add("warnings", warnings);
    fields.add("other_scores", by_metric(&json["other_scores"], "mean"));
    fields.copy(&json, &["steady"], &["output_tokens_per_s", "duration_s"]);
    fields.copy(&json, &[], &["output_tokens_per_s_per_gpu"]);
    fields.copy(&json, &["cache_hits"], &["achieved", "allowed"]);
    fields.add("load_speedup", result.cell.load.speedup());
    fields
}

fn by_metric(scores: &Value, key: &str) -> String {
    let mut pairs = Vec::new();
    for score in scores.as_array().into_iter().flatten() {
        let value = score[key].as_f64().unwrap_or(f64::NAN);
        pairs.push(format!("{}={value}", plain_text(&score["metric"])));
    }
    pairs.join(" ")
}

pub fn comparisons(report: &Report) -> Result<String> {
    let compared = &report.findings.compared;
    let mut sheet = Sheet::new(comparison_fields(None, None, "", ""))?;
    let warnings = warning_kinds(&report.of_comparisons, compared.comparisons.len());
    for (comparison, warnings) in compared.comparisons.iter().zip(warnings) {
        sheet.add(comparison_fields(
            Some(comparison),
            comparison.verdict,
            &warnings.join(" "),
            &comparison.subject(),
        ))?;
    }
    for check in &compared.checks {
        if check.comparison.is_none() {
            sheet.add(comparison_fields(
                None,
                Some(check.verdict),
                "",
                &check.subject,
            ))?;
        }
    }
    sheet.finish()
}

/// A check that is about no comparison has a line too.
fn comparison_fields(
    comparison: Option<&Comparison>,
    verdict: Option<Verdict>,
    warnings: &str,
    subject: &str,
) -> CsvLine {
    let (cell, json) = (comparison.map(|own| &own.cell), json!(comparison));
    let mut fields = CsvLine::of_conditions(cell);
    fields.copy(&json, &[], &["baseline", "candidate", "pairs"]);
    fields.add("verdict", verdict);
    fields.copy(
        &json,
        &["parity"],
        &["identical", "stop", "tie", "diverged"],
    );
    fields.copy(&json, &["parity"], &["setup", "unexplained"]);
    fields.copy(&json, &["score"], &["metric", "baseline", "candidate"]);
    fields.copy(&json, &["score"], &["change", "low", "high", "p"]);
    for speed in ["output_tokens_per_s", "ttft_ms", "tpot_ms", "e2e_ms"] {
        fields.copy(&json, &["speed", speed], &["ratio", "low", "high"]);
    }
    fields.add("warnings", warnings);
    fields.add("subject", subject);
    // Columns that came later stand last, so that the others keep their places.
    fields.copy(&json, &["kl"], &["mean", "low", "high", "p99", "top1"]);
    fields.copy(&json, &["kl"], &["floor", "coverage"]);
    fields.copy(&json, &["kl", "bias"], &["mean", "low", "high"]);
    fields.copy(&json, &["kl", "noise"], &["baseline", "candidate"]);
    fields.copy(&json, &["parity"], &["parser"]);
    fields.add(
        "other_score_changes",
        by_metric(&json["other_scores"], "change"),
    );
    fields.add("load_speedup", cell.map(|cell| cell.load.speedup()));
    fields.copy(&json, &["parity"], &["empty"]);
    fields
}

pub fn requests(findings: &Findings) -> Result<String> {
    let mut sheet = Sheet::new(request_fields(&Record::default(), None).with_gate(None))?;
    for cell in findings.subject.run().cells() {
        for handle in cell.handles(Pass::TIMED) {
            let (record, score) = cell.scored_record(*handle)?;
            sheet.add(request_fields(&record, score).with_gate(findings.compared.verdict))?;
        }
    }
    sheet.finish()
}

fn request_fields(record: &Record, score: Option<f64>) -> CsvLine {
    let response = &record.response;
    let mut fields = CsvLine::of_conditions(Some(&record.cell));
    fields.add("backend", &record.cell.backend);
    fields.add("round", record.round);
    fields.add("sample", &record.sample);
    fields.copy(
        &json!({"failure": response.failure}),
        &["failure"],
        &["kind", "message"],
    );
    fields.add("finish", response.finish);
    fields.add("score", score);
    fields.add("input_tokens", response.usage.prompt_tokens);
    fields.add("output_tokens", response.usage.output_tokens);
    fields.add("cached_tokens", response.usage.cached_tokens);
    fields.add("queue_ms", response.queue_ms());
    fields.add("ttft_ms", response.ttft_ms());
    fields.add("tpot_ms", response.tpot_ms());
    fields.add("e2e_ms", response.e2e_ms());
    fields.add("output", &response.output);
    let calls = &response.tool_calls;
    fields.add("tool_calls", (!calls.is_empty()).then_some(calls));
    fields.add("load_speedup", record.cell.load.speedup());
    fields
}

/// A line for each value of each series.
pub fn of_history(history: &History) -> Result<String> {
    let fields = |own: Option<(&Series, &Reading)>| {
        let (series, point) = own.unzip();
        let run = point.map(|point| &history.runs[point.place]);
        let cell = series.map(|series| &series.of.cell);
        let shift = own.and_then(|(series, point)| {
            history
                .shifts
                .iter()
                .find(|shift| shift.run == point.run && shift.of == series.of)
        });
        let mut fields = CsvLine::default();
        fields.add("run", run.map(|run| &run.name));
        fields.add("created", run.map(|run| &run.created));
        fields.add("labels", run.map(PastRun::labels_in_words));
        fields.0.extend(CsvLine::of_conditions(cell).0);
        fields.add("load", cell.map(|cell| cell.load.to_string()));
        fields.add("backend", cell.map(|cell| &cell.backend));
        fields.add("measure", series.map(|series| series.of.measure));
        fields.add("metric", series.map(|series| &series.of.metric));
        fields.add("value", point.map(|point| point.value));
        fields.add("samples", point.map(|point| point.samples));
        fields.add(
            "shift",
            shift.map(|shift| if shift.worse { "worse" } else { "better" }),
        );
        fields.add("coverage", point.and_then(|point| point.coverage));
        fields
    };
    let mut sheet = Sheet::new(fields(None))?;
    for series in &history.series {
        for point in &series.points {
            sheet.add(fields(Some((series, point))))?;
        }
    }
    sheet.finish()
}

pub fn of_check(matrix: &Matrix) -> Result<String> {
    let fields = |result: Value| {
        let mut fields = CsvLine::default();
        fields.copy(
            &result,
            &[],
            &["id", "backend", "verdict", "message", "reproduce"],
        );
        fields
    };
    let mut sheet = Sheet::new(fields(Value::Null))?;
    for result in &matrix.results {
        sheet.add(fields(json!(result)))?;
    }
    sheet.finish()
}

/// The kinds of warning on each line. One that is about no line in particular is about all.
fn warning_kinds(warnings: &[Caveat], lines: usize) -> Vec<Vec<String>> {
    let mut kinds = vec![Vec::new(); lines];
    for warning in warnings {
        let places = if warning.about.is_empty() {
            (0..lines).collect()
        } else {
            warning.about.clone()
        };
        for place in places {
            kinds[place].push(warning.kind.to_string());
        }
    }
    kinds
}

struct Sheet(csv::Writer<Vec<u8>>);

impl Sheet {
    /// The header takes its names from any line's fields.
    fn new(example: CsvLine) -> Result<Sheet> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(example.0.iter().map(|(name, _)| name))?;
        Ok(Sheet(writer))
    }

    fn add(&mut self, fields: CsvLine) -> Result<()> {
        Ok(self
            .0
            .write_record(fields.0.iter().map(|(_, value)| written(value)))?)
    }

    fn finish(self) -> Result<String> {
        Ok(String::from_utf8(self.0.into_inner()?)?)
    }
}

/// Text that a spreadsheet would run as a formula gets a quote before it.
fn written(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text)
            if text.starts_with(['\t', '\r'])
                || text.trim_start().starts_with(['=', '+', '-', '@']) =>
        {
            format!("'{}", visible(text))
        }
        Value::String(text) => visible(text),
        other => plain_text(other),
    }
}
