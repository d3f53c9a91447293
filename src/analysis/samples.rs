//! Each sample with every backend's answer to it, for `show` and the page's browser.

use std::collections::{HashMap, HashSet};

use super::comparison::{Comparison, Comparisons};
use super::pairing::sample_pairs;
use super::parity::{Parted, classify};
use super::side::Side;
use crate::model::{Cell, Origin, Record, Run, SampleEntry};

pub struct SampleView<'a> {
    /// What the answers have in common: the task, its size, and the load or the backend.
    pub conditions: String,
    /// The sample as each answer's run has it, with that run's place.
    pub entries: Vec<(usize, &'a SampleEntry)>,
    pub answers: Vec<SampleAnswer<'a>>,
    pub flipped: bool,
}

impl SampleView<'_> {
    pub fn entry(&self) -> &SampleEntry {
        self.entries[0].1
    }
}

pub struct SampleAnswer<'a> {
    pub label: String,
    /// Of the round in which the two sides parted; else of one that failed; else of the first.
    pub record: &'a Record,
    /// Over the rounds.
    pub score: Option<f64>,
    pub parted: Option<&'a Parted>,
}

impl SampleAnswer<'_> {
    /// The byte at which its text leaves the baseline's, if it does.
    pub fn parts_at(&self) -> Option<usize> {
        self.parted.filter(|parted| parted.baseline != parted.candidate).map(|parted| parted.at)
    }
}

/// For sampled answers, which have no parity: where the texts of the samples whose score moved part.
pub fn where_flips_part(comparison: &Comparison, runs: [&Run; 2]) -> Vec<Parted> {
    let Some(score) = &comparison.score else { return Vec::new() };
    let moved: HashSet<&String> = score.lost.iter().chain(&score.gained).collect();
    let [before, after] =
        [0, 1].map(|side| Side { run: runs[side], index: comparison.context.cells[side], only_round: None });
    let pairs = sample_pairs(before, after).0.into_iter().filter(|(a, _)| moved.contains(&a.entry.id));
    pairs
        .map(|(a, b)| {
            classify(
                &a.entry.id,
                [&a.rounds[0].0.response, &b.rounds[b.rounds.len() - 1].0.response],
                [None, None],
                0.0,
            )
        })
        .collect()
}

/// With two runs, the first is the baseline.
pub fn sample_views<'a>(
    runs: &[&'a Run],
    compared: &'a Comparisons,
    wanted: impl Fn(&Cell, &SampleEntry) -> bool,
) -> Vec<SampleView<'a>> {
    let (mut views, mut places): (Vec<SampleView>, HashMap<(String, &str), usize>) = Default::default();
    let imported = runs.iter().any(|run| run.manifest.origin == Origin::Imported);
    for (run_place, run) in runs.iter().enumerate() {
        let is_candidate = run_place + 1 == runs.len();
        for side in Side::all(run) {
            let cell = side.cell();
            let comparisons = Vec::from_iter(
                compared
                    .comparisons
                    .iter()
                    .filter(|comparison| is_candidate && comparison.context.cells[1] == side.index),
            );
            let parted: HashMap<&str, &Parted> = comparisons
                .iter()
                .flat_map(|comparison| &comparison.parted)
                .map(|pair| (pair.sample.as_str(), pair))
                .collect();
            let held_against = compared
                .comparisons
                .iter()
                .filter(|comparison| run_place == 0 && comparison.context.cells[0] == side.index);
            let rounds_as_baseline: HashMap<&str, u32> = held_against
                .flat_map(|comparison| &comparison.parted)
                .map(|pair| (pair.sample.as_str(), pair.rounds[0]))
                .collect();
            let changes = comparisons.iter().filter_map(|comparison| comparison.score.as_ref());
            let flipped: HashSet<&str> =
                changes.flat_map(|score| score.lost.iter().chain(&score.gained)).map(String::as_str).collect();
            // The cells that are compared with each other share a view.
            let conditions = match compared.across {
                super::Across::Load | super::Across::Cache => format!("{} on {}", cell.work_label(), cell.backend),
                _ if imported => cell.task.clone(),
                _ => format!("{} ({})", cell.work_label(), cell.load_label()),
            };
            let label = match compared.across {
                super::Across::Load | super::Across::Cache => format!("{} ({})", cell.backend, cell.load_label()),
                _ if !is_candidate => format!("{} (baseline)", cell.backend),
                _ => cell.backend.clone(),
            };
            for answers in side.answers().into_values().filter(|answers| wanted(cell, answers.entry)) {
                let id = answers.entry.id.as_str();
                let parted = parted.get(id).copied();
                let records = || answers.rounds.iter().map(|(record, _)| *record);
                let round = parted.map(|pair| pair.rounds[1]).or(rounds_as_baseline.get(id).copied());
                let telling = records()
                    .find(|record| round == Some(record.round))
                    .or_else(|| records().find(|record| !record.response.is_ok()));
                let score = side.workload().metrics.first().and_then(|headline| answers.mean(&headline.name));
                let place = *places.entry((conditions.clone(), id)).or_insert(views.len());
                if place == views.len() {
                    views.push(SampleView {
                        conditions: conditions.clone(),
                        entries: Vec::new(),
                        answers: Vec::new(),
                        flipped: false,
                    });
                }
                views[place].entries.push((run_place, answers.entry));
                views[place].flipped |= flipped.contains(id);
                if compared.across == super::Across::Round && parted.is_some() {
                    views[place].answers.push(SampleAnswer {
                        label: format!("{label} (round 1)"),
                        record: answers.rounds[0].0,
                        score,
                        parted: None,
                    });
                }
                views[place].answers.push(SampleAnswer {
                    label: label.clone(),
                    record: telling.unwrap_or(answers.rounds[0].0),
                    score,
                    parted,
                });
            }
        }
    }
    views
}
