//! The three commands.

use anyhow::Result;

use super::offline::{LatencyArgs, ThroughputArgs};
use super::serve::Serve;
use crate::cli::exit::Exit;

#[derive(clap::Subcommand)]
pub enum Bench {
    /// Latency and throughput under a request rate or a concurrency
    #[command(infer_long_args = true, args_override_self = true)]
    Serve(Box<Serve>),
    /// The time of a whole batch, again and again
    #[command(infer_long_args = true, args_override_self = true)]
    Latency(Box<LatencyArgs>),
    /// Throughput with every request sent at once
    #[command(infer_long_args = true, args_override_self = true)]
    Throughput(Box<ThroughputArgs>),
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
