//! Appends to a run folder. One process at a time holds its lock.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::files::SAMPLES;
use super::files::{DraftFile, MANIFEST, SCORES, lock};
use super::index::Handle;
use super::manifest;
use super::prompts::PromptsWriter;
use super::run::Run;
use crate::model::{Manifest, PassLog, Record, Score, Tokenized, Walk};
use crate::model::{Sample, SampleEntry};
use std::sync::Arc;

/// Stores a sample's body, and returns the rest.
pub type StoreSample<'a> = &'a mut dyn FnMut(Sample) -> Result<SampleEntry>;

/// A run's index and its folder, kept in step.
pub struct Writer {
    run: Run,
    lock: Option<File>,
}

impl Writer {
    pub(super) fn new(run: Run, lock: Option<File>) -> Writer {
        Writer { run, lock }
    }

    pub(super) fn open_logs(run: &mut Run) -> Result<()> {
        run.records.open_for_appending()?;
        run.scores.open_for_appending()?;
        run.passes.open_for_appending()
    }

    pub fn reopen(folder: &Path) -> Result<Writer> {
        if !folder.join(MANIFEST).exists() {
            Run::open(folder)?;
            bail!("{} is a file; give its run folder", folder.display());
        }
        let lock = lock(folder)?;
        let mut writer = Writer::new(Run::open(folder)?, Some(lock));
        writer.run.check_can_be_written()?;

        // Scores of records that a crash took would otherwise be read as those of the next ones
        // written.
        let mut kept = writer.draft_scores()?;
        let run = &writer.run;
        for (record_line, score_line) in run.score_lines.iter().enumerate() {
            if let Some(score_line) = score_line
                && run
                    .score_at(record_line, &run.record_at(record_line)?)?
                    .is_some()
            {
                kept.copy_line(&run.scores.bytes(*score_line as usize)?)?;
            }
        }
        writer.replace_scores(kept)?;
        Writer::open_logs(&mut writer.run)?;
        Ok(writer)
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Returns its line.
    pub fn add_record(&mut self, record: &Record) -> Result<usize> {
        let cell = self
            .run
            .index
            .place_of(&record.cell)
            .context("a record belongs to no cell of the run")?;
        let line = self.run.records.append(record)?;
        self.run.index.insert(cell, line, record);
        self.run.score_lines.push(None);
        Ok(line)
    }

    /// Adds to a workload the samples that `make` hands to its argument, and returns how many it has.
    pub fn add_samples(
        &mut self,
        workload: usize,
        make: impl FnOnce(&Run, StoreSample) -> Result<Vec<SampleEntry>>,
    ) -> Result<u64> {
        let mut prompts = PromptsWriter::open(&self.run.folder)?;
        let entries = make(&self.run, &mut |mut sample| {
            prompts.add(&mut sample.entry, &sample.body)?;
            Ok(sample.entry)
        })?;
        prompts.flush()?;
        Arc::make_mut(&mut self.run.samples)[workload].extend(entries);
        let mut file = DraftFile::create(&self.run.folder.join(SAMPLES))?;
        for entry in self.run.samples.iter().flatten() {
            file.add_line(entry)?;
        }
        file.commit()?;
        Ok(self.run.samples[workload].len() as u64)
    }

    pub fn add_walk(&mut self, walk: &Walk) -> Result<()> {
        let cell = self
            .run
            .index
            .place_of(&walk.cell)
            .context("a walk belongs to no cell of the run")?;
        self.run.walks.add(cell, walk)
    }

    pub fn add_tokenized(&mut self, line: Tokenized) -> Result<()> {
        self.run.prompt_ids.add_unstored(line);
        self.run.prompt_ids.store()
    }

    /// Every score that a writer holds is known to be that of its record, so none has to be read
    /// for this.
    pub fn is_scored(&self, handle: Handle) -> bool {
        self.run.score_lines[handle.line as usize].is_some()
    }

    pub fn add_score(&mut self, score: &Score) -> Result<()> {
        let latest = self
            .run
            .score_lines
            .get_mut(score.record)
            .context("a score belongs to no record of the run")?;
        *latest = Some(self.run.scores.append(score)? as u32);
        Ok(())
    }

    /// Begins a new set of scores. The old ones stay until it is given to `replace_scores`.
    pub fn draft_scores(&self) -> Result<DraftFile> {
        DraftFile::create(&self.run.folder.join(SCORES))
    }

    pub fn replace_scores(&mut self, draft: DraftFile) -> Result<()> {
        draft.commit()?;
        self.run.read_scores()?;
        self.run.scores.open_for_appending()
    }

    /// Also makes the records so far safe from a power cut, which is too slow to do for each.
    pub fn add_pass(&mut self, log: PassLog) -> Result<()> {
        let cell = self
            .run
            .index
            .place_of(&log.cell)
            .context("a pass belongs to no cell of the run")?;
        self.run.records.sync()?;
        self.run.passes.append(&log)?;
        self.run.logs[cell].push(log);
        Ok(())
    }

    /// Changes the manifest and stores it. No cell may be added, removed or renamed.
    pub fn update_manifest(&mut self, change: impl FnOnce(&mut Manifest)) -> Result<()> {
        change(&mut self.run.manifest);
        self.run.prompt_ids.store()?;
        manifest::write(&self.run.manifest, &self.run.folder)
    }

    /// Returns the run, and the lock on its folder for as long as the caller still writes there.
    pub fn close(self) -> (Run, Option<File>) {
        (self.run, self.lock)
    }
}
