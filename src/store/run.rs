//! A run: its manifest and samples, and an index of the records and scores that stay on disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::files::{BASELINE, MANIFEST, PASSES, RECORDS, SAMPLES, SCORES};
use super::index::{Handle, Index, RecordKey};
use super::lines::LineFile;
use super::manifest::StoredManifest;
use super::tokens::{Tokenizations, Walks};
use super::{manifest, migrate};
use crate::model::{
    Cell, Manifest, Pass, PassLog, Record, Response, SampleEntry, Score, Shard, TokenLogprobs,
};
use crate::seed::Fingerprint;

pub struct Run {
    /// The folder as the user named it.
    pub folder: PathBuf,
    pub manifest: Manifest,
    /// The samples of each workload.
    pub samples: Arc<Vec<Vec<SampleEntry>>>,
    is_newer: bool,
    pub(super) index: Index,
    pub(super) records: LineFile,
    pub(super) scores: LineFile,
    /// The line of the latest score for each line of records.
    pub(super) score_lines: Vec<Option<u32>>,
    pub(super) passes: LineFile,
    /// The logs of each cell's passes.
    pub(super) logs: Vec<Vec<PassLog>>,
    pub(super) walks: Walks,
    pub(super) prompt_ids: Tokenizations,
}

/// A record's own fields. Its response is read from the same line apart, since flattening would
/// buffer all of it.
#[derive(Deserialize)]
struct RecordHead {
    cell: Cell,
    round: u32,
    pass: Pass,
    index: u64,
    sample: String,
    prompt_hash: Option<Fingerprint>,
    salt: Option<String>,
}

#[derive(Deserialize)]
struct RecordLogprobs {
    #[serde(default)]
    logprobs: Vec<TokenLogprobs>,
}

#[derive(Deserialize)]
struct ScoreKey {
    record: usize,
}

impl Run {
    /// A run of which nothing has been sent.
    pub fn planned(folder: &Path, manifest: Manifest, samples: Vec<Vec<SampleEntry>>) -> Run {
        Run {
            folder: folder.into(),
            is_newer: false,
            index: Index::new(&manifest.cells),
            logs: vec![Vec::new(); manifest.cells.len()],
            manifest,
            samples: Arc::new(samples),
            records: LineFile::empty(folder.join(RECORDS)),
            scores: LineFile::empty(folder.join(SCORES)),
            score_lines: Vec::new(),
            passes: LineFile::empty(folder.join(PASSES)),
            walks: Walks::empty(folder),
            prompt_ids: Tokenizations::empty(folder),
        }
    }

    /// Reads a run as it stands, finished or not. `path` is its folder, or a file in it.
    pub fn open(path: &Path) -> Result<Run> {
        let folder = match path.parent() {
            _ if !path.is_file() => path,
            Some(parent) if parent.is_dir() => parent,
            _ => Path::new("."),
        };
        let is_of_a_run = path.extension().is_some_and(|own| {
            ["json", "jsonl", "zst", "html"].contains(&own.to_str().unwrap_or_default())
        });
        anyhow::ensure!(
            !path.is_file() || (is_of_a_run && folder.join(super::files::MANIFEST).exists()),
            "{} is a file, and not a run folder; if it is an archive, unpack it and give the \
             folder",
            path.display()
        );
        let StoredManifest {
            manifest,
            setups,
            is_newer,
        } = manifest::read(folder)?;
        let samples = read_samples(folder, &manifest)?;
        let mut run = Run {
            is_newer,
            ..Run::planned(folder, manifest, samples)
        };
        ensure!(
            run.index.tells_cells_apart(),
            "{} has cells that this paribench cannot tell apart; install a newer release",
            folder.display()
        );

        run.records = LineFile::scan(folder.join(RECORDS), |line, key: RecordKey| {
            run.index.add_unsorted(line, key)
        })?;
        run.index.sort();
        run.read_scores()?;
        run.walks = Walks::read(folder, &run.index)?;
        run.prompt_ids = Tokenizations::read(folder)?;
        migrate::setups(setups, &run.samples, &mut run.prompt_ids);
        run.passes = LineFile::scan(folder.join(PASSES), |_, log: PassLog| {
            if let Some(cell) = run.index.place_of(&log.cell) {
                run.logs[cell].push(log);
            }
            true
        })?;
        Ok(run)
    }

    pub(super) fn read_scores(&mut self) -> Result<()> {
        self.score_lines = vec![None; self.records.len()];
        self.scores = LineFile::scan(self.folder.join(SCORES), |line, key: ScoreKey| {
            // A score whose record was lost is dropped.
            if let Some(latest) = self.score_lines.get_mut(key.record) {
                *latest = Some(line as u32);
            }
            true
        })?;
        Ok(())
    }

