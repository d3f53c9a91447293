//! Two cells side by side: parity, the change in score, and the ratios of speed.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::comparability::{Comparability, token_ids_may_help};
use super::differences::settings_that_differ;
use super::kl::{Kl, KlDoubts, distance};
use super::pairing::Across;
use super::parity::{
    CallDoubts, Class, DifferingPair, FirstDifference, Note, Parity, calls, classes, tokenization,
};
use super::score::{Repeats, ScoreChange, repeats};
use super::speculation::SpeedUp;
use super::speed::{Speed, ratios};
use super::{pairing, speculation};
use crate::analysis::cell::CellView;
use crate::analysis::reasons::{Caveats, Check, Measure, Verdict, Warning, WarningKind};
use crate::analysis::summary::Analysis;
use crate::model::{Cache, Cell, FORMAT, Limits, Load, Mark, Pass, SampleEntry};
use crate::servers::SettingDifference;
use crate::stats::CHANGE_LEVEL;
use crate::wording::some_of;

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
    /// The limits that stood over those of the runs.
    #[serde(skip)]
    pub given_limits: Limits,
}

impl Comparisons {
    /// Whether every request was sent, answered and scored.
    pub fn is_complete(&self) -> bool {
        let lost = |comparison: &Comparison| {
            comparison
                .failed
                .iter()
                .chain(&comparison.missing)
                .sum::<u64>()
        };
        self.missing_cells.is_empty()
            && self
                .comparisons
                .iter()
                .all(|comparison| lost(comparison) == 0)
            && !self
                .checks
                .iter()
                .any(|check| check.is_about_missing_work())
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
    pub kl: Option<Kl>,
    pub score: Option<ScoreChange>,
    /// The further metrics of a label-free task, each on the samples that it fits.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_scores: Vec<ScoreChange>,
    pub speed: Option<Speed>,
    pub settings_that_differ: Vec<SettingDifference>,
    pub unpaired: Vec<String>,
    pub failed: [u64; 2],
    /// Requests that were not sent, or not scored.
    pub missing: [u64; 2],
    /// Samples whose text changed between one side's own rounds.
    #[serde(rename = "noise_floor")]
    pub unstable: [Option<u64>; 2],
    /// These can be many and long, so they are filled in only for JSON, by `with_every_difference`.
    #[serde(rename = "parted")]
    pub first_differences: Vec<FirstDifference>,
    #[serde(skip)]
    pub context: ComparisonContext,
}

/// What the gate and reports need beyond the numbers.
#[derive(Clone, Debug, Default)]
pub struct ComparisonContext {
    /// The samples of the baseline's run, and which workload of them is this one's.
    pub samples: Arc<Vec<Vec<SampleEntry>>>,
    pub workload: usize,
    /// The pairs of answers that are not identical, in the order of the baseline's samples.
    pub differing: Vec<DifferingPair>,
    /// The place of each of those, by the place of the candidate's sample.
    pub differing_by_candidate: HashMap<u32, u32>,
    pub cell: Cell,
    /// The places of the two cells in their runs.
    pub cells: [usize; 2],
    pub limits: Limits,
    pub is_scored: bool,
    pub is_speed_workload: bool,
    pub label_free: bool,
    /// The headline holds each reply's calls against the right ones.
    pub scores_calls: bool,
    pub baseline_cut_off: f64,
    /// Why scores, or texts, cannot be compared.
    pub score_trouble: Option<String>,
    pub parity_trouble: Option<String>,
    pub repeats: Repeats,
    pub kl_doubts: KlDoubts,
    pub call_doubts: CallDoubts,
    /// Whether each side's run has the logprobs pass.
    pub has_logprobs: [bool; 2],
    pub given: GivenFlags,
    /// The candidate tokenizes prompts unlike the baseline, and no answer of its own shows the
    /// effect.
    pub untried_tokenizer: Option<String>,
    pub sequence: Option<Sequence>,
}

/// What the runs were made with, so that no message advises it again.
#[derive(Clone, Copy, Debug, Default)]
pub struct GivenFlags {
    pub token_ids: bool,
    pub tokenizer: bool,
    pub equal_work: bool,
    pub rounds: bool,
}

/// How far a cell of a run with `--stop-early` got.
#[derive(Clone, Debug, Default)]
pub struct Sequence {
    /// The samples that it would have had in the end, and those that it was sent.
    pub planned: u64,
    pub sent: u64,
    pub drops: Vec<f64>,
}

/// Within one run, or with `candidate` between two. `limits` stand over those that the runs were
/// made with.
pub fn compare(
    baseline: &Analysis,
    candidate: Option<&Analysis>,
    across: Option<Across>,
    limits: Limits,
) -> Result<Comparisons> {
    let pairing = match candidate {
        Some(candidate) => {
            ensure!(
                across.is_none_or(|across| across == Across::Backend),
                "--across pairs the cells of one run; give one run"
            );
            pairing::between(baseline.run(), candidate.run())?
        }
        None => pairing::within(
            baseline.run(),
            across.unwrap_or_else(|| pairing::first_useful(baseline.run())),
        ),
    };
    let runs = [&baseline.facts, &candidate.unwrap_or(baseline).facts];
    let mut compared = Comparisons {
        format: FORMAT,
        across: pairing.across,
        given_limits: limits,
        ..Comparisons::default()
    };

    let mut speed_ups = Vec::new();
    for (place, pair) in pairing.pairs.iter().enumerate() {
        let [before, after] = pair.cells;
        let sides = match pair.later_round {
            Some(round) => [
                runs[0].view_of_round(before, 0)?,
                runs[1].view_of_round(after, round)?,
            ],
            None => [runs[0].view(before), runs[1].view(after)],
        };
        let limits = limits
            .or(sides[1].workload().limits)
            .or(sides[0].workload().limits);
        let (comparison, caveats) = compare_cells(sides, pairing.across, limits)?;
        if pairing.across == Across::Backend {
            speed_ups.push(SpeedUp {
                sides,
                gain: comparison.speed.as_ref().and_then(Speed::speed_up),
            });
        }
        compared
            .warnings
            .extend(caveats.into_warnings(comparison.subject(), &[place]));
        compared.comparisons.push(comparison);
    }

    compared.speculation = speculation::limits(&speed_ups, runs);
    compared
        .warnings
        .extend(drift_warning(&compared.comparisons));
    for (cells, lacking) in [
        (&pairing.missing, "the candidate run"),
        (&pairing.extra, "the baseline"),
    ] {
        if !cells.is_empty() {
            let message = format!("{lacking} lacks {}", some_of(cells));
            compared
                .warnings
                .push(Warning::general(WarningKind::CellsUnpaired, message));
        }
    }
    compared.missing_cells = pairing.missing;
    Ok(compared)
}

fn drift_warning(comparisons: &[Comparison]) -> Option<Warning> {
    let mut ratios = comparisons
        .iter()
        .flat_map(|comparison| &comparison.speed)
        .flat_map(Speed::measures);
    if !ratios.any(|(_, ratio)| ratio.ratio.is_some() && ratio.may_have_drifted) {
        return None;
    }
    let message = "the two sides did not take turns, so their speeds also differ by whatever \
                   drifted in between; state an allowance with --drift PERCENT";
    Some(Warning {
        about: (0..comparisons.len()).collect(),
        measures: Measure::SPEEDS.into(),
        ..Warning::general(WarningKind::Drift, message.into())
    })
}

impl ComparisonContext {
    pub fn sample_id(&self, pair: &DifferingPair) -> &str {
        &self.samples[self.workload][pair.handles[0].index as usize].id
    }
}

impl Comparison {
    /// The changes that a gate checks, the headline's first.
    pub fn scores(&self) -> impl DoubleEndedIterator<Item = &ScoreChange> {
        self.score.iter().chain(&self.other_scores)
    }

