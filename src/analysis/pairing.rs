//! Which cells are compared with which, and which of their samples pair.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use super::side::{Answers, Side};
use crate::model::{Cell, Origin, Run, SampleEntry};

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Across {
    /// The first backend against the others
    #[default]
    Backend,
    /// Each backend at its lightest load against itself at the others
    Load,
    /// Each cell's first round against its others
    Round,
    /// Each backend with a cold cache against itself in its other modes
    Cache,
}

pub struct Pairing<'a> {
    pub across: Across,
    pub sides: Vec<(Side<'a>, Side<'a>)>,
    /// Cells of a baseline run that the other lacks, and the reverse.
    pub missing: Vec<Cell>,
    pub extra: Vec<Cell>,
}

/// Without `across`, the first way that gives anything to compare.
pub fn within(run: &Run, across: Option<Across>) -> Pairing<'_> {
    let pairing = |across| Pairing { across, sides: sides_across(run, across), missing: Vec::new(), extra: Vec::new() };
    let first_useful = || {
        [Across::Backend, Across::Load, Across::Cache, Across::Round]
            .into_iter()
            .map(pairing)
            .find(|pairing| !pairing.sides.is_empty())
    };
    across.map(pairing).or_else(first_useful).unwrap_or_else(|| pairing(Across::Backend))
}

fn sides_across(run: &Run, across: Across) -> Vec<(Side<'_>, Side<'_>)> {
    if across == Across::Round {
        let round = |side, round| Side { only_round: Some(round), ..side };
        return Side::all(run)
            .flat_map(|side| (1..run.manifest.rounds).map(move |later| (round(side, 0), round(side, later))))
            .collect();
    }
    let alike = |a: &Cell, b: &Cell| {
        a.same_work(b)
            && (across == Across::Backend || a.backend == b.backend)
            && (across == Across::Load || a.load == b.load)
            && (across == Across::Cache || a.cache == b.cache)
    };
    // Whichever way the user listed them, the baseline is the easiest condition.
    let strain = |side: &Side| match across {
        Across::Load => side.cell().load.weight(),
        Across::Cache => f64::from(!side.should_be_cold()),
        Across::Backend | Across::Round => 0.0,
    };
    let baseline_of = |side: Side| {
        Side::all(run).filter(|other| alike(other.cell(), side.cell())).min_by(|a, b| strain(a).total_cmp(&strain(b)))
    };
    Side::all(run)
        .filter_map(|side| Some((baseline_of(side).filter(|first| first.index != side.index)?, side)))
        .collect()
}

/// Backends pair by name; one whose name the baseline lacks is held against the baseline's first.
pub fn between<'a>(baseline: &'a Run, candidate: &'a Run) -> Result<Pairing<'a>> {
    // Imported predictions have no load, and no length of their own.
    let imported = [baseline, candidate].iter().any(|run| run.manifest.origin == Origin::Imported);
    let alike = |a: &Cell, b: &Cell| if imported { a.task == b.task } else { a.same_conditions(b) };
    let partner = |side: Side| {
        let name = &side.cell().backend;
        let known = baseline.manifest.backend(name).is_some();
        Side::all(baseline)
            .find(|before| alike(before.cell(), side.cell()) && (!known || before.cell().backend == *name))
    };
    let sides = Vec::from_iter(Side::all(candidate).filter_map(|side| Some((partner(side)?, side))));
    let list =
        |run: &Run| super::some_of(&Vec::from_iter(run.manifest.cells.iter().map(|planned| planned.cell.to_string())));
    ensure!(
        !sides.is_empty(),
        "the runs share no task, size and load: {} has {}, and {} has {}. `paribench run --baseline {0}`, with no flag that changes those, repeats its work",
        baseline.name,
        list(baseline),
        candidate.name,
        list(candidate)
    );
    let shares_names = candidate.manifest.backends.iter().any(|info| baseline.manifest.backend(&info.name).is_some());
    let is_expected = |cell: &Cell| {
        shares_names || baseline.manifest.backends.first().is_some_and(|first| first.name == cell.backend)
    };
    let missing = Side::all(baseline)
        .filter(|before| is_expected(before.cell()) && sides.iter().all(|(paired, _)| paired.index != before.index));
    let extra = Side::all(candidate).filter(|side| sides.iter().all(|(_, paired)| paired.index != side.index));
    Ok(Pairing {
        across: Across::Backend,
        missing: missing.map(|side| side.cell().clone()).collect(),
        extra: extra.map(|side| side.cell().clone()).collect(),
        sides,
    })
}

/// Whether two samples with one id were the same question. What one side does not know cannot differ.
fn same_question(a: &SampleEntry, b: &SampleEntry) -> bool {
    let agree = |a: &Option<String>, b: &Option<String>| a.is_none() || b.is_none() || a == b;
    agree(&a.prompt_hash, &b.prompt_hash) && agree(&a.reference_hash, &b.reference_hash)
}

/// The ids of the samples that only one side has, or has as another question, whether or not they were sent.
pub fn planned_apart(baseline: Side, candidate: Side) -> Vec<String> {
    let mut known: HashMap<&str, &SampleEntry> =
        baseline.entries().iter().map(|entry| (entry.id.as_str(), entry)).collect();
    let is_new = |entry: &&SampleEntry| known.remove(entry.id.as_str()).is_none_or(|old| !same_question(old, entry));
    let mut ids = Vec::from_iter(candidate.entries().iter().filter(is_new).map(|entry| entry.id.clone()));
    ids.extend(known.into_keys().map(String::from));
    ids.sort_unstable();
    ids
}

/// The samples that both sides were sent, and the ids of those that only one was, or as another question.
pub fn sample_pairs<'a>(baseline: Side<'a>, candidate: Side<'a>) -> (Vec<(Answers<'a>, Answers<'a>)>, Vec<String>) {
    let mut others: HashMap<&str, Answers> =
        candidate.answers().into_values().map(|answers| (answers.entry.id.as_str(), answers)).collect();
    let (mut pairs, mut unpaired) = (Vec::new(), Vec::new());
    for answers in baseline.answers().into_values() {
        match others.remove(answers.entry.id.as_str()) {
            Some(other) if same_question(answers.entry, other.entry) => pairs.push((answers, other)),
            _ => unpaired.push(answers.entry.id.clone()),
        }
    }
    let mut only_candidate = Vec::from_iter(others.into_keys().map(String::from));
    only_candidate.sort();
    unpaired.extend(only_candidate);
    (pairs, unpaired)
}

/// Each sample's id and scores by `metric`, where both sides answered it.
pub fn score_pairs<'a>(pairs: &[(Answers<'a>, Answers<'a>)], metric: &str) -> Vec<(&'a str, f64, f64)> {
    pairs.iter().filter_map(|(a, b)| Some((a.entry.id.as_str(), a.mean(metric)?, b.mean(metric)?))).collect()
}
