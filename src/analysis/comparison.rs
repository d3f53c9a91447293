//! Two cells side by side: parity, the change in score, and the ratios of speed.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::difference::{Difference, differences, score_alike, work_differences};
use super::gate::{Check, Verdict};
use super::pairing::{self, Across, Pairing};
use super::parity::{self, Class, Parity, Parted};
use super::side::Side;
use super::speed::{self, Speed};
use super::warning::{Finding, Measure, Warning};
use super::{caveats, scores, some_of, speculation};
use crate::model::{Cache, Cell, FORMAT, Limits, Load, Mark, Run};
use crate::stats::{CHANGE_LEVEL, PairedScores, SIGNIFICANCE};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Comparisons {
    pub format: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    pub across: Across,
    pub comparisons: Vec<Comparison>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_checked: Vec<String>,
    /// Where speculative decoding stops paying.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub speculation: Vec<String>,
    pub warnings: Vec<Warning>,
    /// Cells of the baseline run that the other lacks.
    #[serde(skip)]
    pub missing_cells: Vec<Cell>,
}

impl Comparisons {
    /// Whether every request was sent, answered and scored.
    pub fn is_complete(&self) -> bool {
        let lost = |comparison: &Comparison| comparison.failed.iter().chain(&comparison.missing).sum::<u64>();
        self.missing_cells.is_empty()
            && self.comparisons.iter().all(|comparison| lost(comparison) == 0)
            && !self.checks.iter().any(|check| check.is_about_missing_work())
    }
}

/// The conditions are the candidate's. Pairs of numbers are baseline, then candidate.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Comparison {
    pub task: String,
    pub length: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_length: Option<u64>,
    pub load: Load,
    pub cache: Cache,
    pub baseline: String,
    pub candidate: String,
    /// Names that tell the two sides apart even when they are one backend.
    pub labels: [String; 2],
    /// Samples that both sides answered.
    pub pairs: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    pub level: f64,
    pub parity: Option<Parity>,
    pub score: Option<ScoreChange>,
    pub speed: Option<Speed>,
    pub settings_that_differ: Vec<Difference>,
    pub unpaired: Vec<String>,
    pub failed: [u64; 2],
    /// Requests that were not sent, or not scored.
    pub missing: [u64; 2],
    /// Samples whose text changed between one side's own rounds.
    pub noise_floor: [Option<u64>; 2],
    pub parted: Vec<Parted>,
    #[serde(skip)]
    pub context: Context,
}

/// What the gate and reports need beyond the numbers.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub cell: Cell,
    /// The places of the two cells in their runs.
    pub cells: [usize; 2],
    pub limits: Limits,
    pub is_scored: bool,
    pub baseline_cut_off: f64,
    /// Why scores, or texts, cannot be compared.
    pub score_trouble: Option<String>,
    pub parity_trouble: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ScoreChange {
    pub metric: String,
    pub baseline: f64,
    pub candidate: f64,
    pub change: f64,
    pub low: f64,
    pub high: f64,
    /// One-sided, for a loss.
    pub p: f64,
    /// The samples that got worse, and better, the largest change first.
    pub lost: Vec<String>,
    pub gained: Vec<String>,
    #[serde(skip)]
    pub paired: PairedScores,
    #[serde(skip)]
    beyond_noise: bool,
}

impl ScoreChange {
    pub fn of(metric: &str, mut pairs: Vec<(&str, f64, f64)>) -> Option<ScoreChange> {
        let mean = |side: fn(&(&str, f64, f64)) -> f64| crate::stats::mean(&Vec::from_iter(pairs.iter().map(side)));
        let (baseline, candidate) = (mean(|pair| pair.1)?, mean(|pair| pair.2)?);
        let paired = PairedScores::new(pairs.iter().map(|(_, before, after)| (*before, *after)));
        let (least_drop, most_drop) = paired.drop_interval();
        pairs.sort_by(|a, b| (b.1 - b.2).abs().total_cmp(&(a.1 - a.2).abs()));
        let moved = |sign: f64| {
            pairs
                .iter()
                .filter(|(_, before, after)| (after - before) * sign > 1e-9)
                .map(|(id, ..)| (*id).to_owned())
                .collect()
        };
        let (change, p) = (0.0 - paired.drop(), paired.p_value());
        // With few flips the interval can leave out 0 though the exact test finds nothing.
        let p_of_gain = || PairedScores::new(pairs.iter().map(|(_, before, after)| (*after, *before))).p_value();
        let beyond_noise = (least_drop > 0.0 && p <= SIGNIFICANCE) || (most_drop < 0.0 && p_of_gain() <= SIGNIFICANCE);
        Some(ScoreChange {
            beyond_noise,
            metric: metric.into(),
            baseline,
            candidate,
            change,
            low: -most_drop,
            high: -least_drop,
            p,
            lost: moved(-1.0),
            gained: moved(1.0),
            paired,
        })
    }

