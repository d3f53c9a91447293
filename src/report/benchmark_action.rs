//! The two files of github-action-benchmark, which takes the direction of "better" for a whole file.

use anyhow::Result;
use serde_json::{Value, json};

use crate::analysis::{CellResult, Summary};
use crate::store::pretty_json;

/// A measure's name, unit and value.
type Point = (String, &'static str, Option<f64>);

pub fn bigger_is_better(summary: &Summary) -> Result<String> {
    file(summary, |result| {
        let score = result.scores.score.iter().map(|score| (score.metric.clone(), "%", Some(score.mean * 100.0)));
        score
            .chain([(
                "output throughput".into(),
                "tokens/s",
                result.output_tokens_per_s.filter(|_| result.is_complete()),
            )])
            .collect()
    })
}

pub fn smaller_is_better(summary: &Summary) -> Result<String> {
    file(summary, |result| {
        let latencies = [("TTFT", &result.ttft_ms), ("TPOT", &result.tpot_ms), ("E2E", &result.e2e_ms)];
        // A server that sheds requests answers the rest faster, which a chart would show as a gain.
        let medians = latencies.map(|(name, values)| {
            (format!("median {name}"), "ms", values.as_ref().filter(|_| result.is_complete()).map(|values| values.p50))
        });
        medians
            .into_iter()
            .chain([("failed or missing".into(), "requests", Some((result.requests.failed + result.missing) as f64))])
            .collect()
    })
}

fn file(summary: &Summary, points: impl Fn(&CellResult) -> Vec<Point>) -> Result<String> {
    let mut entries: Vec<Value> = Vec::new();
    for (place, result) in summary.results.iter().enumerate() {
        let warnings = super::document::warnings_about(&summary.warnings, place)
            .into_iter()
            .map(|warning| warning.message.clone());
        let extra =
            Vec::from_iter([format!("{} requests", result.requests.total)].into_iter().chain(warnings)).join("\n");
        let entry = |(name, unit, value): Point| {
            Some(json!({"name": format!("{} / {name}", result.cell), "unit": unit, "value": value?, "extra": extra}))
        };
        entries.extend(points(result).into_iter().filter_map(entry));
    }
    pretty_json(&entries)
}
