//! Bisects for the highest load, or the greatest length, at which each backend holds. Every trial
//! is a run of its own in the search's folder, and a launched server stays up from one trial to the
//! next.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};

use super::fixed::{new_folder_name, open, send_all};
use super::outcome::{Afterwards, finish};
use crate::analysis::{Analysis, Boundary, Findings, SearchResult, Trial};
use crate::backend::BackendSpec;
use crate::config::{Flags, Rate, ResolvedSuite, Settings, TaskFlags};
use crate::model::{FailureKind, LatencyLimits, Limits};
use crate::progress::Progress;
use crate::report::{Focus, Report};
use crate::run::Failed;
use crate::servers::Servers;
use crate::store::Run;
use crate::{analysis, config, report, runtime, secret, store};

const RATE_TRIAL_S: f64 = 10.0;
const FEWEST_IN_A_RATE_TRIAL: f64 = 16.0;

pub struct LoadSearch {
    pub limits: LatencyLimits,
    /// The share of requests that must stay within the limits.
    pub attainment: f64,
    pub by_rate: bool,
    pub range: [f64; 2],
    /// The search ends when the two sides of the boundary are within this share of each other.
    pub precision: f64,
}

pub struct LengthSearch {
    pub from: u64,
    /// By default, the backend's window.
    pub to: Option<u64>,
    pub precision: f64,
}

/// The next value to try, or `None` when the boundary is known well enough. It climbs by doubling,
/// since a trial far beyond the boundary is the costliest.
fn next_value(
    boundary: &Boundary,
    [lowest, highest]: [f64; 2],
    precision: f64,
    round: impl Fn(f64) -> f64,
) -> Option<f64> {
    let next = match (boundary.holds_at, boundary.breaks_at) {
        (None, None) => lowest,
        (Some(holds), None) => (holds * 2.0).min(highest),
        (Some(holds), Some(breaks)) if breaks > holds * (1.0 + precision) => {
            round((holds * breaks).sqrt())
        }
        (_, Some(_)) => return None,
    };
    boundary
        .trials
        .iter()
        .all(|trial| trial.value != next)
        .then_some(next)
}

struct Trials<'a> {
    flags: &'a Flags,
    servers: Servers,
    folder: PathBuf,
    count: usize,
    progress: &'a Progress,
}

impl<'a> Trials<'a> {
    fn new(flags: &'a Flags, progress: &'a Progress) -> Result<Trials<'a>> {
        let settings = Settings::of(flags);
        let folder = settings.out.clone().unwrap_or_else(new_folder_name);
        let is_taken = std::fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some());
        ensure!(
            !is_taken,
            "{} already exists and is never overwritten; choose another --out",
            folder.display()
        );
        ensure!(
            settings.shard.is_none() && settings.baseline.is_none() && !settings.gate,
            "a search takes no --shard, --baseline or --gate; leave them out"
        );
        Ok(Trials {
            flags,
            servers: Servers::new(&settings, progress),
            folder,
            count: 0,
            progress,
        })
    }

    fn suite(
        &self,
        backend: Vec<BackendSpec>,
        options: TaskFlags,
        out: Option<PathBuf>,
    ) -> Result<ResolvedSuite> {
        let settings = Flags {
            launch: None,
            has_typed_limit: false,
            ..self.flags.clone()
        }
        .overridden_by(&Flags {
            backend,
            options,
            out,
            ..Flags::default()
        })?;
        let suite = ResolvedSuite::resolve(settings)?;
        ensure!(
            suite.work.len() == 1
                && suite.work[0].loads.len() == 1
                && suite.settings.caches.len() == 1,
            "a search takes one task, at one size and one load; shorten its lists"
        );
        Ok(suite)
    }

    fn run(
        &mut self,
        backend: &BackendSpec,
        options: TaskFlags,
        baseline: Option<&Run>,
    ) -> Result<Findings> {
        self.count += 1;
        let folder = self.folder.join(format!("trial-{}", self.count));
        let suite = self.suite(vec![backend.clone()], options, Some(folder))?;
        let mut session = open(&suite, &mut self.servers, baseline, None, self.progress)?;
        let sent = send_all(&mut session, Failed::Keep);
        let outcome = finish(session, sent, Afterwards::KeepServers)?;
        runtime::check_interrupt()?;
        match outcome.trouble {
            Some(trouble) => Err(trouble),
            None => Ok(outcome.findings),
        }
    }

    fn latest(&self, value: f64, holds: bool, doubtful: bool, finding: String) -> Trial {
        Trial {
            value,
            holds,
            doubtful,
            finding,
            run: format!("trial-{}", self.count),
        }
    }

    /// Trouble after the first trial ends one backend's search, and keeps what is known.
    fn bisect(
        &mut self,
        boundary: &mut Boundary,
        next: impl Fn(&Boundary) -> Option<f64>,
        mut try_at: impl FnMut(&mut Self, f64) -> Result<Trial>,
    ) -> Result<()> {
        while let Some(value) = next(boundary) {
            match try_at(self, value) {
                Ok(trial) => {
                    self.progress.note(format!(
                        "{} at {value}: {}",
                        boundary.backend, trial.finding
                    ));
                    boundary.add(trial);
                }
                Err(error) if !self.folder.join("trial-1").exists() => return Err(error),
                Err(error) => {
                    boundary.stopped = Some(secret::scrub(&format!("{error:#}")));
                    break;
                }
            }
        }
        Ok(())
    }

    fn conclude(self, findings: SearchResult) -> Result<(SearchResult, PathBuf)> {
        store::replace_file(
            &self.folder.join("search.json"),
            store::pretty_json(&findings)?.as_bytes(),
        )?;
        Ok((findings, self.folder))
    }
}