    /// Names the comparison in a sentence.
    pub fn subject(&self) -> String {
        let cell = &self.context.cell;
        format!(
            "{} ({}), {} against {}",
            cell.work_label(),
            cell.load_label(),
            self.labels[1],
            self.labels[0]
        )
    }
}

fn labels(sides: [CellView; 2], across: Across) -> [String; 2] {
    let names = sides.map(|side| side.cell().backend.clone());
    match across {
        Across::Backend if names[0] == names[1] => {
            [format!("{} (baseline)", names[0]), names[1].clone()]
        }
        Across::Backend => names,
        Across::Load => {
            sides.map(|side| format!("{} at {}", side.cell().backend, side.cell().load))
        }
        Across::Cache => sides.map(|side| format!("{} {}", side.cell().backend, side.cell().cache)),
        Across::Round => sides.map(|side| {
            format!(
                "{} round {}",
                side.cell().backend,
                side.only_round.unwrap_or(0) + 1
            )
        }),
    }
}

fn compare_cells(
    sides: [CellView; 2],
    across: Across,
    limits: Limits,
) -> Result<(Comparison, Caveats)> {
    let [before, after] = sides;
    let comparable = Comparability::judge(sides, across);
    let headline = before.workload().metrics.first();
    let (mut score, mut other_scores, mut repeats) = (None, Vec::new(), Repeats::default());
    if let (Some(metric), None) = (headline, &comparable.score_trouble) {
        score = ScoreChange::of(&metric.name, comparable.samples.scores());
        repeats = repeats::compare(sides, &comparable.samples, &metric.name);
    }
    if before.workload().label_free && comparable.score_trouble.is_none() {
        for metric in before.workload().metrics.iter().skip(1) {
            other_scores.extend(ScoreChange::of(
                &metric.name,
                comparable.samples.other_scores(&metric.name),
            ));
        }
        if !comparable.texts_should_match {
            other_scores.extend(calls::share_made(&comparable.samples));
        }
    }

    let (mut parity, mut differing, mut unstable) = (None, Vec::new(), [None, None]);
    if comparable.texts_should_match {
        let counts = parity.insert(Parity::default());
        for answers in comparable.samples.iter() {
            let Some(pair) = classes::of_sample(sides, answers, limits.tie_tolerance())? else {
                continue;
            };
            counts.add(pair.class);
            if pair.class != Class::Identical {
                differing.push(pair);
            }
        }
        unstable = sides.map(classes::unstable);
    }

    let (mut kl, mut kl_doubts) = (None, KlDoubts::default());
    if across == Across::Round {
        kl_doubts.incomplete =
            Some("the KL pass is sent once, so rounds have no KL between them".into());
    } else {
        (kl, kl_doubts) = distance::compare(sides, &comparable.samples, limits.tie_tolerance())?;
    }
    let call_doubts = calls::doubts(sides, &comparable.samples);
    let other_ids = tokenization::between(sides, &comparable.samples);
    let sequence = after.run.manifest.stop_early.then(|| Sequence {
        planned: after.planned().samples,
        sent: after.planned().samples_due(),
        drops: comparable.samples.drops_in_order(),
    });
    let cell = after.cell();
    let paced = across != Across::Load && cell.load.is_scheduled();
    let speed = ratios::speed(&comparable, paced, limits.drift);
    let both_answered = comparable.samples.iter().filter(|pair| {
        pair.iter()
            .all(|answers| answers.rounds.iter().any(|request| !request.handle.failed))
    });
    let pairs = both_answered.count() as u64;

    let mut caveats = comparable.caveats;
    add_parity_caveats(
        sides,
        &differing,
        other_ids.as_ref().map(|ids| ids.text.as_str()),
        &mut caveats,
    );
    if sides.iter().all(|side| side.has(Pass::KL))
        && across != Across::Round
        && after.planned().samples_due() > 0
    {
        add_kl_caveats(&kl_doubts, sides, &mut caveats);
    }
    caveats.0.extend(comparable.unequal_work.0);

    let comparison = Comparison {
        task: cell.task.clone(),
        length: cell.length,
        output_length: cell.output_length,
        load: cell.load,
        cache: cell.cache,
        baseline: before.cell().backend.clone(),
        candidate: cell.backend.clone(),
        labels: labels(sides, across),
        pairs,
        verdict: None,
        level: CHANGE_LEVEL,
        parity,
        kl,
        score,
        other_scores,
        speed,
        settings_that_differ: settings_that_differ(sides),
        unpaired: comparable.samples.unpaired,
        failed: sides.map(|side| side.facts.failed.count + side.facts.untimed.failed),
        missing: sides.map(|side| {
            side.facts.missing.max(side.facts.untimed.missing) + side.facts.scores.unscored
        }),
        unstable,
        first_differences: Vec::new(),
        context: ComparisonContext {
            samples: Arc::clone(&before.run.samples),
            workload: before.planned().workload,
            differing_by_candidate: differing
                .iter()
                .map(|pair| pair.handles[1].index)
                .zip(0..)
                .collect(),
            differing,
            cell: cell.clone(),
            cells: sides.map(|side| side.index),
            limits,
            is_scored: headline.is_some(),
            is_speed_workload: before.workload().forced,
            label_free: before.workload().label_free,
            scores_calls: before.workload().scores_calls,
            baseline_cut_off: before
                .facts
                .scores
                .shares
                .get(&Mark::CutOff)
                .copied()
                .unwrap_or(0.0),
            score_trouble: comparable.score_trouble,
            parity_trouble: comparable.parity_trouble,
            repeats,
            kl_doubts,
            call_doubts,
            has_logprobs: sides.map(|side| side.has(Pass::LOGPROBS)),
            given: GivenFlags {
                token_ids: sides.iter().all(|side| side.run.manifest.token_ids),
                tokenizer: sides
                    .iter()
                    .all(|side| side.run.manifest.was_given("tokenizer")),
                equal_work: after.has(Pass::NATURAL),
                rounds: sides.iter().all(|side| side.run.manifest.rounds > 1),
            },
            untried_tokenizer: match other_ids {
                Some(ids) if after.was_answered_by_ids() && !ids.candidate_is_right => {
                    Some(ids.text)
                }
                _ => None,
            },
            sequence,
        },
    };
    Ok((comparison, caveats))
}

fn add_kl_caveats(doubts: &KlDoubts, sides: [CellView; 2], caveats: &mut Caveats) {
    if let Some(why) = &doubts.incomplete {
        caveats.add(WarningKind::KlIncomplete, &[Measure::Kl], why);
    }
    for (side, fault) in sides.iter().zip(&doubts.faults) {
        if let Some(fault) = fault {
            caveats.add(
                WarningKind::KlFault,
                &[Measure::Kl],
                format!("on {}, {fault}", side.cell().backend),
            );
        }
    }
}

fn add_parity_caveats(
    sides: [CellView; 2],
    differing: &[DifferingPair],
    other_ids: Option<&str>,
    caveats: &mut Caveats,
) {
    let setups = differing
        .iter()
        .filter(|pair| pair.class == Class::Setup)
        .count();
    if setups > 0 {
        let mut text = format!("the servers saw different prompts for {setups} samples");
        if let Some(detail) = other_ids
            .map(String::from)
            .or_else(|| tokenization::in_manifest(sides))
        {
            text += &format!("; {detail}");
        }
        if token_ids_may_help(sides) {
            text += ". --token-ids rules out tokenizers and templates";
        }
        caveats.add(WarningKind::Setup, &[Measure::Parity], text);
    } else if let Some(text) = other_ids {
        caveats.add(WarningKind::Setup, &[Measure::Parity], text);
    }
    let unreproduced = differing
        .iter()
        .filter(|pair| pair.note == Some(Note::NotReproduced))
        .count();
    if unreproduced > 0 {
        let text = format!(
            "the logprobs pass did not reproduce {unreproduced} differences: they may depend on \
             the batch, or on speculation"
        );
        caveats.add(WarningKind::NotReproduced, &[Measure::Parity], text);
    }
}