    pub fn is_beyond_noise(&self) -> bool {
        self.beyond_noise
    }
}

/// Within one run, or with `candidate` between two. `limits` stand over those that the runs were made with.
pub fn compare(baseline: &Run, candidate: Option<&Run>, across: Option<Across>, limits: Limits) -> Result<Comparisons> {
    ensure!(
        candidate.is_none() || across.is_none_or(|across| across == Across::Backend),
        "--across pairs the cells of one run; give one run"
    );
    let Pairing { across, sides, missing, extra } = candidate
        .map_or_else(|| Ok(pairing::within(baseline, across)), |candidate| pairing::between(baseline, candidate))?;
    let (mut comparisons, mut warnings) = (Vec::new(), Vec::new());
    for (before, after) in sides {
        let limits = limits.or(after.workload().limits).or(before.workload().limits);
        let (comparison, found) = compare_cells([before, after], across, limits);
        let subject = comparison.subject();
        warnings.extend(found.into_iter().map(|finding| Warning::on(&subject, &[comparisons.len()], finding)));
        comparisons.push(comparison);
    }
    if comparisons.iter().any(|comparison| {
        comparison
            .speed
            .iter()
            .flat_map(Speed::measures)
            .any(|(_, ratio)| ratio.ratio.is_some() && ratio.may_have_drifted)
    }) {
        let message = "the two sides did not take turns, so their speeds also differ by whatever drifted in between; state an allowance with --drift PERCENT";
        warnings.push(Warning {
            about: (0..comparisons.len()).collect(),
            measures: vec![Measure::Throughput, Measure::Ttft, Measure::Tpot, Measure::E2e],
            ..Warning::general("drift", message.into())
        });
    }
    for (cells, lacking) in
        [(&missing, "the candidate run"), (&extra, "the baseline")].into_iter().filter(|(cells, _)| !cells.is_empty())
    {
        warnings.push(Warning::general(
            "cells_unpaired",
            format!("{lacking} lacks {}", some_of(&Vec::from_iter(cells.iter().map(Cell::to_string)))),
        ));
    }
    let run = candidate.unwrap_or(baseline);
    let speculation =
        if across == Across::Backend { speculation::limits(&comparisons, baseline, run) } else { Vec::new() };
    Ok(Comparisons {
        format: FORMAT,
        verdict: None,
        across,
        comparisons,
        checks: Vec::new(),
        not_checked: Vec::new(),
        speculation,
        warnings,
        missing_cells: missing,
    })
}

impl Comparison {
    /// Names the comparison in a sentence.
    pub fn subject(&self) -> String {
        let cell = &self.context.cell;
        format!("{} ({}), {} against {}", cell.work_label(), cell.load_label(), self.labels[1], self.labels[0])
    }
}

fn labels(sides: [Side; 2], across: Across) -> [String; 2] {
    let names = sides.map(|side| side.cell().backend.clone());
    match across {
        Across::Backend if names[0] == names[1] => [format!("{} (baseline)", names[0]), names[1].clone()],
        Across::Backend => names,
        Across::Load => sides.map(|side| format!("{} at {}", side.cell().backend, side.cell().load)),
        Across::Cache => sides.map(|side| format!("{} {}", side.cell().backend, side.cell().cache)),
        Across::Round => {
            sides.map(|side| format!("{} round {}", side.cell().backend, side.only_round.unwrap_or(0) + 1))
        }
    }
}

