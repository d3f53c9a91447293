//! The two files of github-action-benchmark, which takes the direction of "better" for a whole
//! file.

use anyhow::Result;
use serde_json::json;

use crate::analysis::CellSummary;
use crate::report::wording::{CaveatsByPlace, Report};
use crate::store::pretty_json;

struct Datum {
    name: String,
    unit: &'static str,
    value: f64,
}

pub fn bigger_is_better(report: &Report) -> Result<String> {
    file(report, |result| {
        let mut readings = Vec::new();
        // A score that fits only some replies says nothing of the others, so each such is given.
        let others = result
            .scores
            .other_scores
            .iter()
            .filter(|score| score.partial);
        for score in result.scores.score.iter().chain(others) {
            readings.push(Datum {
                name: score.metric.clone(),
                unit: "%",
                value: score.mean * 100.0,
            });
        }
        if let Some(value) = result.output_tokens_per_s
            && result.is_complete()
        {
            readings.push(Datum {
                name: "output throughput".into(),
                unit: "tokens/s",
                value,
            });
        }
        readings
    })
}

pub fn smaller_is_better(report: &Report) -> Result<String> {
    file(report, |result| {
        let mut readings = Vec::new();
        for (name, latency) in [
            ("TTFT", result.ttft_ms),
            ("TPOT", result.tpot_ms),
            ("E2E", result.e2e_ms),
        ] {
            // A server that sheds requests answers the rest faster, which a chart would show as a
            // gain.
            if let Some(latency) = latency
                && result.is_complete()
            {
                readings.push(Datum {
                    name: format!("median {name}"),
                    unit: "ms",
                    value: latency.p50,
                });
            }
        }
        let lost = result.requests.failed + result.missing;
        readings.push(Datum {
            name: "failed or missing".into(),
            unit: "requests",
            value: lost as f64,
        });
        readings
    })
}

fn file(report: &Report, readings: fn(&CellSummary) -> Vec<Datum>) -> Result<String> {
    let warnings = CaveatsByPlace::of(&report.of_results);
    let mut entries = Vec::new();
    for (place, result) in report.findings.subject.results.iter().enumerate() {
        let mut extra = format!("{} requests", result.requests.total);
        if let Some(verdict) = report.findings.compared.verdict {
            extra = format!("gate: {verdict}\n{extra}");
        }
        for warning in warnings.about(place) {
            extra += &format!("\n{}", warning.message);
        }
        for Datum { name, unit, value } in readings(result) {
            let name = format!("{} / {name}", result.cell);
            entries.push(json!({"name": name, "unit": unit, "value": value, "extra": extra}));
        }
    }
    pretty_json(&entries)
}
