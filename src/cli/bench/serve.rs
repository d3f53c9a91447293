//! `serve`, with vLLM's flags for the load.

use anyhow::{Result, anyhow};
use serde_json::{Map, Value, json};

use super::measure::measure;
use super::result_file::ResultFlags;
use super::target::ServerFlags;
use super::workload::DatasetFlags;
use crate::cli::exit::Exit;
use crate::config::{Flags, Rate, parse};
use crate::model::Arrivals;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  paribench bench serve --port 8000 --dataset-name hf --dataset-path likaixin/InstructCoder \
                        --hf-split validation --num-prompts 2048")]
pub struct Serve {
    /// Requests a second; `inf` sends all at once
    #[arg(long, default_value = "inf", help_heading = "Load")]
    request_rate: Rate,
    /// Of arrivals: 1 is Poisson, less is burstier, `inf` is even
    #[arg(long, default_value = "1", value_parser = parse::burstiness, help_heading = "Load")]
    burstiness: Arrivals,
    /// The most requests in flight
    #[arg(long, value_parser = parse::slots, help_heading = "Load")]
    max_concurrency: Option<u32>,
    /// Raise the rate over the run
    #[arg(long, value_parser = ["linear", "exponential"], help_heading = "Load")]
    #[arg(requires_all = ["ramp_up_start_rps", "ramp_up_end_rps"])]
    ramp_up_strategy: Option<String>,
    /// The ramp's first rate
    #[arg(long, value_parser = parse::rate, requires = "ramp_up_strategy", help_heading = "Load")]
    ramp_up_start_rps: Option<f64>,
    /// The ramp's last rate
    #[arg(long, value_parser = parse::rate, requires = "ramp_up_strategy", help_heading = "Load")]
    ramp_up_end_rps: Option<f64>,
    /// Limits in milliseconds, as in ttft:500 tpot:50 e2el:4000
    #[arg(long, num_args = 1.., help_heading = "Load")]
    goodput: Vec<String>,

    #[command(flatten)]
    result: ResultFlags,
    #[command(flatten)]
    workload: DatasetFlags,
    #[command(flatten)]
    target: ServerFlags,
}

impl Serve {
    pub fn execute(self) -> Result<Exit> {
        let settings = self.settings()?;
        let named = self.result.prepare()?;
        measure(settings, named.as_deref(), |result| {
            self.result.save(self.described(result.model())?, result)
        })
    }

    fn settings(&self) -> Result<Flags> {
        let mut settings = self.workload.added_to(self.target.settings()?)?;
        let options = &mut settings.options;
        options.rate = vec![
            self.ramp_up_start_rps
                .map_or(self.request_rate, Rate::PerSecond),
        ];
        options.concurrency.extend(self.max_concurrency);
        if self.ramp_up_strategy.is_none() {
            options.burstiness = Some(self.burstiness);
        }
        options.ramp_to = self.ramp_up_end_rps;
        options.ramp_exponential = self.ramp_up_strategy.as_deref() == Some("exponential");
        if !self.goodput.is_empty() {
            let limits = parse::latency_limits(&self.goodput.join(","));
            settings.goodput = Some(limits.map_err(|why| anyhow!("--goodput: {why}"))?);
        }
        Ok(settings)
    }

    /// The result's keys that say what was run.
    fn described(&self, model: &str) -> Result<Map<String, Value>> {
        let rate = match self.request_rate {
            Rate::PerSecond(rate) => json!(rate),
            _ => json!("inf"),
        };
        let burstiness = match self.burstiness {
            Arrivals::Gamma { burstiness } => json!(burstiness),
            _ => json!("inf"),
        };
        let mut fields = json!({
            "date": jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S").to_string(),
            "endpoint_type": self.target.backend,
            "backend": self.target.backend,
            "label": self.result.label,
            "tokenizer_id": self.target.tokenizer.as_deref().unwrap_or(model),
            "num_prompts": self.workload.num_prompts,
            "request_rate": rate,
            "burstiness": burstiness,
            "max_concurrency": self.max_concurrency,
        });
        if let Some(strategy) = &self.ramp_up_strategy {
            fields["ramp_up_strategy"] = json!(strategy);
            fields["ramp_up_start_rps"] = json!(self.ramp_up_start_rps);
            fields["ramp_up_end_rps"] = json!(self.ramp_up_end_rps);
        }
        Ok(serde_json::from_value(fields)?)
    }
}
