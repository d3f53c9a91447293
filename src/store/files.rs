//! The names of a run folder's files, and safe ways to write them.

use std::fs::{File, Permissions, TryLockError};
use std::io::{BufWriter, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Serialize;

pub const MANIFEST: &str = "run.json";
pub const SAMPLES: &str = "samples.jsonl";
pub const PROMPTS: &str = "prompts.jsonl.zst";
pub const RECORDS: &str = "records.jsonl";
pub const SCORES: &str = "scores.jsonl";
pub const PASSES: &str = "passes.jsonl";
pub const WALKS: &str = "kl.jsonl";
pub const PROMPT_IDS: &str = "prompt_ids.jsonl";
pub const BASELINE: &str = "baseline";
pub const EXPLANATION: &str = "explain.json";
pub const LOGS: &str = "logs";
pub const LOCK: &str = ".lock";

/// The folder is ours for as long as the returned file is open.
pub fn lock(folder: &Path) -> Result<File> {
    let file = File::create(folder.join(LOCK))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!(
                "another paribench is writing to {}; wait for it, or stop it",
                folder.display()
            )
        }
        // Some network file systems have no locks, and a run on one is better than none.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(file),
    }
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// A file that takes its place in one step, so that a reader or a crash never sees half of it.
pub struct DraftFile {
    file: BufWriter<File>,
    path: PathBuf,
}

impl DraftFile {
    pub fn create(path: &Path) -> Result<DraftFile> {
        let file = File::create(path.with_extension("part")).with_context(|| cannot_write(path))?;
        Ok(DraftFile {
            file: BufWriter::new(file),
            path: path.into(),
        })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file
            .write_all(bytes)
            .with_context(|| cannot_write(&self.path))
    }

    pub fn add_line(&mut self, item: &impl Serialize) -> Result<()> {
        self.write(&json_line(item)?)
    }

    /// Adds a line of another file, which keeps whatever we do not understand of it.
    pub fn copy_line(&mut self, line: &[u8]) -> Result<()> {
        self.write(line.trim_ascii())?;
        self.write(b"\n")
    }

    pub fn commit_unless_empty(mut self) -> Result<()> {
        if self.file.stream_position()? > 0 {
            self.commit()?;
        }
        Ok(())
    }

    pub fn commit(mut self) -> Result<()> {
        let mut commit = || {
            self.file.flush()?;
            self.file.get_ref().sync_data()?;
            std::fs::rename(self.path.with_extension("part"), &self.path)
        };
        commit().with_context(|| cannot_write(&self.path))
    }
}

impl Drop for DraftFile {
    fn drop(&mut self) {
        // After a commit there is nothing left to remove.
        let _ = std::fs::remove_file(self.path.with_extension("part"));
    }
}

pub fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    let mut draft = DraftFile::create(path)?;
    draft.write(content)?;
    draft.commit()
}

pub fn pretty_json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

pub fn json_line(item: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(item)?;
    line.push(b'\n');
    Ok(line)
}

/// A folder that only we can read, since it may get prompts and replies. It is removed when dropped.
pub fn scratch_folder() -> Result<tempfile::TempDir> {
    let mut builder = tempfile::Builder::new();
    Ok(builder
        .permissions(Permissions::from_mode(0o700))
        .tempdir()?)
}
