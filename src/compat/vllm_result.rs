//! The result files of `vllm bench`, key for key, from a run of one cell.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use crate::analysis::{self, CellResult, Distribution};
use crate::model::{Record, Response, Run};
use crate::report::Measured;
use crate::stats::standard_deviation;

type Fields = Map<String, Value>;

pub struct VllmResult<'a> {
    run: &'a Run,
    result: &'a CellResult,
    warnings: Value,
    records: Vec<&'a Record>,
}

fn seconds(ms: f64) -> f64 {
    ms / 1000.0
}

fn gaps_ms(response: &Response) -> impl Iterator<Item = f64> {
    response.clean_timing().into_iter().flat_map(|timing| &timing.gaps_us).map(|gap| f64::from(*gap) / 1000.0)
}

impl<'a> VllmResult<'a> {
    pub fn new(Measured { run, summary }: Measured<'a>) -> Result<VllmResult<'a>> {
        let result = summary.results.first().context("the run has no result")?;
        Ok(VllmResult {
            run,
            result,
            warnings: json!(summary.warnings),
            records: run.timed_records().map(|(_, record, _)| record).collect(),
        })
    }

    /// With the keys that all three files have from us: the model, the score, and what qualifies the numbers.
    fn fields(&self, own: Value) -> Fields {
        let model = self.run.manifest.backends.first().and_then(|info| info.model.as_ref());
        let common = json!({"model_id": model, "measured_over": "http", "failed": self.result.requests.failed, "score": self.result.scores.score, "warnings": self.warnings});
        [own, common].into_iter().filter_map(|value| serde_json::from_value::<Fields>(value).ok()).flatten().collect()
    }

    fn total_tokens(&self) -> Option<u64> {
        Some(self.result.input_tokens? + self.result.output_tokens?)
    }

    fn total_tokens_per_s(&self) -> Option<f64> {
        Some(self.total_tokens()? as f64 / self.result.duration_s?)
    }

    pub fn latency(&self) -> Fields {
        const PERCENTILES: [f64; 6] = [10.0, 25.0, 50.0, 75.0, 90.0, 99.0];
        let batches = self.result.batch_ms.as_ref();
        let percentiles = batches.map(|batches| {
            let values = batches.quantiles(&PERCENTILES.map(|percentile| percentile / 100.0));
            PERCENTILES
                .iter()
                .zip(values)
                .map(|(percentile, ms)| (percentile.to_string(), json!(seconds(ms))))
                .collect::<Fields>()
        });
        let latencies = Vec::from_iter(batches.iter().flat_map(|batches| &batches.values).copied().map(seconds));
        self.fields(json!({"avg_latency": batches.map(|batches| seconds(batches.mean)), "latencies": latencies, "percentiles": percentiles}))
    }

    pub fn throughput(&self) -> Fields {
        self.fields(json!({
            "elapsed_time": self.result.duration_s, "num_requests": self.result.requests.ok, "total_num_tokens": self.total_tokens(),
            "requests_per_second": self.result.requests_per_s, "tokens_per_second": self.total_tokens_per_s(),
        }))
    }

    pub fn serve(&self, metrics: &[String], percentiles: &[f64]) -> Fields {
        let result = self.result;
        let mut fields = self.fields(json!({
            "duration": result.duration_s, "completed": result.requests.ok,
            "total_input_tokens": result.input_tokens, "total_output_tokens": result.output_tokens,
            "request_throughput": result.requests_per_s, "request_goodput": result.goodput.map(|goodput| goodput.requests_per_s),
            "output_throughput": result.output_tokens_per_s, "total_token_throughput": self.total_tokens_per_s(),
            "max_output_tokens_per_s": analysis::most_chunks_in_a_second(&self.records),
            "max_concurrent_requests": result.concurrency_achieved.map(|concurrency| concurrency.peak),
        }));
        let gaps = Distribution::of(self.records.iter().flat_map(|record| gaps_ms(&record.response)));
        let all = [("ttft", &result.ttft_ms), ("tpot", &result.tpot_ms), ("itl", &gaps), ("e2el", &result.e2e_ms)];
        for (name, values) in all.into_iter().filter(|(name, _)| metrics.iter().any(|metric| metric == name)) {
            let mut add = |statistic: &str, of: &dyn Fn(&Distribution) -> Option<f64>| {
                fields.insert(format!("{statistic}_{name}_ms"), json!(values.as_ref().and_then(of)))
            };
            add("mean", &|values| Some(values.mean));
            add("median", &|values| Some(values.p50));
            add("std", &|values| standard_deviation(&values.values));
            for percentile in percentiles {
                add(&format!("p{percentile}"), &|values| values.quantiles(&[percentile / 100.0]).pop());
            }
        }
        if let Some(speculation) = &result.speculation {
            let values = [
                ("acceptance_rate", json!(speculation.acceptance_rate * 100.0)),
                ("acceptance_length", json!(speculation.acceptance_length)),
                ("num_drafts", json!(speculation.drafts.steps)),
                ("draft_tokens", json!(speculation.drafts.proposed)),
                ("accepted_tokens", json!(speculation.drafts.accepted)),
                ("per_position_acceptance_rates", json!(speculation.acceptance_by_position)),
            ];
            fields.extend(values.map(|(name, value)| (format!("spec_decode_{name}"), value)));
        }
        fields
    }

    /// The lists that `--save-detailed` adds, an item for each request.
    pub fn details(&self) -> Fields {
        let each = |name: &str, value: fn(&Response) -> Value| {
            (name.to_owned(), self.records.iter().map(|record| value(&record.response)).collect())
        };
        Fields::from_iter([
            each("input_lens", |response| json!(response.usage.prompt_tokens)),
            each("output_lens", |response| json!(response.usage.output_tokens.filter(|_| response.is_ok()))),
            each("ttfts", |response| json!(response.ttft_ms().map(seconds))),
            each("itls", |response| gaps_ms(response).map(seconds).collect()),
            each("latencies", |response| json!(response.e2e_ms().map(seconds))),
            each("start_times", |response| json!(response.timing.as_ref().map(|timing| timing.sent_us as f64 / 1e6))),
            each("queue_times", |response| json!(response.queue_ms().map(seconds))),
            each("generated_texts", |response| json!(response.full_text())),
            each("errors", |response| json!(response.failure.as_ref().map_or("", |failure| &failure.message))),
        ])
    }
}
