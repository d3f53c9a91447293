//! Which cells are compared with which, and which of their samples pair.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use crate::analysis::cell::{Answers, CellView, mean_score};
use crate::backend;
use crate::model::{BackendInfo, Manifest};
use crate::model::{Cache, Cell, Load, Origin, SampleEntry};
use crate::store::{Run, RunCell};
use crate::wording::some_of;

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

/// The places of two cells in their runs: the baseline's, then the candidate's.
#[derive(Clone, Copy)]
pub struct CellPair {
    pub cells: [usize; 2],
    pub across: Across,
    /// For a cell against itself, the round that is held against its first.
    pub later_round: Option<u32>,
}

#[derive(Default)]
pub struct Pairing {
    pub across: Across,
    pub pairs: Vec<CellPair>,
    /// Cells of a baseline run that the other lacks, and the reverse.
    pub missing: Vec<Cell>,
    pub extra: Vec<Cell>,
}

/// The first way of pairing a run's own cells that gives anything to compare.
pub fn first_useful(run: &Run) -> Across {
    let ways = [Across::Backend, Across::Load, Across::Cache, Across::Round];
    ways.into_iter()
        .find(|across| !within(run, *across).pairs.is_empty())
        .unwrap_or_default()
}

/// Every pairing of a lone backend's loads and cache modes, or else the one that is of use.
pub fn all_within(run: &Run, first: Across) -> Pairing {
    let mut pairing = within(run, first);
    if first == Across::Load {
        pairing.pairs.extend(within(run, Across::Cache).pairs);
    }
    pairing
}

/// Launched servers may take turns on one port, and one server may have several models.
pub fn are_one_server(manifest: &Manifest, [a, b]: [&BackendInfo; 2]) -> bool {
    let is_standing = |info: &BackendInfo| !manifest.launches(&info.name);
    let urls = a.url.as_ref().zip(b.url.as_ref());
    is_standing(a)
        && is_standing(b)
        && a.model == b.model
        && a.sampling == b.sampling
        && urls.is_some_and(|(a, b)| backend::is_same_server(a, b))
}

pub fn within(run: &Run, across: Across) -> Pairing {
    let mut pairs = Vec::new();
    if across == Across::Round {
        for cell in run.cells() {
            for later in 1..run.manifest.rounds {
                pairs.push(CellPair {
                    cells: [cell.index; 2],
                    across,
                    later_round: Some(later),
                });
            }
        }
        return Pairing {
            across,
            pairs,
            ..Pairing::default()
        };
    }

    // Whichever way the user listed them, the baseline is the easiest condition.
    let mut baselines: HashMap<Cell, RunCell> = HashMap::new();
    for cell in run.cells() {
        let easiest = baselines
            .entry(without(across, cell.cell()))
            .or_insert(cell);
        if difficulty(across, cell.cell()) < difficulty(across, easiest.cell()) {
            *easiest = cell;
        }
    }
    for cell in run.cells() {
        let baseline = baselines[&without(across, cell.cell())];
        if baseline.index != cell.index {
            pairs.push(CellPair {
                cells: [baseline.index, cell.index],
                across,
                later_round: None,
            });
        }
    }
    Pairing {
        across,
        pairs,
        ..Pairing::default()
    }
}

/// What the cells that are compared in this way have in common.
fn without(across: Across, cell: &Cell) -> Cell {
    match across {
        Across::Backend | Across::Round => cell.conditions(),
        Across::Load => Cell {
            load: Load::default(),
            ..cell.clone()
        },
        Across::Cache => Cell {
            cache: Cache::default(),
            ..cell.clone()
        },
    }
}

fn difficulty(across: Across, cell: &Cell) -> (bool, u64) {
    match across {
        Across::Load => cell.load.rank(),
        Across::Cache => (cell.cache == Cache::Warm, 0),
        Across::Backend | Across::Round => (false, 0),
    }
}

/// Backends pair by name; one whose name the baseline lacks is held against the baseline's first.
pub fn between(baseline: &Run, candidate: &Run) -> Result<Pairing> {
    // Imported predictions have no load, and no length of their own.
    let imported = [baseline, candidate]
        .iter()
        .any(|run| run.manifest.origin == Origin::Imported);
    let in_common = |cell: &Cell| {
        if imported {
            Cell {
                task: cell.task.clone(),
                ..Cell::default()
            }
        } else {
            cell.conditions()
        }
    };
    let mut alike: HashMap<Cell, Vec<RunCell>> = HashMap::new();
    for cell in baseline.cells() {
        alike.entry(in_common(cell.cell())).or_default().push(cell);
    }

    let mut pairing = Pairing::default();
    let mut is_paired = vec![false; baseline.manifest.cells.len()];
    for cell in candidate.cells() {
        let name = &cell.cell().backend;
        let is_known = baseline.manifest.backend(name).is_some();
        let mut partners = alike.get(&in_common(cell.cell())).into_iter().flatten();
        match partners.find(|partner| !is_known || partner.cell().backend == *name) {
            Some(partner) => {
                is_paired[partner.index] = true;
                pairing.pairs.push(CellPair {
                    cells: [partner.index, cell.index],
                    across: Across::Backend,
                    later_round: None,
                });
            }
            None => pairing.extra.push(cell.cell().clone()),
        }
    }
    let list = |run: &Run| some_of(&Vec::from_iter(run.cells().map(|cell| cell.cell())));
    ensure!(
        !pairing.pairs.is_empty(),
        "the runs share no task, size and load: {} has {}, and {} has {}. `paribench run \
         --baseline {0}`, with no flag that changes those, repeats its work",
        baseline.name(),
        list(baseline),
        candidate.name(),
        list(candidate)
    );

    let shares_names = candidate
        .manifest
        .backends
        .iter()
        .any(|info| baseline.manifest.backend(&info.name).is_some());
    let first_name = baseline.manifest.backends.first().map(|info| &info.name);
    for cell in baseline.cells() {
        let is_expected = shares_names || first_name == Some(&cell.cell().backend);
        if is_expected && !is_paired[cell.index] {
            pairing.missing.push(cell.cell().clone());
        }
    }
    Ok(pairing)
}