    pub(super) fn check_can_be_written(&self) -> Result<()> {
        ensure!(
            !self.is_newer,
            "{} was written by a later release, so this one can only read it; install that release",
            self.name()
        );
        Ok(())
    }

    pub fn baseline_folder(&self) -> Option<PathBuf> {
        Some(self.folder.join(self.manifest.baseline.as_ref()?))
    }

    pub fn has_baseline_copy(&self) -> bool {
        self.manifest.baseline == Some(BASELINE.into())
    }

    /// The baseline that it was run against, unless it had none or that is gone.
    pub fn baseline(&self) -> Result<Option<Run>> {
        let folder = self.baseline_folder().filter(|folder| folder.exists());
        folder.as_deref().map(Run::open).transpose()
    }

    /// Whether the two are one measurement, in one folder or as a copy or an export of it.
    pub fn is_copy_of(&self, other: &Run) -> bool {
        let [a, b] = [&self.manifest, &other.manifest];
        let can_be_told = a.salt_seed != 0 || a.command.is_some();
        let folder = self.folder.canonicalize().ok();
        (can_be_told
            && (&a.created, a.salt_seed, &a.command) == (&b.created, b.salt_seed, &b.command))
            || (folder.is_some() && folder == other.folder.canonicalize().ok())
    }

    /// What `explain` has found, if it has been run.
    pub fn explanation(&self) -> Option<crate::model::Explanation> {
        serde_json::from_slice(&std::fs::read(self.folder.join(super::files::EXPLANATION)).ok()?)
            .ok()
    }

    /// For when the records or scores that were explained have changed.
    pub fn forget_explanation(&self) {
        std::fs::remove_file(self.folder.join(super::files::EXPLANATION)).ok();
    }

    /// Its folder, for messages.
    pub fn name(&self) -> String {
        self.folder.display().to_string()
    }

    pub fn shard(&self) -> Shard {
        self.manifest.shard.unwrap_or(Shard::WHOLE)
    }

    /// Reads a record without its logprobs.
    pub fn record(&self, handle: Handle) -> Result<Record> {
        self.record_at(handle.line as usize)
    }

    pub(super) fn record_at(&self, line: usize) -> Result<Record> {
        let bytes = self.records.bytes(line)?;
        let RecordHead {
            cell,
            round,
            pass,
            index,
            sample,
            prompt_hash,
            salt,
        } = self.records.parse(line, &bytes)?;
        let response = migrate::response(self.records.parse(line, &bytes)?);
        Ok(Record {
            cell,
            round,
            pass,
            index,
            sample,
            prompt_hash,
            salt,
            response,
        })
    }

    /// Reads only a record's response, without its logprobs.
    pub fn response(&self, handle: Handle) -> Result<Response> {
        self.records
            .read(handle.line as usize)
            .map(migrate::response)
    }

    pub fn response_with_logprobs(&self, handle: Handle) -> Result<Response> {
        let RecordLogprobs { logprobs } = self.records.read(handle.line as usize)?;
        Ok(Response {
            logprobs,
            ..self.response(handle)?
        })
    }

    /// The score of the record in `handle`. One that was made for another answer, since moved or
    /// lost, does not count.
    pub fn score(&self, handle: Handle, record: &Record) -> Result<Option<Score>> {
        self.score_at(handle.line as usize, record)
    }

    pub(super) fn score_at(&self, record_line: usize, record: &Record) -> Result<Option<Score>> {
        let Some(line) = self.score_lines[record_line] else {
            return Ok(None);
        };
        let score: Score = self.scores.read(line as usize)?;
        let is_its_own = score
            .answer_hash
            .is_none_or(|hash| hash == record.answer_hash());
        Ok(is_its_own.then_some(score))
    }
}

fn read_samples(folder: &Path, manifest: &Manifest) -> Result<Vec<Vec<SampleEntry>>> {
    let mut samples = vec![Vec::new(); manifest.workloads.len()];
    LineFile::scan(folder.join(SAMPLES), |_, entry: SampleEntry| {
        let Some(of_workload) = samples.get_mut(entry.workload) else {
            return false;
        };
        of_workload.push(entry);
        true
    })?;
    for planned in &manifest.cells {
        let stored = samples.get(planned.workload).map_or(0, Vec::len) as u64;
        ensure!(
            (1..=stored).contains(&planned.samples),
            "{} lacks samples that {MANIFEST} lists; copy the whole run folder",
            folder.join(SAMPLES).display()
        );
    }
    Ok(samples)
}
