//! Each cell's score, KL and speed over many runs, and the runs at which they shifted for good.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use super::reference::{CellKl, kl_by_cell};
use crate::analysis::cell::CellSummary;
use crate::analysis::compare::{Across, Comparisons, Coverage, pairing};
use crate::analysis::findings::own_gate;
use crate::analysis::reasons::{Measure, Verdict, by_cell};
use crate::analysis::summary::Analysis;
use crate::model::{Cell, FORMAT, KlLimit, Limits, Pass};
use crate::seed;
use crate::stats::{SIGNIFICANCE, Sensitivity, ends_far_off, steps};

#[derive(Default, Serialize)]
pub struct History {
    pub format: u32,
    pub runs: Vec<PastRun>,
    pub series: Vec<Series>,
    /// The earliest comes first.
    pub shifts: Vec<Shift>,
    #[serde(skip)]
    pub omissions: Vec<(String, Omission)>,
}

/// What is left out of a run.
pub enum Omission {
    Unreadable(anyhow::Error),
    ShardOrCopy,
    IncompleteCell(Cell),
    AllKl,
    KlOfCell(Cell),
}

#[derive(Serialize)]
pub struct PastRun {
    pub name: String,
    pub path: String,
    pub created: String,
    pub labels: BTreeMap<String, String>,
    /// Each backend's engine and version.
    pub versions: BTreeMap<String, String>,
    pub models: BTreeMap<String, String>,
    /// Its gate failed, or a server gave a logprob that is no number or passed over its likeliest token.
    pub failed: bool,
    /// It has a cell in which requests failed or are missing.
    pub incomplete: bool,
    /// It asked for KL, but has none for a cell that had one before.
    pub lost_kl: bool,
}

impl PastRun {
    pub fn labels_in_words(&self) -> String {
        let pairs = self
            .labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        Vec::from_iter(pairs).join(", ")
    }
}

/// What a series follows. Values that differ in any of this cannot be held against each other.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Followed {
    #[serde(flatten)]
    pub cell: Cell,
    pub measure: Measure,
    /// A score's name, or what a KL is measured from.
    pub metric: Option<String>,
    /// The revision of a score's rules.
    pub revision: Option<String>,
}

#[derive(Serialize)]
pub struct Series {
    #[serde(flatten)]
    pub of: Followed,
    pub points: Vec<Reading>,
    /// Its last value is far from those before it, which the next run may show to be a shift.
    pub ends_far_off: bool,
}

#[derive(Serialize)]
pub struct Reading {
    pub run: String,
    /// The run's place among the runs.
    #[serde(skip)]
    pub place: usize,
    pub value: f64,
    /// Below this, a KL or a bias is rounding.
    #[serde(skip)]
    pub least: f64,
    /// How many samples or requests it rests on.
    pub samples: u64,
    /// A hash of the cell's prompts, and the mean length of its replies.
    pub prompts: String,
    pub reply_tokens: Option<f64>,
    /// Which tokens a KL covers. A fault can change that, so it must not begin another series.
    pub coverage: Option<Coverage>,
    pub warnings: Vec<&'static str>,
}

#[derive(Serialize)]
pub struct Shift {
    /// The first run at the new level, and the one before it in the series.
    pub run: String,
    pub previous_run: String,
    #[serde(flatten)]
    pub of: Followed,
    pub before: f64,
    pub after: f64,
    pub worse: bool,
    /// The places of the series, and of the shift's first point in it.
    #[serde(skip)]
    pub series: usize,
    #[serde(skip)]
    pub point: usize,
}

/// Reads the runs one at a time. KL is from `baseline`, if one is given.
pub fn history(folders: &[PathBuf], baseline: Option<&Analysis>) -> Result<History> {
    let mut history = History {
        format: FORMAT,
        ..History::default()
    };
    let mut places = HashMap::new();
    let mut cells_with_kl = HashSet::new();
    let (mut first_with_kl, mut seen) = (None, HashSet::new());
    for (folder, name) in folders.iter().zip(names(folders)) {
        let run = match Analysis::open(folder) {
            Ok(run) => run,
            Err(error) => {
                history.omissions.push((name, Omission::Unreadable(error)));
                continue;
            }
        };
        let manifest = &run.run().manifest;
        let is_a_copy = !seen.insert((
            manifest.created.clone(),
            manifest.salt_seed,
            manifest.command.clone(),
        ));
        if run.run().shard().count > 1 || is_a_copy {
            history.omissions.push((name, Omission::ShardOrCopy));
            continue;
        }
        let own = run
            .run()
            .baseline()
            .ok()
            .flatten()
            .map(Analysis::of)
            .transpose()?;
        let kls = kls_of(&run, baseline.or(own.as_ref()), first_with_kl.as_ref())?;
        let failed = has_failed(&run, own.as_ref()) || kls.values().any(|own| own.has_fault);
        if manifest.has(Pass::KL)
            && kls.is_empty()
            && (first_with_kl.is_some() || manifest.baseline.is_some())
        {
            history.omissions.push((name.clone(), Omission::AllKl));
        }
        history.add(&run, name, failed, &kls, &mut places, &mut cells_with_kl);
        if manifest.has(Pass::KL) && first_with_kl.is_none() {
            first_with_kl = Some(run);
        }
    }
    history.find_shifts();
    Ok(history)
}

