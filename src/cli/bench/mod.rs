//! `vllm bench`'s three commands, as translations onto `run`.

mod serve;
mod target;
mod workload;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::error::{ContextKind, ErrorKind};
use clap::value_parser;
use serde_json::{Map, Value, json};

use self::target::Target;
use self::workload::Workload;
use super::output::{self, Output};
use super::{Exit, console};
use crate::compat::VllmResult;
use crate::config::{Rate, Settings, Suite, TaskChoice, TaskOptions, parse};
use crate::{lenient, run, store};

const ENGINE_FLAGS: &str = "dtype quantization tensor-parallel-size pipeline-parallel-size data-parallel-size max-model-len max-num-seqs \
    max-num-batched-tokens gpu-memory-utilization kv-cache-dtype enforce-eager enable-prefix-caching no-enable-prefix-caching \
    enable-chunked-prefill enable-expert-parallel speculative-config compilation-config profiler-config load-format block-size device \
    distributed-executor-backend download-dir enable-lora async-engine tp q";

/// For a flag that vLLM's in-process benchmarks hand to their engine.
pub fn explain_engine_flag(error: &clap::Error) -> Option<String> {
    let is_bench = std::env::args_os().nth(1).is_some_and(|command| command == "bench");
    let flag = error
        .get(ContextKind::InvalidArg)
        .filter(|_| is_bench && error.kind() == ErrorKind::UnknownArgument)?
        .to_string();
    let name = flag.trim_start_matches('-').replace('_', "-");
    (name == "t" || ENGINE_FLAGS.split(' ').any(|known| known == name)).then(|| {
        format!(
            "error: {flag} configures an engine, and paribench measures a server over HTTP. Give it to the server instead, as in\n  \
             --launch 'vllm serve MODEL --port 8000 {flag} ...'"
        )
    })
}

#[derive(clap::Subcommand)]
pub enum Bench {
    /// Latency and throughput under a request rate or a concurrency
    Serve(Box<serve::Serve>),
    /// The time of a whole batch, again and again
    Latency(Box<Latency>),
    /// Throughput with every request sent at once
    Throughput(Box<Throughput>),
}

impl Bench {
    pub fn execute(self) -> Result<Exit> {
        match self {
            Bench::Serve(serve) => serve.execute(),
            Bench::Latency(latency) => latency.execute(),
            Bench::Throughput(throughput) => throughput.execute(),
        }
    }
}

/// Runs one cell, prints its table, and hands its result to `save`.
fn measure(
    settings: Settings,
    result_file: Option<&Path>,
    save: impl FnOnce(&VllmResult) -> Result<()>,
) -> Result<Exit> {
    if let Some(path) = result_file {
        let has_folder = path.parent().is_some_and(|folder| folder.is_dir() || folder.as_os_str().is_empty());
        ensure!(
            has_folder && !path.is_dir(),
            "cannot write the result to {}; name a file in a folder that exists",
            path.display()
        );
    }
    let suite = Suite::resolve(settings)?;
    console::say(
        "Measuring over HTTP: these times include the server's front end, which vLLM's in-process benchmarks leave out.",
    );
    let outcome = run::run(&suite, None, Some(console::command_line()), &console::progress())?;
    let exit = Output::default().print_outcome(&outcome)?;
    // Half a run must not pass for a result in a dashboard.
    if !crate::runtime::interrupted() {
        save(&VllmResult::new(output::measured(&outcome))?)?;
    }
    Ok(exit)
}

fn write_json(path: Option<&Path>, fields: &Map<String, Value>) -> Result<()> {
    path.map_or(Ok(()), |path| {
        std::fs::write(path, store::pretty_json(fields)?).with_context(|| format!("cannot write {}", path.display()))
    })
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  paribench bench latency --port 8000 --input-len 32 --output-len 128 --batch-size 5 --num-iters 5"
)]
pub struct Latency {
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
    target: Target,
}

impl Latency {
    fn execute(self) -> Result<Exit> {
        let mut settings = self.target.settings()?;
        settings.task = vec![TaskChoice { name: "random".into(), ..TaskChoice::default() }];
        settings.warmup = Some(self.num_iters_warmup * self.batch_size);
        settings.options = TaskOptions {
            input_len: vec![self.input_len],
            output_len: vec![self.output_len],
            batch_size: vec![self.batch_size],
            samples: Some(self.num_iters * u64::from(self.batch_size)),
            ..settings.options
        };
        if self.n > 1 {
            settings.temperature.get_or_insert(1.0);
            settings.extra_body.get_or_insert_default().insert("n".into(), json!(self.n));
        }
        measure(settings, self.output_json.as_deref(), |result| {
            write_json(self.output_json.as_deref(), &result.latency())
        })
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  paribench bench throughput --port 8000 --dataset-name hf --dataset-path zed-industries/zeta --num-prompts 256"
)]
pub struct Throughput {
    /// Where to write vLLM's result JSON
    #[arg(long, value_name = "FILE")]
    output_json: Option<PathBuf>,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    target: Target,
}

impl Throughput {
    fn execute(self) -> Result<Exit> {
        let mut settings = self.workload.added_to(self.target.settings()?)?;
        settings.options.rate = vec![Rate::AllAtOnce];
        measure(settings, self.output_json.as_deref(), |result| {
            write_json(self.output_json.as_deref(), &result.throughput())
        })
    }
}
