//! Which line of `records.jsonl` is in force for each request.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::{Cell, Pass, PlannedCell, Record};

/// A request that has a record, with the little that is needed to choose among records without
/// reading them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Handle {
    pub round: u32,
    /// The request's place in its pass.
    pub index: u32,
    pub line: u32,
    pub failed: bool,
    pub has_logprobs: bool,
}

impl Handle {
    fn key(&self) -> (u32, u32) {
        (self.round, self.index)
    }
}

/// The part of a record that the index is made from.
#[derive(Deserialize)]
pub struct RecordKey {
    cell: Cell,
    round: u32,
    pass: Pass,
    index: u32,
    failure: Option<IgnoredAny>,
    #[serde(default)]
    logprobs: Vec<IgnoredAny>,
}

pub struct Index {
    places: HashMap<Cell, usize>,
    /// By cell and pass, in the order of round and index.
    handles: Vec<BTreeMap<Pass, Vec<Handle>>>,
}

impl Index {
    pub fn new(cells: &[PlannedCell]) -> Index {
        let mut places = HashMap::new();
        for (place, planned) in cells.iter().enumerate() {
            places.insert(planned.cell.clone(), place);
        }
        Index {
            places,
            handles: vec![BTreeMap::new(); cells.len()],
        }
    }

    pub fn tells_cells_apart(&self) -> bool {
        self.places.len() == self.handles.len()
    }

    pub fn place_of(&self, cell: &Cell) -> Option<usize> {
        self.places.get(cell).copied()
    }

    /// Adds a line that was read, in any order; call `sort` after the last. Returns false for a
    /// cell that we lack.
    pub fn add_unsorted(&mut self, line: usize, key: RecordKey) -> bool {
        let Some(cell) = self.place_of(&key.cell) else {
            return false;
        };
        self.handles[cell]
            .entry(key.pass)
            .or_default()
            .push(Handle {
                round: key.round,
                index: key.index,
                line: line as u32,
                failed: key.failure.is_some(),
                has_logprobs: !key.logprobs.is_empty(),
            });
        true
    }

    /// Keeps the last line for each request.
    pub fn sort(&mut self) {
        for handles in self.handles.iter_mut().flat_map(BTreeMap::values_mut) {
            handles.sort_unstable_by_key(|handle| (handle.key(), std::cmp::Reverse(handle.line)));
            handles.dedup_by_key(|handle| handle.key());
        }
    }

    /// Adds a record that was just written. Those come nearly in order, so little has to move.
    pub fn insert(&mut self, cell: usize, line: usize, record: &Record) {
        let handle = Handle {
            round: record.round,
            index: record.index as u32,
            line: line as u32,
            failed: !record.response.is_ok(),
            has_logprobs: !record.response.logprobs.is_empty(),
        };
        let handles = self.handles[cell].entry(record.pass).or_default();
        match handles.binary_search_by_key(&handle.key(), Handle::key) {
            Ok(place) => handles[place] = handle,
            Err(place) => handles.insert(place, handle),
        }
    }

    pub fn handles(&self, cell: usize, pass: Pass) -> &[Handle] {
        self.handles[cell].get(&pass).map_or(&[], Vec::as_slice)
    }
}
