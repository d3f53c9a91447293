//! `latency` and `throughput`, which vLLM measures in its own process.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::value_parser;
use serde_json::json;

use super::measure::{measure, write_json};
use super::target::ServerFlags;
use super::workload::DatasetFlags;
use crate::cli::exit::Exit;
use crate::config::{Rate, TaskFlags, parse};
use crate::lenient;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  paribench bench latency --port 8000 --input-len 32 --output-len 128 \
                  --batch-size 5 --num-iters 5"
)]
pub struct LatencyArgs {
    /// Tokens in each prompt
    #[arg(long, default_value = "32", value_parser = lenient::size)]
    input_len: u64,
    /// Tokens in each reply
    #[arg(long, default_value = "128", value_parser = lenient::size)]
    output_len: u64,
    /// Requests sent together
    #[arg(long, default_value = "8", value_parser = parse::slots)]
    batch_size: u32,
    /// Replies to each prompt; several are sampled at temperature 1
    #[arg(long, default_value = "1", value_parser = value_parser!(u32).range(1..=128))]
    n: u32,
    /// Batches before the timing
    #[arg(long, default_value = "10", value_parser = value_parser!(u32).range(..=1000))]
    num_iters_warmup: u32,
    /// Batches that are timed
    #[arg(long, default_value = "30", value_parser = value_parser!(u64).range(1..=100_000))]
    num_iters: u64,
    /// Where to write vLLM's result JSON
    #[arg(long, value_name = "FILE")]
    output_json: Option<PathBuf>,
    #[command(flatten)]
    target: ServerFlags,
}

impl LatencyArgs {
    pub fn execute(self) -> Result<Exit> {
        ensure!(
            self.n == 1 || !self.target.is_native(),
            "--n {} cannot be sent on SGLang's native route; use --backend sglang-oai",
            self.n
        );
        let mut settings = self.target.settings()?;
        settings.task = vec!["random".parse()?];
        settings.warmup = Some(self.num_iters_warmup * self.batch_size);
        settings.options = TaskFlags {
            input_len: vec![self.input_len],
            output_len: vec![self.output_len],
            batch_size: vec![self.batch_size],
            samples: Some(self.num_iters * u64::from(self.batch_size)),
            ..settings.options
        };
        if self.n > 1 {
            settings.temperature.get_or_insert(1.0);
            let fields = settings.extra_body.get_or_insert_default();
            fields.insert("n".into(), json!(self.n));
        }
        measure(settings, self.output_json.as_deref(), |result| {
            write_json(self.output_json.as_deref(), &result.latency())
        })
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  paribench bench throughput --port 8000 --dataset-name hf \
                  --dataset-path zed-industries/zeta --num-prompts 256"
)]
pub struct ThroughputArgs {
    /// Where to write vLLM's result JSON
    #[arg(long, value_name = "FILE")]
    output_json: Option<PathBuf>,
    #[command(flatten)]
    workload: DatasetFlags,
    #[command(flatten)]
    target: ServerFlags,
}

impl ThroughputArgs {
    pub fn execute(self) -> Result<Exit> {
        let mut settings = self.workload.added_to(self.target.settings()?)?;
        settings.options.rate = vec![Rate::AllAtOnce];
        measure(settings, self.output_json.as_deref(), |result| {
            write_json(self.output_json.as_deref(), &result.throughput())
        })
    }
}