/// Finds samples by their ids. Two sides usually list them alike, so a map is made only when they
/// do not.
pub struct SampleFinder<'a> {
    samples: &'a [SampleEntry],
    places: Option<HashMap<&'a str, usize>>,
}

impl<'a> SampleFinder<'a> {
    pub fn new(samples: &'a [SampleEntry]) -> SampleFinder<'a> {
        SampleFinder {
            samples,
            places: None,
        }
    }

    pub fn find(&mut self, id: &str, likely_place: usize) -> Option<usize> {
        if self
            .samples
            .get(likely_place)
            .is_some_and(|sample| *sample.id == *id)
        {
            return Some(likely_place);
        }
        let samples = self.samples;
        let places = self
            .places
            .get_or_insert_with(|| samples.iter().map(|sample| &*sample.id).zip(0..).collect());
        places.get(id).copied()
    }
}

/// Whether two samples with one id were the same question. What one side does not know cannot
/// differ.
pub fn same_question(a: &SampleEntry, b: &SampleEntry) -> bool {
    let agree = |a: Option<_>, b: Option<_>| a.is_none() || b.is_none() || a == b;
    agree(a.prompt_hash, b.prompt_hash) && agree(a.reference_hash, b.reference_hash)
}

/// The ids of the samples that only one side has, or has as another question, whether or not they
/// were sent.
pub fn planned_apart(baseline: RunCell, candidate: RunCell) -> Vec<String> {
    let mut ids = Vec::new();
    for (own, other) in [(baseline, candidate), (candidate, baseline)] {
        let mut finder = SampleFinder::new(other.samples());
        for (place, sample) in own.samples().iter().enumerate() {
            let found = finder.find(&sample.id, place);
            if found.is_none_or(|found| !same_question(sample, &other.samples()[found])) {
                ids.push(sample.id.to_string());
            }
        }
    }
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// The samples that two cells were both sent.
pub struct SamplePairs<'a> {
    sides: [CellView<'a>; 2],
    /// Each sample's place on each side.
    places: Vec<[u32; 2]>,
    /// The ids of the samples that only one side was sent, or as another question.
    pub unpaired: Vec<String>,
}

impl<'a> SamplePairs<'a> {
    pub fn of(sides: [CellView<'a>; 2]) -> SamplePairs<'a> {
        let [baseline, candidate] = sides;
        let mut pairs = SamplePairs {
            sides,
            places: Vec::new(),
            unpaired: Vec::new(),
        };
        let mut finder = SampleFinder::new(candidate.of.samples());
        let mut is_taken = vec![false; candidate.samples().len()];
        for own in baseline.answers() {
            let place = own.rounds[0].handle.index;
            let Some(other) = finder
                .find(&own.sample.id, place as usize)
                .and_then(|found| candidate.answers_to(found))
            else {
                pairs.unpaired.push(own.sample.id.to_string());
                continue;
            };
            let other_place = other.rounds[0].handle.index;
            is_taken[other_place as usize] = true;
            if same_question(own.sample, other.sample) {
                pairs.places.push([place, other_place]);
            } else {
                pairs.unpaired.push(own.sample.id.to_string());
            }
        }

        let mut only_candidate = Vec::new();
        for other in candidate.answers() {
            if !is_taken[other.rounds[0].handle.index as usize] {
                only_candidate.push(other.sample.id.to_string());
            }
        }
        only_candidate.sort();
        pairs.unpaired.extend(only_candidate);
        pairs
    }

    pub fn places(&self) -> &[[u32; 2]] {
        &self.places
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = [Answers<'a>; 2]> {
        let [baseline, candidate] = self.sides;
        self.places.iter().filter_map(move |[a, b]| {
            Some([
                baseline.answers_to(*a as usize)?,
                candidate.answers_to(*b as usize)?,
            ])
        })
    }

    /// Each sample's id and its two scores by `score`, in the order in which the candidate's samples
    /// were to be sent.
    fn scores_by(&self, score: impl Fn(usize, Answers) -> Option<f64>) -> Vec<(&'a str, f64, f64)> {
        let mut scores = Vec::with_capacity(self.places.len());
        for [a, b] in self.iter() {
            if let (Some(before), Some(after)) = (score(0, a), score(1, b)) {
                scores.push((b.rounds[0].handle.index, (&*a.sample.id, before, after)));
            }
        }
        scores.sort_by_key(|(place, _)| *place);
        scores.into_iter().map(|(_, scores)| scores).collect()
    }

    /// By the headline scorer, where both sides answered.
    pub fn scores(&self) -> Vec<(&'a str, f64, f64)> {
        self.scores_by(|_, answers| mean_score(answers.rounds))
    }

    /// The same for a further metric.
    pub fn other_scores(&self, metric: &str) -> Vec<(&'a str, f64, f64)> {
        self.scores_by(|side, answers| {
            let values = self.sides[side].facts.other_scores.get(metric)?;
            let rounds = answers.rounds.iter();
            crate::stats::mean(&Vec::from_iter(
                rounds.filter_map(|request| values.get(&request.handle.line).copied()),
            ))
        })
    }
}

pub fn compares_anything(run: &Run) -> bool {
    !within(run, first_useful(run)).pairs.is_empty()
}
