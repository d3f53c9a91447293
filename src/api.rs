//! The library's interface. It wraps the crate's own types, so that those stay free to change.

use std::fmt;
use std::path::Path;

use anyhow::anyhow;

use crate::config::{self, Flags};
use crate::progress::Progress;
use crate::{analysis, drivers, secret};

/// What went wrong, and what to try.
#[derive(Debug)]
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

fn public(error: anyhow::Error) -> Error {
    Error(secret::scrub(&format!("{error:#}")))
}

/// Backends, tasks and loads.
#[derive(Clone)]
pub struct Suite(Flags);

impl Suite {
    /// Reads a suite file, or a built-in suite by its name.
    pub fn load(file_or_name: impl AsRef<Path>) -> Result<Suite, Error> {
        config::read(&file_or_name.as_ref().to_string_lossy(), &Flags::default())
            .map(Suite)
            .map_err(public)
    }

    /// Adds a server, written as for `--backend`: `NAME=URL[,KEY=VALUE...]`.
    pub fn backend(mut self, backend: &str) -> Result<Suite, Error> {
        self.0.backend.push(
            backend
                .parse()
                .map_err(|why: String| public(anyhow!(why)))?,
        );
        Ok(self)
    }

    /// Runs the suite into a new run folder. Failed requests are no error: see
    /// [`Summary::is_complete`].
    ///
    /// This blocks, so async code must call it from a thread that may, as with Tokio's
    /// `spawn_blocking`.
    pub fn run(&self, folder: impl AsRef<Path>) -> Result<Summary, Error> {
        let work = || {
            let (settings, baseline) = drivers::with_baseline(Flags {
                out: Some(folder.as_ref().into()),
                ..self.0.clone()
            })?;
            let outcome = drivers::run(
                &config::Suite::resolve(settings)?,
                baseline.as_ref(),
                None,
                &Progress::silent(),
            )?;
            outcome
                .trouble
                .map_or(Ok(Summary(outcome.analysis.summary)), Err)
        };
        work().map_err(public)
    }
}

/// What a run measured.
#[derive(Clone, Debug)]
pub struct Summary(analysis::Summary);

/// The headline numbers of one task, size, backend and load. What was not measured is `None`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CellResult {
    pub task: String,
    pub length: Option<u64>,
    pub backend: String,
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
    pub requests: u64,
    pub failed: u64,
    /// From 0 to 1.
    pub score: Option<f64>,
    /// The score's 95% interval.
    pub score_interval: Option<(f64, f64)>,
    pub median_ttft_ms: Option<f64>,
    pub median_tpot_ms: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
}

impl Summary {
    /// Reads a run folder.
    pub fn open(folder: impl AsRef<Path>) -> Result<Summary, Error> {
        Ok(Summary(
            analysis::Analysis::open(folder.as_ref())
                .map_err(public)?
                .summary,
        ))
    }

    /// Whether every request was sent, answered and scored.
    pub fn is_complete(&self) -> bool {
        self.0.is_complete()
    }

    pub fn results(&self) -> Vec<CellResult> {
        let headline = |result: &analysis::CellResult| CellResult {
            task: result.cell.task.clone(),
            length: result.cell.length,
            backend: result.cell.backend.clone(),
            concurrency: result.cell.load.concurrency(),
            rate: result.cell.load.rate(),
            requests: result.requests.total,
            failed: result.requests.failed,
            score: result.scores.score.as_ref().map(|score| score.mean),
            score_interval: result
                .scores
                .score
                .as_ref()
                .map(|score| (score.low, score.high)),
            median_ttft_ms: result.ttft_ms.as_ref().map(|ttft| ttft.p50),
            median_tpot_ms: result.tpot_ms.as_ref().map(|tpot| tpot.p50),
            output_tokens_per_s: result.output_tokens_per_s,
        };
        self.0.results.iter().map(headline).collect()
    }

    /// What a reader must know before trusting the numbers.
    pub fn warnings(&self) -> Vec<String> {
        self.0
            .warnings
            .iter()
            .map(|warning| warning.message.clone())
            .collect()
    }

    /// Everything, as in `summary.json`.
    pub fn to_json(&self) -> String {
        serde_json::json!(self.0).to_string()
    }
}