fn has_failed(run: &Analysis, baseline: Option<&Analysis>) -> bool {
    matches!(own_gate(baseline, run), Ok(Some(gated)) if gated.verdict == Some(Verdict::Fail))
}

/// The folders' own names, or their whole paths if two would share one.
fn names(folders: &[PathBuf]) -> Vec<String> {
    let own_name = |folder: &Path| Some(folder.file_name()?.to_string_lossy().into_owned());
    let mut names = Vec::new();
    for folder in folders {
        match own_name(folder) {
            Some(name) if !names.contains(&name) => names.push(name),
            _ => {
                return folders
                    .iter()
                    .map(|folder| folder.display().to_string())
                    .collect();
            }
        }
    }
    names
}

/// From the first of these that there is: the given baseline, the run's own, its first backend, and
/// the first run. A reference of another date begins another series.
fn kls_of(
    run: &Analysis,
    given: Option<&Analysis>,
    first: Option<&Analysis>,
) -> Result<HashMap<usize, CellKl>> {
    if !run.run().manifest.has(Pass::KL) {
        return Ok(HashMap::new());
    }
    let mut baseline = given;
    // A run whose own baseline is gone is not measured from another in silence.
    if baseline.is_none() && run.manifest().backends.len() == 1 && run.manifest().baseline.is_none()
    {
        baseline = first;
    }
    if baseline.is_some_and(|own| pairing::between(own.run(), run.run()).is_err()) {
        return Ok(HashMap::new());
    }
    let (facts, limits) = (baseline.map(|own| &own.facts), Limits::default());
    let mut kls = kl_by_cell(&Comparisons::of(
        facts,
        &run.facts,
        Some(Across::Backend),
        limits,
    )?);
    if let Some(baseline) = baseline {
        for own in kls.values_mut() {
            own.reference += &format!(" of {}", baseline.run().manifest.created);
        }
    }
    Ok(kls)
}

impl History {
    fn add(
        &mut self,
        run: &Analysis,
        name: String,
        failed: bool,
        kls: &HashMap<usize, CellKl>,
        places: &mut HashMap<Followed, usize>,
        cells_with_kl: &mut HashSet<Cell>,
    ) {
        let warnings = by_cell(&run.warnings, run.results.len());
        let mut lost_kl = false;
        for (cell, result) in run.results.iter().enumerate() {
            // Failed requests would read as a loss of score, or as a gain in speed.
            if !result.is_complete() {
                self.omissions
                    .push((name.clone(), Omission::IncompleteCell(result.cell.clone())));
                continue;
            }
            let kl = kls.get(&cell);
            if kl.is_some() {
                cells_with_kl.insert(result.cell.clone());
            } else if run.run().manifest.has(Pass::KL) && cells_with_kl.contains(&result.cell) {
                lost_kl = true;
                // A run with no KL at all has its own warning.
                if !kls.is_empty() {
                    self.omissions
                        .push((name.clone(), Omission::KlOfCell(result.cell.clone())));
                }
            }
            let mut hashes = String::new();
            for sample in run.run().cell(cell).samples() {
                if let Some(hash) = sample.prompt_hash {
                    hashes.push_str(&hash.to_string());
                }
            }
            let prompts = seed::hash(hashes);
            let answered: u64 = run
                .facts
                .view(cell)
                .facts
                .timed_rounds()
                .map(|round| round.ok)
                .sum();
            let stopped_early = run.run().manifest.cells[cell].stopped_at.is_some();
            for (of, value, samples) in values(result, kl, stopped_early) {
                let mut kinds = Vec::new();
                for warning in &warnings[cell] {
                    if warning.concern.measures().contains(&of.measure) {
                        kinds.push(warning.concern.kind());
                    }
                }
                let measure = of.measure;
                let coverage = match measure {
                    Measure::Kl => kl.map(|own| own.kl.coverage),
                    _ => None,
                };
                let place = *places.entry(of.clone()).or_insert(self.series.len());
                if place == self.series.len() {
                    self.series.push(Series {
                        of,
                        points: Vec::new(),
                        ends_far_off: false,
                    });
                }
                self.series[place].points.push(Reading {
                    run: name.clone(),
                    place: self.runs.len(),
                    value,
                    least: match (measure, kl.and_then(|own| own.kl.twins)) {
                        (Measure::Bias, Some(twins)) => twins.bias_limit(),
                        (Measure::Kl, _) => KlLimit::LEAST_NATS,
                        _ => 0.0,
                    },
                    samples,
                    prompts: prompts.clone(),
                    reply_tokens: result.output_tokens.map(|all| all as f64 / answered as f64),
                    coverage,
                    warnings: kinds,
                });
            }
        }
        let (mut versions, mut models) = (BTreeMap::new(), BTreeMap::new());
        for info in &run.manifest().backends {
            versions.insert(info.name.clone(), info.engine_and_version());
            models.extend(info.model.clone().map(|model| (info.name.clone(), model)));
        }
        self.runs.push(PastRun {
            name,
            path: run.run().name(),
            created: run.run().manifest.created.clone(),
            labels: run.manifest().labels.clone(),
            versions,
            models,
            failed,
            incomplete: !run.is_complete(),
            lost_kl,
        });
    }

