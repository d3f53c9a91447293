//! The result files of `vllm bench`, key for key, from a run of one cell.

use std::collections::HashMap;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::analysis::{Analysis, CellSummary, Findings, Latency};
use crate::backend::object;
use crate::model::{Pass, Response};
use crate::report::{Caveat, Focus, Report};
use crate::stats::{mean, quantile, standard_deviation};

type ResultFields = Map<String, Value>;

pub struct VllmResult<'a> {
    analysis: &'a Analysis,
    warnings: Vec<Caveat>,
    result: &'a CellSummary,
    gaps_ms: Vec<f64>,
    most_chunks_in_a_second: Option<u64>,
}

fn responses(analysis: &Analysis) -> impl Iterator<Item = Result<Response>> {
    let run = analysis.run();
    run.cell(0)
        .handles(Pass::TIMED)
        .iter()
        .map(|handle| run.response(*handle))
}

fn seconds(ms: f64) -> f64 {
    ms / 1000.0
}

fn gaps_ms(response: &Response) -> impl Iterator<Item = f64> {
    response
        .clean_timing()
        .into_iter()
        .flat_map(|timing| &timing.gaps_us)
        .map(|gap| f64::from(*gap) / 1000.0)
}

impl<'a> VllmResult<'a> {
    pub fn new(findings: &'a Findings) -> Result<VllmResult<'a>> {
        let analysis = &findings.subject;
        let result = analysis.results.first().context("the run has no result")?;
        let (mut all_gaps_ms, mut chunks_by_second) = (Vec::new(), HashMap::new());
        for response in responses(analysis) {
            let response = response?;
            all_gaps_ms.extend(gaps_ms(&response));
            if let Some(timing) = response.clean_timing()
                && let Some(mut at_us) = timing.first_token_us
            {
                for gap in [0].iter().chain(&timing.gaps_us) {
                    at_us += u64::from(*gap);
                    *chunks_by_second.entry(at_us / 1_000_000).or_insert(0) += 1;
                }
            }
        }
        Ok(VllmResult {
            analysis,
            result,
            warnings: Report::new(findings, Focus::Results).warnings(),
            gaps_ms: all_gaps_ms,
            most_chunks_in_a_second: chunks_by_second.into_values().max(),
        })
    }

    pub fn model(&self) -> &'a str {
        let backend = self.analysis.manifest().backends.first();
        backend
            .and_then(|info| info.model.as_deref())
            .unwrap_or_default()
    }

    /// With the keys that all three files have from us: the model, the score, and what qualifies
    /// the numbers.
    fn fields(&self, own: Value) -> ResultFields {
        let backends = &self.analysis.manifest().backends;
        let mut fields = object(own);
        fields.extend(object(json!({
            "model_id": backends.first().map(|info| &info.model),
            "measured_over": "http",
            "failed": self.result.requests.failed,
            "score": self.result.scores.score,
            "warnings": self.warnings,
        })));
        fields
    }

    fn total_tokens(&self) -> Option<u64> {
        Some(self.result.input_tokens? + self.result.output_tokens?)
    }

    fn total_tokens_per_s(&self) -> Option<f64> {
        Some(self.total_tokens()? as f64 / self.result.duration_s?)
    }

    pub fn latency(&self) -> ResultFields {
        let mut batches_ms = self.analysis.batch_times_ms(0);
        let average = mean(&batches_ms).map(seconds);
        let latencies: Vec<f64> = batches_ms.iter().copied().map(seconds).collect();
        let mut percentiles = Value::Null;
        for percentile in [10.0, 25.0, 50.0, 75.0, 90.0, 99.0] {
            if let Some(ms) = quantile(&mut batches_ms, percentile / 100.0) {
                percentiles[percentile.to_string()] = json!(seconds(ms));
            }
        }
        self.fields(
            json!({"avg_latency": average, "latencies": latencies, "percentiles": percentiles}),
        )
    }