fn backends_of(settings: &Flags) -> Result<Vec<BackendSpec>> {
    let backends = config::backends(settings)?;
    ensure!(
        !backends.is_empty(),
        "no backend was given; add --backend NAME=URL"
    );
    Ok(backends)
}

pub fn search_load(
    settings: &Flags,
    search: &LoadSearch,
    progress: &Progress,
) -> Result<(SearchResult, PathBuf)> {
    let settings = &Flags {
        goodput: Some(search.limits),
        ..settings.clone()
    };
    let mut trials = Trials::new(settings, progress)?;
    ensure!(
        search.range[0] <= search.range[1],
        "--from is above --to; swap them"
    );
    let round = |value: f64| {
        if search.by_rate {
            (value * 100.0).round() / 100.0
        } else {
            value.round()
        }
    };
    ensure!(
        round(search.range[0]) > 0.0,
        "--from is too low; give a concurrency of at least 1, or a rate of at least 0.01"
    );
    // A fixed number of requests would turn a high rate into one short burst.
    let duration_at = |rate: f64| {
        (settings.options.requests.is_none() && settings.options.duration.is_none())
            .then(|| RATE_TRIAL_S.max(FEWEST_IN_A_RATE_TRIAL / rate))
    };
    let options_at = |value: f64| match search.by_rate {
        true => TaskFlags {
            rate: vec![Rate::PerSecond(value)],
            concurrency: settings.options.concurrency.clone(),
            duration: duration_at(value),
            ..TaskFlags::default()
        },
        // With too few requests a high concurrency would hold without being reached.
        false => TaskFlags {
            concurrency: vec![value as u32],
            waves: settings.options.waves.or(Some(4)),
            ..TaskFlags::default()
        },
    };
    let mut findings = SearchResult::new(if search.by_rate {
        "rate"
    } else {
        "concurrency"
    });
    for backend in backends_of(settings)? {
        let mut boundary = Boundary::new(&backend.name);
        trials.bisect(
            &mut boundary,
            |boundary| next_value(boundary, search.range.map(round), search.precision, round),
            |trials, value| {
                let findings = trials.run(&backend, options_at(value), None)?;
                let (trial, result) = (&findings.subject, &findings.subject.results[0]);
                let holds = analysis::holds_load(trial, value, search.attainment)?;
                let is_shed = |kind: &FailureKind| {
                    matches!(kind, FailureKind::Overloaded | FailureKind::Timeout)
                };
                ensure!(
                    result.requests.ok > 0 || result.failures.keys().any(is_shed),
                    report::why_incomplete(&Report::new(&findings, Focus::Results))
                );
                Ok(trials.latest(value, holds, false, report::load_trial(trial)))
            },
        )?;
        findings.backends.push(boundary);
    }
    trials.conclude(findings)
}