    fn find_shifts(&mut self) {
        let level = SIGNIFICANCE / self.series.len() as f64;
        for (place, series) in self.series.iter_mut().enumerate() {
            let measure = series.of.measure;
            let least = series
                .points
                .iter()
                .map(|point| point.least)
                .fold(f64::MAX, f64::min);
            let scaled: Vec<f64> = series
                .points
                .iter()
                .map(|point| to_scale(measure, point.value, least))
                .collect();
            series.ends_far_off = ends_far_off(&scaled, sensitivity(series, level));
            for step in steps(&scaled, sensitivity(series, level)) {
                let more_is_better = matches!(measure, Measure::Score | Measure::Throughput);
                // The last values of a shift are no news.
                series.ends_far_off &= step.at + 3 < scaled.len();
                self.shifts.push(Shift {
                    run: series.points[step.at].run.clone(),
                    previous_run: series.points[step.at - 1].run.clone(),
                    of: series.of.clone(),
                    before: from_scale(measure, step.before, least),
                    after: from_scale(measure, step.after, least),
                    worse: (step.after > step.before) != more_is_better,
                    series: place,
                    point: step.at,
                });
            }
        }
        self.shifts
            .sort_by_key(|shift| self.series[shift.series].points[shift.point].place);
    }
}

/// Each value of a cell, with the number of samples behind it. A cell that stopped early has other
/// samples each night, of which only KL is steady enough to follow.
fn values(
    result: &CellSummary,
    kl: Option<&CellKl>,
    stopped_early: bool,
) -> Vec<(Followed, f64, u64)> {
    let followed = |measure| Followed {
        cell: result.cell.clone(),
        measure,
        metric: None,
        revision: None,
    };
    let mut found = Vec::new();
    if let (Some(score), false) = (&result.scores.score, stopped_early) {
        let of = Followed {
            metric: Some(score.metric.clone()),
            revision: Some(score.revision.clone()),
            ..followed(Measure::Score)
        };
        found.push((of, score.mean, score.samples));
    }
    if let Some(CellKl { kl, reference, .. }) = kl {
        let of = Followed {
            metric: Some(reference.clone()),
            ..followed(Measure::Kl)
        };
        found.push((of.clone(), kl.mean, kl.prompts));
        if let Some(bias) = kl.bias {
            let measure = Measure::Bias;
            found.push((Followed { measure, ..of }, bias.mean, kl.prompts));
        }
    }
    for (measure, value) in [
        (Measure::Throughput, result.output_tokens_per_s),
        (Measure::Ttft, result.ttft_ms.map(|ttft| ttft.p50)),
        (Measure::Tpot, result.tpot_ms.map(|tpot| tpot.p50)),
    ] {
        if let Some(value) = value
            && value > 0.0
            && !stopped_early
        {
            found.push((followed(measure), value, result.requests.ok));
        }
    }
    found
}

/// Speeds, KL and bias vary by a factor, so they are judged on the log scale.
fn to_scale(measure: Measure, value: f64, least: f64) -> f64 {
    match measure {
        Measure::Score => value,
        _ => (value.max(0.0) + least).ln(),
    }
}

fn from_scale(measure: Measure, scaled: f64, least: f64) -> f64 {
    match measure {
        Measure::Score => scaled,
        _ => (scaled.exp() - least).max(0.0),
    }
}

fn sensitivity(series: &Series, level: f64) -> Sensitivity {
    let fewest_samples = series
        .points
        .iter()
        .map(|point| point.samples)
        .min()
        .unwrap_or(1);
    let (least_noise, least_shift) = match series.of.measure {
        // One sample that flips now and then has about this standard deviation.
        Measure::Score => (0.3 / fewest_samples.max(1) as f64, 0.0),
        Measure::Kl | Measure::Bias => (0.1, 2f64.ln()),
        _ => (0.01, 1.03f64.ln()),
    };
    Sensitivity {
        least_noise,
        least_shift,
        level,
    }
}