fn compare_cells(sides: [Side; 2], across: Across, limits: Limits) -> (Comparison, Vec<Finding>) {
    let [before, after] = sides;
    let mut found = Vec::new();
    let (pairs, mut unpaired) = pairing::sample_pairs(before, after);
    // Loads of a speed workload, and timed runs, reach different numbers of samples by design.
    if before.workload().forced && across == Across::Load && !pairs.is_empty() {
        unpaired.clear();
    } else if sides.iter().any(|side| side.planned().duration_s.is_some()) {
        unpaired = pairing::planned_apart(before, after);
    }
    if !unpaired.is_empty() {
        let message = format!(
            "{} samples do not pair, having another prompt or answer, or only one side ({})",
            unpaired.len(),
            some_of(&unpaired)
        );
        found.push(Finding("samples_unpaired", &[Measure::Score, Measure::Parity], message));
    }
    if pairs.iter().any(|(a, b)| a.entry.prompt_hash.is_none() || b.entry.prompt_hash.is_none()) {
        found.push(Finding(
            "paired_by_id",
            &[Measure::Score, Measure::Parity],
            "imported files have no prompts, so samples are paired by id alone".into(),
        ));
    }

    let metrics = sides.map(|side| side.workload().metrics.first());
    let score_trouble = match metrics {
        [Some(a), Some(b)] if a != b => Some(format!(
            "the scorers differ ({} {} against {} {}); score both alike with `paribench score RUN --scorer-revision`",
            a.name, a.revision, b.name, b.revision
        )),
        [Some(_), Some(_)] if !score_alike(sides) => {
            Some("the scorers' settings differ; score both alike with `paribench score RUN --task FILE`".into())
        }
        _ => None,
    };
    found.extend(score_trouble.clone().map(|message| Finding("scorers_differ", &[Measure::Score], message)));
    let score = metrics[0]
        .filter(|_| score_trouble.is_none())
        .and_then(|metric| ScoreChange::of(&metric.name, pairing::score_pairs(&pairs, &metric.name)));

    let greedy = sides.iter().all(|side| side.run.manifest.greedy);
    // Past a forced end-of-sequence, engines write different things by design.
    let has_parity = greedy && !before.workload().forced;
    let (mut counts, mut parted) = (Parity::default(), Vec::new());
    for pair in pairs
        .iter()
        .filter(|_| has_parity)
        .filter_map(|(a, b)| parity::of_sample(sides, [a, b], limits.tie_tolerance()))
    {
        counts.add(pair.class);
        parted.extend((pair.class != Class::Identical).then_some(pair));
    }
    let no_logprobs = sides
        .into_iter()
        .find_map(|side| Some(format!("on {}, {}", side.cell().backend, caveats::logprobs_trouble(side)?)));
    found.extend(no_logprobs.clone().map(|message| Finding("logprobs_unsupported", &[Measure::Parity], message)));
    found.extend(parity_findings(sides, &parted));

    let (speed, unequal) = speed::compare(sides, across, limits.drift, unpaired.is_empty());
    found.extend(unequal);
    let own_scores = sides.map(scores::of);
    let answered = |answers: &super::side::Answers| answers.rounds.iter().any(|(record, _)| record.response.is_ok());
    let cell = after.cell();
    let comparison = Comparison {
        task: cell.task.clone(),
        length: cell.length,
        output_length: cell.output_length,
        load: cell.load,
        cache: cell.cache,
        baseline: before.cell().backend.clone(),
        candidate: cell.backend.clone(),
        labels: labels(sides, across),
        pairs: pairs.iter().filter(|(a, b)| answered(a) && answered(b)).count() as u64,
        verdict: None,
        level: CHANGE_LEVEL,
        parity: has_parity.then_some(counts),
        score,
        speed,
        settings_that_differ: before
            .backend()
            .zip(after.backend())
            .map(|(a, b)| differences(a, b))
            .into_iter()
            .flatten()
            .chain(work_differences(sides))
            .collect(),
        unpaired,
        failed: sides.map(Side::failed),
        missing: [0, 1].map(|side| sides[side].missing() + own_scores[side].unscored),
        noise_floor: sides.map(|side| parity::unstable(side).filter(|_| has_parity)),
        parted,
        context: Context {
            cell: cell.clone(),
            cells: sides.map(|side| side.index),
            limits,
            is_scored: metrics[0].is_some(),
            baseline_cut_off: own_scores[0].shares.get(&Mark::CutOff).copied().unwrap_or(0.0),
            score_trouble,
            parity_trouble: no_logprobs
                .or((!greedy).then(|| "answers were sampled, so their texts are not compared".into())),
        },
    };
    (comparison, found)
}

fn parity_findings(sides: [Side; 2], parted: &[Parted]) -> Vec<Finding> {
    let mut found = Vec::new();
    let setups = parted.iter().filter(|pair| pair.class == Class::Setup).count();
    if setups > 0 {
        let names = sides.map(|side| side.cell().backend.clone());
        let same_run = std::ptr::eq(sides[0].run, sides[1].run);
        let note = sides[1]
            .run
            .manifest
            .setups
            .iter()
            .find(|note| same_run && note.workload == sides[1].planned().workload && note.backends == names);
        let place = note.map_or_else(String::new, |note| format!("; {note}"));
        found.push(Finding("setup", &[Measure::Parity], format!("the servers saw different prompts for {setups} samples{place}. --token-ids rules out tokenizers and templates")));
    }
    let unreproduced = parted.iter().filter(|pair| pair.note.as_deref() == Some(parity::NOT_REPRODUCED)).count();
    if unreproduced > 0 {
        found.push(Finding("not_reproduced", &[Measure::Parity], format!("the logprobs pass did not reproduce {unreproduced} differences: they may depend on the batch, or on speculation")));
    }
    found
}
