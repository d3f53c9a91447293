//! The library's interface. It wraps the crate's own types, so that those stay free to change.

use std::fmt;
use std::path::Path;

use anyhow::anyhow;

use crate::analysis::{Findings, Verdict};
use crate::config::Flags;
use crate::progress::Progress;
use crate::report::{Focus, Report};
use crate::store::Run;
use crate::{analysis, config, drivers, report, secret};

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
            let (settings, baseline) = drivers::with_baseline(
                Flags {
                    out: Some(folder.as_ref().into()),
                    ..self.0.clone()
                },
                &Progress::silent(),
            )?;
            let outcome = drivers::run(
                &config::ResolvedSuite::resolve(settings)?,
                baseline.as_ref(),
                None,
                &Progress::silent(),
            )?;
            outcome
                .trouble
                .map_or_else(|| Summary::of(&outcome.findings), Err)
        };
        work().map_err(public)
    }
}

/// What a run measured.
#[derive(Clone, Debug)]
pub struct Summary {
    results: Vec<CellResult>,
    verdict: Option<Verdict>,
    is_complete: bool,
    warnings: Vec<String>,
    json: String,
}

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
    /// The forced length of a speed workload's replies.
    pub output_length: Option<u64>,
    /// The whole load as reports name it, such as `c=8`, `batch 4` or `2/s even`. With the task, the
    /// two lengths, the backend and `cache`, it tells a run's cells apart.
    pub load: String,
    /// `cold`, `warm`, `flush` or `nonce`.
    pub cache: String,
    /// The mean KL in nats, from the run's baseline or else from its first backend.
    pub kl: Option<f64>,
    /// The KL's 90% interval.
    pub kl_interval: Option<(f64, f64)>,
}

impl CellResult {
    fn of(result: &analysis::CellSummary, kl: Option<&analysis::Kl>) -> CellResult {
        let (cell, score) = (&result.cell, result.scores.score.as_ref());
        CellResult {
            task: cell.task.clone(),
            length: cell.length,
            backend: cell.backend.clone(),
            concurrency: cell.load.concurrency(),
            rate: cell.load.rate(),
            requests: result.requests.total,
            failed: result.requests.failed,
            score: score.map(|score| score.mean),
            score_interval: score.map(|score| (score.low, score.high)),
            median_ttft_ms: result.ttft_ms.map(|ttft| ttft.p50),
            median_tpot_ms: result.tpot_ms.map(|tpot| tpot.p50),
            output_tokens_per_s: result.output_tokens_per_s,
            output_length: cell.output_length,
            load: cell.load.to_string(),
            cache: cell.cache.to_string(),
            kl: kl.map(|kl| kl.mean),
            kl_interval: kl.and_then(|kl| kl.low.zip(kl.high)),
        }
    }
}

impl Summary {
    /// Reads a run folder.
    pub fn open(folder: impl AsRef<Path>) -> Result<Summary, Error> {
        Run::open(folder.as_ref())
            .and_then(drivers::findings_of)
            .and_then(|findings| Summary::of(&findings))
            .map_err(public)
    }

    fn of(findings: &Findings) -> anyhow::Result<Summary> {
        let (kls, worded) = (
            analysis::kl_by_cell(&findings.compared),
            Report::new(findings, Focus::Results),
        );
        let mut results = Vec::new();
        for (place, result) in findings.subject.results.iter().enumerate() {
            results.push(CellResult::of(result, kls.get(&place).map(|own| &own.kl)));
        }
        Ok(Summary {
            results,
            verdict: findings.compared.verdict,
            is_complete: findings.subject.is_complete(),
            warnings: worded
                .warnings()
                .into_iter()
                .map(|own| own.message)
                .collect(),
            json: report::as_json(&worded)?.to_string(),
        })
    }

    /// The gate's verdict, if the suite has `gate = true`.
    pub fn verdict(&self) -> Option<Verdict> {
        self.verdict
    }

    /// Whether every request was sent, answered and scored.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn results(&self) -> Vec<CellResult> {
        self.results.clone()
    }

    /// What a reader must know before trusting the numbers.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }

    /// Everything, as in `summary.json`.
    pub fn to_json(&self) -> String {
        self.json.clone()
    }
}