    pub fn throughput(&self) -> ResultFields {
        self.fields(json!({
            "elapsed_time": self.result.duration_s,
            "num_requests": self.result.requests.ok,
            "total_num_tokens": self.total_tokens(),
            "requests_per_second": self.result.requests_per_s,
            "tokens_per_second": self.total_tokens_per_s(),
        }))
    }

    pub fn serve(&self, metrics: &[String], percentiles: &[f64]) -> ResultFields {
        let result = self.result;
        let mut fields = self.fields(json!({
            "duration": result.duration_s,
            "completed": result.requests.ok,
            "total_input_tokens": result.input_tokens,
            "total_output_tokens": result.output_tokens,
            "request_throughput": result.requests_per_s,
            "request_goodput": result.goodput.map(|goodput| goodput.requests_per_s),
            "output_throughput": result.output_tokens_per_s,
            "total_token_throughput": self.total_tokens_per_s(),
            "max_output_tokens_per_s": self.most_chunks_in_a_second,
            "max_concurrent_requests": result.concurrency_achieved.map(|concurrency| concurrency.peak),
        }));
        for (name, kind) in [
            ("ttft", Some(Latency::Ttft)),
            ("tpot", Some(Latency::Tpot)),
            ("itl", None),
            ("e2el", Some(Latency::E2e)),
        ] {
            if !metrics.iter().any(|metric| metric == name) {
                continue;
            }
            let mut values = match kind {
                Some(kind) => self.analysis.latencies(0, kind),
                None => self.gaps_ms.clone(),
            };
            let (average, deviation) = (mean(&values), standard_deviation(&values));
            let mut add = |measure: &str, ms: Option<f64>| {
                fields.insert(format!("{measure}_{name}_ms"), json!(ms));
            };
            add("mean", average);
            add("median", quantile(&mut values, 0.5));
            add("std", deviation);
            for percentile in percentiles {
                let ms = quantile(&mut values, percentile / 100.0);
                add(&format!("p{percentile}"), ms);
            }
        }
        if let Some(speculation) = &result.speculation {
            fields.extend(object(json!({
                "spec_decode_acceptance_rate": speculation.acceptance_rate * 100.0,
                "spec_decode_acceptance_length": speculation.acceptance_length,
                "spec_decode_num_drafts": speculation.drafts.steps,
                "spec_decode_draft_tokens": speculation.drafts.proposed,
                "spec_decode_accepted_tokens": speculation.drafts.accepted,
                "spec_decode_per_position_acceptance_rates": speculation.acceptance_by_position,
            })));
        }
        fields
    }

    pub fn details(&self) -> Result<Details> {
        let mut details = Details::default();
        for response in responses(self.analysis) {
            details.add(&response?);
        }
        Ok(details)
    }
}

/// The lists that `--save-detailed` adds, an item for each request. They are typed, since a JSON
/// value for each token would take nine times the memory.
#[derive(Default, Serialize)]
pub struct Details {
    input_lens: Vec<Option<u64>>,
    output_lens: Vec<Option<u64>>,
    ttfts: Vec<Option<f64>>,
    itls: Vec<Vec<f64>>,
    latencies: Vec<Option<f64>>,
    start_times: Vec<Option<f64>>,
    queue_times: Vec<Option<f64>>,
    generated_texts: Vec<String>,
    errors: Vec<String>,
}

impl Details {
    fn add(&mut self, response: &Response) {
        self.input_lens.push(response.usage.prompt_tokens);
        let output_tokens = response.usage.output_tokens.filter(|_| response.is_ok());
        self.output_lens.push(output_tokens);
        self.ttfts.push(response.ttft_ms().map(seconds));
        self.itls.push(gaps_ms(response).map(seconds).collect());
        self.latencies.push(response.e2e_ms().map(seconds));
        let timing = response.timing.as_ref();
        self.start_times
            .push(timing.map(|timing| timing.sent_us as f64 / 1e6));
        self.queue_times.push(response.queue_ms().map(seconds));
        self.generated_texts.push(response.full_text());
        self.errors.push(match &response.failure {
            Some(failure) => failure.message.clone(),
            None => String::new(),
        });
    }
}
