//! CSV. A column is named by its path in the JSON, and what was not measured is an empty cell.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use crate::analysis::{
    CellSummary, Comparison, Distribution, Findings, History, PastRun, Ratio, Reading, Series,
    Speed, Verdict,
};
use crate::check::{Matrix, RuleResult};
use crate::model::{Cell, Pass, Record, plain_text};
use crate::report::wording::{Caveat, Report, visible};

/// One line, with the name of each of its columns.
#[derive(Default)]
struct CsvLine(Vec<(String, Value)>);

impl CsvLine {
    fn add(&mut self, name: impl Into<String>, value: impl Serialize) {
        self.0.push((name.into(), json!(value)));
    }

    /// The verdict of the whole run's gate.
    fn with_gate(mut self, verdict: Option<Verdict>) -> CsvLine {
        self.add("gate_verdict", verdict);
        self
    }

    fn of_conditions(cell: Option<&Cell>) -> CsvLine {
        let mut fields = CsvLine::default();
        fields.add("task", cell.map(|cell| &cell.task));
        fields.add("length", cell.map(|cell| cell.length));
        fields.add("output_length", cell.map(|cell| cell.output_length));
        fields.add("load_concurrency", cell.map(|cell| cell.load.concurrency()));
        fields.add("load_rate", cell.map(|cell| cell.load.rate()));
        fields.add("cache", cell.map(|cell| cell.cache));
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
    let mut fields = CsvLine::of_conditions(Some(&result.cell));
    fields.add("backend", &result.cell.backend);
    fields.add("requests_total", result.requests.total);
    fields.add("requests_ok", result.requests.ok);
    fields.add("requests_failed", result.requests.failed);
    fields.add("missing", result.missing);
    let score = result.scores.score.as_ref();
    fields.add("score_metric", score.map(|score| &score.metric));
    fields.add("score_mean", score.map(|score| score.mean));
    fields.add("score_low", score.map(|score| score.low));
    fields.add("score_high", score.map(|score| score.high));
    fields.add("input_tokens", result.input_tokens);
    fields.add("output_tokens", result.output_tokens);
    fields.add("cached_tokens", result.cached_tokens);
    fields.add("duration_s", result.duration_s);
    fields.add("requests_per_s", result.requests_per_s);
    fields.add("output_tokens_per_s", result.output_tokens_per_s);
    add_latency(&mut fields, "ttft_ms", result.ttft_ms);
    add_latency(&mut fields, "tpot_ms", result.tpot_ms);
    add_latency(&mut fields, "e2e_ms", result.e2e_ms);
    add_latency(&mut fields, "chunk_gap_ms", result.chunk_gap_ms);
    add_latency(&mut fields, "queue_ms", result.queue_ms);
    fields.add(
        "goodput_requests_per_s",
        result.goodput.map(|goodput| goodput.requests_per_s),
    );
    fields.add(
        "speculation_acceptance_rate",
        result.speculation.as_ref().map(|own| own.acceptance_rate),
    );
    fields.add("warnings", warnings);
    let others = result.scores.other_scores.iter();
    fields.add(
        "other_scores",
        Vec::from_iter(others.map(|score| format!("{}={}", score.metric, score.mean))).join(" "),
    );
    fields.add(
        "steady_output_tokens_per_s",
        result.steady.map(|steady| steady.output_tokens_per_s),
    );
    fields.add(
        "steady_duration_s",
        result.steady.map(|steady| steady.duration_s),
    );
    fields.add(
        "output_tokens_per_s_per_gpu",
        result.output_tokens_per_s_per_gpu,
    );
    fields.add(
        "cache_hits_achieved",
        result.cache_hits.map(|hits| hits.achieved),
    );
    fields.add(
        "cache_hits_allowed",
        result.cache_hits.map(|hits| hits.allowed),
    );
    fields.add("load_speedup", result.cell.load.speedup());
    fields
}

fn add_latency(fields: &mut CsvLine, name: &str, values: Option<Distribution>) {
    fields.add(format!("{name}_mean"), values.map(|values| values.mean));
    fields.add(format!("{name}_p50"), values.map(|values| values.p50));
    fields.add(format!("{name}_p90"), values.map(|values| values.p90));
    fields.add(format!("{name}_p99"), values.map(|values| values.p99));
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
    let mut fields = CsvLine::of_conditions(comparison.map(|own| &own.cell));
    fields.add("baseline", comparison.map(|own| &own.baseline));
    fields.add("candidate", comparison.map(|own| &own.candidate));
    fields.add("pairs", comparison.map(|own| own.pairs));
    fields.add("verdict", verdict);
    let parity = comparison.and_then(|own| own.texts.parity);
    // Columns that came later stand last, so that the others keep their places.
    let [first_classes @ .., (_, parser)] = parity.unwrap_or_default().counts();
    for (class, count) in first_classes {
        fields.add(format!("parity_{class}"), parity.is_some().then_some(count));
    }
    let score = comparison.and_then(|own| own.scores.score.as_ref());
    fields.add("score_metric", score.map(|score| &score.metric));
    fields.add("score_baseline", score.map(|score| score.baseline));
    fields.add("score_candidate", score.map(|score| score.candidate));
    fields.add("score_change", score.map(|score| score.change));
    fields.add("score_low", score.map(|score| score.low));
    fields.add("score_high", score.map(|score| score.high));
    fields.add("score_p", score.map(|score| score.p));
    let unknown = Speed::default();
    let speed = comparison
        .and_then(|own| own.speed.as_ref())
        .unwrap_or(&unknown);
    add_ratio(
        &mut fields,
        "speed_output_tokens_per_s",
        &speed.output_tokens_per_s,
    );
    add_ratio(&mut fields, "speed_ttft_ms", &speed.ttft_ms);
    add_ratio(&mut fields, "speed_tpot_ms", &speed.tpot_ms);
    add_ratio(&mut fields, "speed_e2e_ms", &speed.e2e_ms);
    fields.add("warnings", warnings);
    fields.add("subject", subject);
    let kl = comparison.and_then(|own| own.kl());
    fields.add("kl_mean", kl.map(|kl| kl.mean));
    fields.add("kl_low", kl.map(|kl| kl.low));
    fields.add("kl_high", kl.map(|kl| kl.high));
    fields.add("kl_p99", kl.map(|kl| kl.p99));
    fields.add("kl_top1", kl.map(|kl| kl.top1));
    fields.add("kl_floor", kl.map(|kl| kl.floor));
    fields.add("kl_coverage", kl.map(|kl| kl.coverage));
    fields.add("parity_parser", parity.is_some().then_some(parser));
    let others = comparison.iter().flat_map(|own| &own.scores.other_scores);
    fields.add(
        "other_score_changes",
        Vec::from_iter(others.map(|score| format!("{}={}", score.metric, score.change))).join(" "),
    );
    fields.add(
        "load_speedup",
        comparison.map(|own| own.cell.load.speedup()),
    );
    fields
}

fn add_ratio(fields: &mut CsvLine, name: &str, ratio: &Ratio) {
    fields.add(format!("{name}_ratio"), ratio.ratio);
    fields.add(format!("{name}_low"), ratio.low);
    fields.add(format!("{name}_high"), ratio.high);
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
    fields.add(
        "failure_kind",
        response.failure.as_ref().map(|failure| failure.kind),
    );
    fields.add(
        "failure_message",
        response.failure.as_ref().map(|failure| &failure.message),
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
    let fields = |result: Option<&RuleResult>| {
        let mut fields = CsvLine::default();
        fields.add("id", result.map(|own| &own.id));
        fields.add("backend", result.map(|own| &own.backend));
        fields.add("verdict", result.map(|own| own.verdict));
        fields.add("message", result.map(|own| &own.message));
        fields.add("reproduce", result.map(|own| &own.reproduce));
        fields
    };
    let mut sheet = Sheet::new(fields(None))?;
    for result in &matrix.results {
        sheet.add(fields(Some(result)))?;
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
