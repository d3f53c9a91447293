//! The two files on tokens, `kl.jsonl` and `prompt_ids.jsonl`. A folder has them only if they have
//! lines.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::files::{DraftFile, PROMPT_IDS, WALKS};
use super::index::Index;
use super::lines::LineFile;
use crate::model::{Cell, Tokenized, Walk, WalkKind};

/// A walk that stays on disk.
#[derive(Clone, Copy, Debug)]
pub struct WalkHandle {
    pub index: u32,
    line: usize,
    pub failed: bool,
}

#[derive(Deserialize)]
struct WalkKey {
    cell: Cell,
    kind: WalkKind,
    index: u32,
    failure: Option<IgnoredAny>,
}

pub struct Walks {
    file: LineFile,
    /// By cell, kind and sample.
    handles: BTreeMap<(usize, WalkKind, u32), WalkHandle>,
}

impl Walks {
    pub(super) fn empty(folder: &Path) -> Walks {
        Walks {
            file: LineFile::empty(folder.join(WALKS)),
            handles: BTreeMap::new(),
        }
    }

    pub(super) fn read(folder: &Path, cells: &Index) -> Result<Walks> {
        let mut handles = BTreeMap::new();
        let file = LineFile::scan(folder.join(WALKS), |line, key: WalkKey| {
            let Some(cell) = cells.place_of(&key.cell) else {
                return false;
            };
            handles.insert(
                (cell, key.kind, key.index),
                WalkHandle {
                    index: key.index,
                    line,
                    failed: key.failure.is_some(),
                },
            );
            true
        })?;
        Ok(Walks { file, handles })
    }

    pub(super) fn add(&mut self, cell: usize, walk: &Walk) -> Result<()> {
        self.file.open_for_appending()?;
        let handle = WalkHandle {
            index: walk.index,
            line: self.file.append(walk)?,
            failed: walk.failure.is_some(),
        };
        self.handles.insert((cell, walk.kind, walk.index), handle);
        Ok(())
    }

    pub(super) fn handle(&self, cell: usize, kind: WalkKind, index: u32) -> Option<WalkHandle> {
        self.handles.get(&(cell, kind, index)).copied()
    }

    pub(super) fn handles(&self, cell: usize, kind: WalkKind) -> impl Iterator<Item = WalkHandle> {
        self.handles
            .range((cell, kind, 0)..=(cell, kind, u32::MAX))
            .map(|(_, handle)| *handle)
    }

    pub(super) fn of_cell(&self, cell: usize) -> impl Iterator<Item = WalkHandle> {
        self.handles
            .range((cell, WalkKind::Main, 0)..(cell + 1, WalkKind::Main, 0))
            .map(|(_, handle)| *handle)
    }

    /// A walk as it is stored, with whatever we do not understand of it.
    pub(super) fn line(&self, handle: WalkHandle) -> Result<serde_json::Value> {
        self.file.read(handle.line)
    }

    pub(super) fn walk(&self, handle: WalkHandle) -> Result<Walk> {
        self.file.read(handle.line)
    }
}

pub struct Tokenizations {
    file: LineFile,
    /// By backend, then by workload and sample.
    lines: BTreeMap<String, BTreeMap<(usize, u32), Tokenized>>,
    unstored: Vec<Tokenized>,
}

impl Tokenizations {
    pub(super) fn empty(folder: &Path) -> Tokenizations {
        Tokenizations {
            file: LineFile::empty(folder.join(PROMPT_IDS)),
            lines: BTreeMap::new(),
            unstored: Vec::new(),
        }
    }

    pub(super) fn read(folder: &Path) -> Result<Tokenizations> {
        let mut ids = Tokenizations::empty(folder);
        ids.file = LineFile::scan(folder.join(PROMPT_IDS), |_, line: Tokenized| {
            ids.keep(line);
            true
        })?;
        Ok(ids)
    }

    fn keep(&mut self, line: Tokenized) {
        self.lines
            .entry(line.backend.clone())
            .or_default()
            .insert((line.workload, line.index), line);
    }

    pub(super) fn add_unstored(&mut self, line: Tokenized) {
        self.unstored.push(line.clone());
        self.keep(line);
    }

    pub(super) fn store(&mut self) -> Result<()> {
        for line in self.unstored.drain(..) {
            self.file.open_for_appending()?;
            self.file.append(&line)?;
        }
        Ok(())
    }

    pub(super) fn get(&self, backend: &str, workload: usize, index: u32) -> Option<&Tokenized> {
        self.lines.get(backend)?.get(&(workload, index))
    }
}

/// Joins the lines of both files from each of `sources`.
pub fn copy(sources: &[(&Walks, &Tokenizations)], out: &Path) -> Result<()> {
    let mut walks = DraftFile::create(&out.join(WALKS))?;
    let mut ids = DraftFile::create(&out.join(PROMPT_IDS))?;
    for (Walks { file, .. }, tokenizations) in sources {
        for line in 0..file.len() {
            walks.copy_line(&file.bytes(line)?)?;
        }
        for line in tokenizations.lines.values().flat_map(BTreeMap::values) {
            ids.add_line(line)?;
        }
    }
    walks.commit_unless_empty()?;
    ids.commit_unless_empty()
}