pub fn search_length(
    settings: &Flags,
    search: &LengthSearch,
    progress: &Progress,
) -> Result<(SearchResult, PathBuf)> {
    const DEFAULT_SAMPLES: u64 = 20;
    const GRAIN: f64 = 64.0;
    let mut trials = Trials::new(settings, progress)?;
    let options_at = |length: f64| TaskFlags {
        lengths: vec![length as u64],
        samples: settings.options.samples.or(Some(DEFAULT_SAMPLES)),
        ..TaskFlags::default()
    };
    ensure!(
        search.to.is_none_or(|to| search.from <= to),
        "--from is above --to; lower it"
    );
    let backends = backends_of(settings)?;
    let work = trials
        .suite(backends.clone(), options_at(search.from as f64), None)?
        .work
        .remove(0);
    ensure!(
        work.kind.length().is_some() && !work.task.is_speed_workload(),
        "{} cannot be generated at a length; choose a task such as passkey",
        work.label
    );
    let limits = work.limits;
    ensure!(
        limits.min_score.is_some() || backends.len() > 1,
        "give a minimum with --min-score PERCENT, or a baseline as the first of several backends"
    );
    let (baseline, candidates) =
        if limits.min_score.is_some() && (!limits.need_a_baseline() || backends.len() == 1) {
            (None, &backends[..])
        } else {
            (backends.first(), &backends[1..])
        };

    let mut findings = SearchResult::new("length");
    let mut baseline_runs: Vec<(f64, Findings)> = Vec::new();
    for backend in candidates {
        let mut boundary = Boundary::new(&backend.name);
        // Known after the first trial, which is when a launched server first tells it.
        let window = std::cell::Cell::new(search.to);
        let range = || {
            [search.from, window.get().unwrap_or(0).max(search.from)].map(|length| length as f64)
        };
        trials.bisect(
            &mut boundary,
            |boundary| {
                next_value(boundary, range(), search.precision, |length| {
                    (length / GRAIN).round() * GRAIN
                })
            },
            |trials, length| {
                if let Some(baseline) = baseline
                    && baseline_runs.iter().all(|(at, _)| *at != length)
                {
                    baseline_runs.push((
                        length,
                        complete(trials.run(baseline, options_at(length), None)?)?,
                    ));
                }
                let against = baseline_runs
                    .iter()
                    .find(|(at, _)| *at == length)
                    .map(|(_, findings)| &findings.subject);
                let trial = complete(trials.run(
                    backend,
                    options_at(length),
                    against.map(Analysis::run),
                )?)?;
                let servers = against
                    .into_iter()
                    .chain([&trial.subject])
                    .flat_map(|run| &run.manifest().backends);
                let told = servers
                    .flat_map(|info| [info.context, info.max_prompt])
                    .flatten()
                    .min();
                window.set(Some(search.to.or(told).context(
                    "the backend tells no window; say how far to go with --to LENGTH",
                )?));
                let gated =
                    Findings::of_gate(trial.baseline, trial.subject, None, Limits::default())?;
                let worded = Report::new(&gated, Focus::Comparisons);
                let (holds, doubtful) = analysis::holds_length(&gated)
                    .map_err(|check| anyhow!("at {length} tokens, {}", worded.message(check)))?;
                Ok(trials.latest(length, holds, doubtful, report::length_trial(&worded)))
            },
        )?;
        findings.backends.push(boundary);
    }
    trials.conclude(findings)
}

/// A failed request says nothing about accuracy.
fn complete(trial: Findings) -> Result<Findings> {
    ensure!(
        trial.subject.is_complete(),
        report::why_incomplete(&Report::new(&trial, Focus::Results))
    );
    Ok(trial)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_boundary_is_found_exactly_and_in_few_trials() {
        for limit in [1.0, 5.0, 37.0, 256.0] {
            let mut boundary = Boundary::new("a");
            while let Some(value) = next_value(&boundary, [1.0, 256.0], 0.0, f64::round) {
                boundary.add(Trial {
                    value,
                    holds: value <= limit,
                    doubtful: false,
                    finding: String::new(),
                    run: String::new(),
                });
            }
            assert_eq!(boundary.holds_at, Some(limit));
            assert!(
                boundary.trials.len() <= 12,
                "{limit}: {}",
                boundary.trials.len()
            );
        }
    }
}
