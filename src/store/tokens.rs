//! The two files on tokens, `kl.jsonl` and `prompt_ids.jsonl`. A folder has them only if they have
//! lines.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::files::{DraftFile, PROMPT_IDS, TRACES};
use super::index::Index;
use super::lines::LineFile;
use crate::model::{Cell, Tokenized, Trace, TraceKind};

/// A trace that stays on disk.
#[derive(Clone, Copy, Debug)]
pub struct TraceSlot {
    pub index: u32,
    line: usize,
    pub failed: bool,
}

#[derive(Deserialize)]
struct TraceKey {
    cell: Cell,
    kind: TraceKind,
    index: u32,
    failure: Option<IgnoredAny>,
}

pub struct Traces {
    file: LineFile,
    /// By cell, kind and sample.
    slots: BTreeMap<(usize, TraceKind, u32), TraceSlot>,
}

impl Traces {
    pub(super) fn empty(folder: &Path) -> Traces {
        Traces {
            file: LineFile::empty(folder.join(TRACES)),
            slots: BTreeMap::new(),
        }
    }

    pub(super) fn read(folder: &Path, cells: &Index) -> Result<Traces> {
        let mut slots = BTreeMap::new();
        let file = LineFile::scan(folder.join(TRACES), |line, key: TraceKey| {
            let Some(cell) = cells.place_of(&key.cell) else {
                return false;
            };
            slots.insert(
                (cell, key.kind, key.index),
                TraceSlot {
                    index: key.index,
                    line,
                    failed: key.failure.is_some(),
                },
            );
            true
        })?;
        Ok(Traces { file, slots })
    }

    pub(super) fn add(&mut self, cell: usize, trace: &Trace) -> Result<()> {
        self.file.open_for_appending()?;
        let slot = TraceSlot {
            index: trace.index,
            line: self.file.append(trace)?,
            failed: trace.failure.is_some(),
        };
        self.slots.insert((cell, trace.kind, trace.index), slot);
        Ok(())
    }

    pub(super) fn slot(&self, cell: usize, kind: TraceKind, index: u32) -> Option<TraceSlot> {
        self.slots.get(&(cell, kind, index)).copied()
    }

    pub(super) fn slots(&self, cell: usize, kind: TraceKind) -> impl Iterator<Item = TraceSlot> {
        self.slots
            .range((cell, kind, 0)..=(cell, kind, u32::MAX))
            .map(|(_, slot)| *slot)
    }

    pub(super) fn trace(&self, slot: TraceSlot) -> Result<Trace> {
        self.file.read(slot.line)
    }
}

pub struct PromptIds {
    file: LineFile,
    /// By backend, then by workload and sample.
    lines: HashMap<String, HashMap<(usize, u32), Tokenized>>,
}

impl PromptIds {
    pub(super) fn empty(folder: &Path) -> PromptIds {
        PromptIds {
            file: LineFile::empty(folder.join(PROMPT_IDS)),
            lines: HashMap::new(),
        }
    }

    pub(super) fn read(folder: &Path) -> Result<PromptIds> {
        let mut ids = PromptIds::empty(folder);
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

    pub(super) fn add(&mut self, line: Tokenized) -> Result<()> {
        self.file.open_for_appending()?;
        self.file.append(&line)?;
        self.keep(line);
        Ok(())
    }

    pub(super) fn get(&self, backend: &str, workload: usize, index: u32) -> Option<&Tokenized> {
        self.lines.get(backend)?.get(&(workload, index))
    }
}

/// Copies the lines of both files from each of `sources`, for one backend or for all.
pub fn copy(sources: &[(&Traces, &PromptIds)], backend: Option<&str>, out: &Path) -> Result<()> {
    copy_lines(
        sources.iter().map(|(traces, _)| &traces.file),
        "/cell/backend",
        backend,
        &out.join(TRACES),
    )?;
    copy_lines(
        sources.iter().map(|(_, ids)| &ids.file),
        "/backend",
        backend,
        &out.join(PROMPT_IDS),
    )
}

fn copy_lines<'a>(
    files: impl Iterator<Item = &'a LineFile>,
    name_at: &str,
    backend: Option<&str>,
    out: &Path,
) -> Result<()> {
    let (mut draft, mut copied) = (DraftFile::create(out)?, 0);
    for file in files {
        for line in 0..file.len() {
            let bytes = file.bytes(line)?;
            let fields: serde_json::Value = file.parse(line, &bytes)?;
            if backend.is_none()
                || fields.pointer(name_at).and_then(|name| name.as_str()) == backend
            {
                draft.copy_line(&bytes)?;
                copied += 1;
            }
        }
    }
    if copied > 0 {
        draft.commit()?;
    }
    Ok(())
}
