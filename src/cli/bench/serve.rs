use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde_json::{Map, Value, json};

use super::measure::{measure, write_json};
use super::target::Target;
use super::workload::DatasetFlags;
use crate::cli::exit::Exit;
use crate::compat::{Details, VllmResult};
use crate::config::{Flags, Rate, parse};
use crate::model::Arrivals;

#[derive(serde::Serialize)]
struct ResultFile {
    #[serde(flatten)]
    fields: Map<String, Value>,
    #[serde(flatten)]
    details: Option<Details>,
}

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
    #[arg(long, value_parser = ["linear", "exponential"], requires_all = ["ramp_up_start_rps", "ramp_up_end_rps"], help_heading = "Load")]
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

    /// The measures in the result JSON
    #[arg(long, default_value = "ttft,tpot,itl", value_delimiter = ',', value_parser = ["ttft", "tpot", "itl", "e2el"], help_heading = "Result")]
    percentile_metrics: Vec<String>,
    /// Their percentiles
    #[arg(long, default_value = "99", value_delimiter = ',', value_parser = parse::percent, help_heading = "Result")]
    metric_percentiles: Vec<f64>,
    /// Write vLLM's result JSON
    #[arg(long, help_heading = "Result")]
    save_result: bool,
    /// Add each request's lengths, times and text
    #[arg(long, help_heading = "Result")]
    save_detailed: bool,
    /// Append the result to the file, as a line
    #[arg(long, help_heading = "Result")]
    append_result: bool,
    /// The result's folder
    #[arg(long, value_name = "DIR", help_heading = "Result")]
    result_dir: Option<PathBuf>,
    /// [default: from the label, rate, model and time]
    #[arg(long, value_name = "FILE", help_heading = "Result")]
    result_filename: Option<PathBuf>,
    /// More keys for the result
    #[arg(long, value_name = "KEY=VALUE", num_args = 1.., value_parser = key_and_value, help_heading = "Result")]
    metadata: Vec<(String, String)>,
    /// The result's label
    #[arg(long, help_heading = "Result")]
    label: Option<String>,

    #[command(flatten)]
    workload: DatasetFlags,
    #[command(flatten)]
    target: Target,
}

fn key_and_value(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(key, value)| (key.trim().into(), value.trim().into()))
        .ok_or("write KEY=VALUE".into())
}

impl Serve {
    pub fn execute(self) -> Result<Exit> {
        let settings = self.settings()?;
        if let Some(folder) = &self.result_dir {
            std::fs::create_dir_all(folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
        }
        let named = self
            .result_filename
            .as_deref()
            .map(|name| self.in_result_dir(name));
        measure(settings, named.as_deref(), |result| {
            if self.save_result || self.append_result {
                self.save(result)
            } else {
                Ok(())
            }
        })
    }

    fn in_result_dir(&self, name: &Path) -> PathBuf {
        self.result_dir
            .as_deref()
            .unwrap_or(Path::new(""))
            .join(name)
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

    fn save(&self, result: &VllmResult) -> Result<()> {
        let date = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S").to_string();
        let rate = if let Rate::PerSecond(rate) = self.request_rate {
            json!(rate)
        } else {
            json!("inf")
        };
        let burstiness = if let Arrivals::Gamma { burstiness } = self.burstiness {
            json!(burstiness)
        } else {
            json!("inf")
        };
        let measured = result.serve(&self.percentile_metrics, &self.metric_percentiles);
        let model = measured["model_id"].as_str().unwrap_or_default().to_owned();
        let mut fields: Map<String, Value> = serde_json::from_value(json!({
            "date": date,
            "endpoint_type": self.target.backend,
            "backend": self.target.backend,
            "label": self.label,
            "tokenizer_id": self.target.tokenizer.as_ref().unwrap_or(&model),
            "num_prompts": self.workload.num_prompts,
            "request_rate": rate,
            "burstiness": burstiness,
            "max_concurrency": self.max_concurrency,
        }))?;
        fields.extend(
            self.metadata
                .iter()
                .map(|(key, value)| (key.clone(), json!(value))),
        );
        fields.extend(measured);
        let details = if self.save_detailed {
            Some(result.details()?)
        } else {
            None
        };
        let saved = ResultFile { fields, details };

        let cap = self
            .max_concurrency
            .map_or_else(String::new, |cap| format!("-concurrency{cap}"));
        let (label, rate) = (
            self.label.as_ref().unwrap_or(&self.target.backend),
            crate::model::plain_text(&rate),
        );
        let usual_name = format!(
            "{label}-{rate}qps{cap}-{}-{date}.json",
            model.rsplit('/').next().unwrap_or_default()
        );
        let path = self.in_result_dir(
            self.result_filename
                .as_deref()
                .unwrap_or(usual_name.as_ref()),
        );
        if !self.append_result {
            return write_json(Some(&path), &saved);
        }
        let line = serde_json::to_string(&saved)?;
        let append = || {
            writeln!(
                std::fs::File::options()
                    .create(true)
                    .append(true)
                    .open(&path)?,
                "{line}"
            )
        };
        append().with_context(|| format!("cannot write {}", path.display()))
    }
}
