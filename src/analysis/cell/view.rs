//! A run with the facts of its cells, and one cell seen with its facts.

use std::ops::Deref;
use std::sync::OnceLock;

use anyhow::Result;
use rayon::prelude::*;

use super::facts::{CellFacts, RequestFacts};
use crate::model::SampleEntry;
use crate::store::{Run, RunCell};

pub struct RunFacts {
    pub run: Run,
    cells: Vec<CellFacts>,
    /// The facts of each round of each cell, which are read only to compare rounds with each other.
    by_round: OnceLock<Vec<Vec<CellFacts>>>,
}

impl RunFacts {
    pub fn read(run: Run) -> Result<RunFacts> {
        let places = (0..run.manifest.cells.len()).into_par_iter();
        let cells = places
            .map(|place| CellFacts::read(run.cell(place), None))
            .collect::<Result<_>>()?;
        Ok(RunFacts {
            run,
            cells,
            by_round: OnceLock::new(),
        })
    }

    pub fn view(&self, cell: usize) -> CellView<'_> {
        CellView {
            of: self.run.cell(cell),
            facts: &self.cells[cell],
            only_round: None,
        }
    }

    pub fn views(&self) -> impl Iterator<Item = CellView<'_>> {
        (0..self.cells.len()).map(|cell| self.view(cell))
    }

    pub fn view_of_round(&self, cell: usize, round: u32) -> Result<CellView<'_>> {
        let by_round = match self.by_round.get() {
            Some(by_round) => by_round,
            None => {
                let read = self.read_rounds()?;
                self.by_round.get_or_init(|| read)
            }
        };
        Ok(CellView {
            of: self.run.cell(cell),
            facts: &by_round[cell][round as usize],
            only_round: Some(round),
        })
    }

    fn read_rounds(&self) -> Result<Vec<Vec<CellFacts>>> {
        let mut all = Vec::new();
        for cell in self.run.cells() {
            let rounds = 0..self.run.manifest.rounds;
            all.push(
                rounds
                    .map(|round| CellFacts::read(cell, Some(round)))
                    .collect::<Result<_>>()?,
            );
        }
        Ok(all)
    }
}

#[derive(Clone, Copy)]
pub struct CellView<'a> {
    pub of: RunCell<'a>,
    pub facts: &'a CellFacts,
    pub only_round: Option<u32>,
}

impl<'a> Deref for CellView<'a> {
    type Target = RunCell<'a>;

    fn deref(&self) -> &RunCell<'a> {
        &self.of
    }
}

/// A sample's answers in one cell, a round each. There is at least one.
#[derive(Clone, Copy)]
pub struct Answers<'a> {
    pub sample: &'a SampleEntry,
    pub rounds: &'a [RequestFacts],
}

impl<'a> CellView<'a> {
    /// The samples that were sent, in order. Repeats that only fill a load are left out.
    pub fn answers(self) -> impl Iterator<Item = Answers<'a>> {
        let samples = self.of.samples();
        let places = self
            .facts
            .requests
            .chunk_by(|a, b| a.handle.index == b.handle.index);
        places.map_while(|rounds| {
            Some(Answers {
                sample: samples.get(rounds[0].handle.index as usize)?,
                rounds,
            })
        })
    }

    pub fn answers_to(self, place: usize) -> Option<Answers<'a>> {
        let rounds = self.facts.requests_at(place);
        if rounds.is_empty() {
            return None;
        }
        Some(Answers {
            sample: self.of.samples().get(place)?,
            rounds,
        })
    }
}
