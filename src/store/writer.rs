//! Makes a run folder and appends to it. One process at a time holds its lock.

use std::fs::{File, TryLockError};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::prompts::PromptsWriter;
use super::{LOCK, MANIFEST, PASSES, RECORDS, SAMPLES, SCORES, json_lines, pretty_json, replace_file};
use crate::model::{Manifest, Origin, PassLog, Record, Run, Sample, SampleEntry, Score};

fn lock(folder: &Path) -> Result<File> {
    let file = File::create(folder.join(LOCK)).with_context(|| format!("cannot write to {}", folder.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another paribench is writing to {}; wait for it, or stop it", folder.display())
        }
        // Some network file systems have no locks, and a run on one is better than none.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(file),
    }
}

/// A folder that is being prepared. Dropped before `finish`, it leaves nothing behind.
pub struct NewFolder {
    path: PathBuf,
    existed: bool,
    lock: Option<File>,
    prompts: Option<PromptsWriter>,
}

impl NewFolder {
    pub fn create(path: &Path) -> Result<NewFolder> {
        let existed = path.exists();
        let is_free = || {
            std::fs::read_dir(path)
                .is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == LOCK)))
        };
        let taken = || {
            let can_go_on = super::read::read_manifest(path).is_ok_and(|manifest| manifest.origin == Origin::Measured);
            let advice = if can_go_on { "continue it with `paribench resume`, or choose" } else { "choose" };
            format!("{} already exists and is never overwritten; {advice} another --out", path.display())
        };
        ensure!(!existed || is_free(), taken());
        std::fs::create_dir_all(path)
            .with_context(|| format!("cannot create {}; choose another --out", path.display()))?;
        let lock = lock(path)?;
        ensure!(is_free(), taken());
        Ok(NewFolder { path: path.into(), existed, lock: Some(lock), prompts: None })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Stores the sample's body, and returns the rest.
    pub fn add_sample(&mut self, mut sample: Sample) -> Result<SampleEntry> {
        let prompts = match &mut self.prompts {
            Some(prompts) => prompts,
            none => none.insert(PromptsWriter::create(&self.path)?),
        };
        prompts
            .add(&mut sample.entry, &sample.body)
            .with_context(|| format!("cannot write to {}", self.path.display()))?;
        Ok(sample.entry)
    }

    /// The manifest is written last: a folder that has one is whole.
    pub fn finish(mut self, manifest: Manifest, samples: Vec<Vec<SampleEntry>>) -> Result<Writer> {
        self.prompts
            .iter_mut()
            .try_for_each(PromptsWriter::flush)
            .with_context(|| format!("cannot write to {}", self.path.display()))?;
        replace_file(&self.path.join(SAMPLES), &json_lines(samples.iter().flatten())?)?;
        let (records, scores) = (Log::open(self.path.join(RECORDS))?, Log::open(self.path.join(SCORES))?);
        replace_file(&self.path.join(MANIFEST), pretty_json(&manifest)?.as_bytes())?;
        let run = Run::new(self.path.display().to_string(), manifest, samples);
        Ok(Writer { run, folder: self.path.clone(), records, scores, lock: self.lock.take() })
    }
}

impl Drop for NewFolder {
    fn drop(&mut self) {
        if self.lock.is_none() {
            return;
        }
        // The folder itself may be the user's link, or a mount.
        for entry in std::fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let _ = std::fs::remove_file(entry.path()).or_else(|_| std::fs::remove_dir_all(entry.path()));
        }
        if !self.existed {
            let _ = std::fs::remove_dir(&self.path);
        }
    }
}

/// A run in memory and its folder, kept in step.
pub struct Writer {
    pub run: Run,
    folder: PathBuf,
    records: Log,
    scores: Log,
    lock: Option<File>,
}

impl Writer {
    pub fn reopen(folder: &Path) -> Result<Writer> {
        if !folder.join(MANIFEST).exists() {
            super::open(folder)?;
            bail!("{} is a file; give its run folder", folder.display());
        }
        let lock = Some(lock(folder)?);
        let run = super::open(folder)?;
        // Scores of records that a crash took would otherwise be read as those of the next ones written.
        replace_file(&folder.join(SCORES), &json_lines(run.scores())?)?;
        Ok(Writer {
            run,
            folder: folder.into(),
            records: Log::open(folder.join(RECORDS))?,
            scores: Log::open(folder.join(SCORES))?,
            lock,
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Returns its line.
    pub fn add_record(&mut self, record: Record) -> Result<usize> {
        self.records.append(&json_lines([&record])?)?;
        ensure!(self.run.add_record(record), "a record belongs to no cell of the run");
        Ok(self.run.records().len() - 1)
    }

    pub fn add_scores(&mut self, scores: Vec<Score>) -> Result<()> {
        self.scores.append(&json_lines(&scores)?)?;
        scores.into_iter().for_each(|score| self.run.add_score(score));
        Ok(())
    }

    pub fn replace_scores(&mut self, scores: Vec<Score>) -> Result<()> {
        replace_file(&self.scores.path, &json_lines(&scores)?)?;
        self.scores = Log::open(self.folder.join(SCORES))?;
        self.run.clear_scores();
        scores.into_iter().for_each(|score| self.run.add_score(score));
        Ok(())
    }

    /// Also makes the records so far safe from a power cut, which is too slow to do for each.
    pub fn add_pass(&mut self, log: PassLog) -> Result<()> {
        self.records.file.sync_data().with_context(|| format!("cannot write {}", self.records.path.display()))?;
        Log::open(self.folder.join(PASSES))?.append(&json_lines([&log])?)?;
        self.run.passes.push(log);
        Ok(())
    }

    pub fn save_manifest(&self) -> Result<()> {
        replace_file(&self.folder.join(MANIFEST), pretty_json(&self.run.manifest)?.as_bytes())
    }

    /// Lets go of the folder.
    pub fn close(self) -> Run {
        drop(self.lock);
        self.run
    }
}

struct Log {
    file: File,
    path: PathBuf,
}

impl Log {
    fn open(path: PathBuf) -> Result<Log> {
        let open = || -> std::io::Result<File> {
            let mut file = File::options().read(true).append(true).create(true).open(&path)?;
            mend_last_line(&mut file)?;
            Ok(file)
        };
        Ok(Log { file: open().with_context(|| format!("cannot write {}", path.display()))?, path })
    }

    fn append(&mut self, lines: &[u8]) -> Result<()> {
        self.file.write_all(lines).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Ends a whole last line that lacks only its line end, and removes a torn one.
fn mend_last_line(file: &mut File) -> std::io::Result<()> {
    let length = file.metadata()?.len();
    let mut tail = Vec::new();
    let mut span = 4096;
    while !tail.contains(&b'\n') && (tail.len() as u64) < length {
        tail.clear();
        file.seek(SeekFrom::Start(length.saturating_sub(span)))?;
        file.read_to_end(&mut tail)?;
        span *= 16;
    }
    match tail.rsplit(|byte| *byte == b'\n').next().unwrap_or_default() {
        [] => Ok(()),
        last if serde_json::from_slice::<serde::de::IgnoredAny>(last).is_ok() => file.write_all(b"\n"),
        torn => file.set_len(length - torn.len() as u64),
    }
}
