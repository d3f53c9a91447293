//! Whose text each cell of a KL pass follows. All follow one text for each sample, so that any two
//! can be compared at every token.

use std::collections::HashMap;

use anyhow::Result;

use crate::model::{Cache, Manifest, Walk, WalkKind};
use crate::store::{Run, RunCell};

/// For each workload, the cell that writes the text: its first backend's, at the lightest load and
/// with a cold cache.
pub fn leaders(manifest: &Manifest) -> HashMap<usize, usize> {
    let mut leaders = HashMap::new();
    for (place, planned) in manifest.cells.iter().enumerate() {
        let leader = leaders.entry(planned.workload).or_insert(place);
        let [ours, theirs] = [&planned.cell, &manifest.cells[*leader].cell];
        let is_easier = (ours.cache == Cache::Warm, ours.load.rank())
            < (theirs.cache == Cache::Warm, theirs.load.rank());
        if ours.backend == theirs.backend && is_easier {
            *leader = place;
        }
    }
    leaders
}

/// The baseline's cell that `cell` will be compared with, or else another with the same samples.
pub fn nearest<'a>(
    cell: RunCell,
    baseline: Option<&'a Run>,
    will_do: impl Fn(&RunCell) -> bool,
) -> Option<RunCell<'a>> {
    let own = cell.cell();
    let alike = baseline?
        .cells()
        .filter(|other| other.cell().same_work(own) && will_do(other));
    alike.min_by_key(|other| {
        (
            other.cell().conditions() != own.conditions(),
            other.cell().backend != own.backend,
        )
    })
}

/// The cell whose replies those of `cell` will be held against, if it is a candidate.
pub fn counterpart<'a>(cell: RunCell<'a>, baseline: Option<&'a Run>) -> Option<RunCell<'a>> {
    if baseline.is_some() {
        return nearest(cell, baseline, |_| true);
    }
    let conditions = cell.cell().conditions();
    let first_backend = cell
        .run
        .cells()
        .find(|other| other.cell().conditions() == conditions)?;
    let leader = cell
        .run
        .cell(leaders(&cell.run.manifest)[&cell.planned().workload]);
    [first_backend, leader]
        .into_iter()
        .find(|other| other.index != cell.index)
}

/// Where a cell's references are. It holds no borrow of the run, which is written meanwhile.
pub enum References<'a> {
    /// The cell writes its own text.
    Own,
    InRun {
        leader: usize,
    },
    Stored {
        cell: RunCell<'a>,
        places: HashMap<&'a str, u32>,
    },
}

pub enum Lead {
    Own,
    Follow(Box<Walk>),
    /// The leader has no walk of this sample yet, so it is left for `resume`.
    Wait,
}

impl Lead {
    /// Along the text that this cell's own server was walked along.
    pub fn along_main(cell: RunCell, index: u32) -> Result<Lead> {
        Ok(match cell.walk(WalkKind::Main, index)? {
            Some(main) => Lead::Follow(Box::new(main)),
            None => Lead::Wait,
        })
    }
}

impl<'a> References<'a> {
    pub fn of(cell: RunCell, baseline: Option<&'a Run>) -> References<'a> {
        let has_walks = |other: &RunCell| other.walk_handles(WalkKind::Main).next().is_some();
        if let Some(cell) = nearest(cell, baseline, has_walks) {
            let places = cell
                .samples()
                .iter()
                .map(|sample| &*sample.id)
                .zip(0..)
                .collect();
            return References::Stored { cell, places };
        }
        match leaders(&cell.run.manifest)[&cell.planned().workload] {
            leader if leader == cell.index => References::Own,
            leader => References::InRun { leader },
        }
    }

    /// Whether comparisons take this cell for their baseline, and so need its noise floor.
    pub fn wants_floor(&self, cell: RunCell) -> bool {
        match self {
            References::Own => true,
            References::InRun { leader } => {
                cell.run.cell(*leader).cell().backend == cell.cell().backend
            }
            References::Stored { .. } => false,
        }
    }

    pub fn lead(&self, cell: RunCell, index: u32) -> Result<Lead> {
        let walk = match self {
            References::Own => None,
            References::InRun { leader } => {
                let leader = cell.run.cell(*leader);
                match leader.walk(WalkKind::Main, index)? {
                    _ if !leader.is_to_walk(index) => None,
                    Some(walk) if leader.lacks_logprobs(&walk) || walk.failure.is_none() => {
                        Some(walk)
                    }
                    _ => return Ok(Lead::Wait),
                }
            }
            References::Stored {
                cell: stored,
                places,
            } => match places.get(&*cell.sample_of(index.into()).id) {
                Some(place) => stored.walk(WalkKind::Main, *place)?,
                None => None,
            },
        };
        Ok(match walk {
            Some(walk) if walk.has_text() => Lead::Follow(Box::new(walk)),
            _ => Lead::Own,
        })
    }
}
