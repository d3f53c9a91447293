//! The flags that say what goes in the result file of `bench serve`, and where that is written.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::measure::write_json;
use crate::compat::{Details, VllmResult};
use crate::config::parse;
use crate::model::plain_text;
use crate::store::json_line;

#[derive(clap::Args)]
#[command(next_help_heading = "Result")]
pub struct ResultFlags {
    /// The measures in the result JSON
    #[arg(long, default_value = "ttft,tpot,itl", value_delimiter = ',')]
    #[arg(value_parser = ["ttft", "tpot", "itl", "e2el"])]
    percentile_metrics: Vec<String>,
    /// Their percentiles
    #[arg(long, default_value = "99", value_delimiter = ',', value_parser = parse::percent)]
    metric_percentiles: Vec<f64>,
    /// Write vLLM's result JSON
    #[arg(long)]
    save_result: bool,
    /// Add each request's lengths, times and text
    #[arg(long)]
    save_detailed: bool,
    /// Append the result to the file, as a line
    #[arg(long)]
    append_result: bool,
    /// The result's folder
    #[arg(long, value_name = "DIR")]
    result_dir: Option<PathBuf>,
    /// [default: from the label, rate, model and time]
    #[arg(long, value_name = "FILE")]
    result_filename: Option<PathBuf>,
    /// More keys for the result
    #[arg(long, value_name = "KEY=VALUE", num_args = 1.., value_parser = key_and_value)]
    metadata: Vec<(String, String)>,
    /// The result's label
    #[arg(long)]
    pub label: Option<String>,
}

#[derive(Serialize)]
struct ResultFile {
    #[serde(flatten)]
    fields: Map<String, Value>,
    #[serde(flatten)]
    details: Option<Details>,
}

fn key_and_value(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) => Ok((key.trim().into(), value.trim().into())),
        None => Err("write KEY=VALUE".into()),
    }
}

impl ResultFlags {
    /// Makes the result's folder, and returns the file's path if the user named one.
    pub fn prepare(&self) -> Result<Option<PathBuf>> {
        if let Some(folder) = &self.result_dir {
            std::fs::create_dir_all(folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
        }
        Ok(self.result_filename.as_deref().map(|name| self.path(name)))
    }

    fn path(&self, name: &Path) -> PathBuf {
        self.result_dir.clone().unwrap_or_default().join(name)
    }

    /// `settings` are the keys that say what was run.
    pub fn save(&self, settings: Map<String, Value>, result: &VllmResult) -> Result<()> {
        if !self.save_result && !self.append_result {
            return Ok(());
        }
        let path = match &self.result_filename {
            Some(name) => self.path(name),
            None => self.path(usual_name(&settings, result.model()).as_ref()),
        };
        let file = self.contents(settings, result)?;
        if !self.append_result {
            return write_json(Some(&path), &file);
        }
        let line = json_line(&file)?;
        File::options()
            .create(true)
            .append(true)
            .open(&path)
            .and_then(|mut results| results.write_all(&line))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// What was measured replaces any metadata of the same name.
    fn contents(&self, mut fields: Map<String, Value>, result: &VllmResult) -> Result<ResultFile> {
        for (key, value) in &self.metadata {
            fields.insert(key.clone(), json!(value));
        }
        fields.extend(result.serve(&self.percentile_metrics, &self.metric_percentiles));
        let mut details = None;
        if self.save_detailed {
            let lists = json!(Details::default());
            fields.retain(|key, _| lists.get(key).is_none());
            details = Some(result.details()?);
        }
        Ok(ResultFile { fields, details })
    }
}

fn usual_name(settings: &Map<String, Value>, model: &str) -> String {
    let text = |key: &str| plain_text(&settings[key]);
    let label = match settings["label"] {
        Value::Null => text("backend"),
        _ => text("label"),
    };
    let cap = match &settings["max_concurrency"] {
        Value::Null => String::new(),
        cap => format!("-concurrency{cap}"),
    };
    let model = model.rsplit('/').next().unwrap_or_default();
    format!(
        "{label}-{}qps{cap}-{model}-{}.json",
        text("request_rate"),
        text("date")
    )
}
