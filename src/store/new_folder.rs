//! A run folder while it is being made.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::files::{
    DraftFile, LOCK, LOGS, MANIFEST, PASSES, PROMPTS, RECORDS, SAMPLES, SCORES, lock,
};
use super::manifest;
use super::prompts::PromptsWriter;
use super::run::Run;
use super::writer::Writer;
use crate::model::{Manifest, Origin, Sample, SampleEntry};
use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

/// Dropped before it is finished, it leaves nothing behind. The manifest is written last, so that a
/// folder that has one is whole.
pub struct NewFolder {
    path: PathBuf,
    existed: bool,
    keeps_logs: bool,
    lock: Option<File>,
    prompts: Option<PromptsWriter>,
}

impl NewFolder {
    pub fn create(path: &Path) -> Result<NewFolder> {
        let existed = path.exists();
        if existed {
            check_is_free(path)?;
        }
        std::fs::create_dir_all(path)
            .with_context(|| format!("cannot create {}; choose another --out", path.display()))?;
        let lock = lock(path)?;
        // Another process may have filled it before we had the lock.
        check_is_free(path)?;
        clear(path, false);
        Ok(NewFolder {
            path: path.into(),
            existed,
            keeps_logs: false,
            lock: Some(lock),
            prompts: None,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Closes the folder to other users, unless they may read all of `sources`.
    pub fn keep_as_private_as<'a>(
        &self,
        sources: impl IntoIterator<Item = &'a Path>,
    ) -> Result<()> {
        let is_closed = |path: &Path| path.metadata().is_ok_and(|about| about.mode() & 0o004 == 0);
        if sources.into_iter().any(is_closed) {
            std::fs::set_permissions(&self.path, Permissions::from_mode(0o700))
                .with_context(|| format!("cannot close {} to other users", self.path.display()))?;
        }
        Ok(())
    }

    /// Returns where the logs of launched servers stay even if the folder is never finished, if
    /// there are any.
    pub fn keep_logs(&mut self) -> Option<PathBuf> {
        let logs = self.path.join(LOGS);
        self.keeps_logs = logs.is_dir();
        self.keeps_logs.then_some(logs)
    }

    /// Stores the sample's body, and returns the rest.
    pub fn add_sample(&mut self, mut sample: Sample) -> Result<SampleEntry> {
        let prompts = match &mut self.prompts {
            Some(prompts) => prompts,
            none => none.insert(PromptsWriter::open(&self.path)?),
        };
        prompts
            .add(&mut sample.entry, &sample.body)
            .with_context(|| format!("cannot write to {}", self.path.display()))?;
        Ok(sample.entry)
    }

    /// Stores a run that has been planned for this folder.
    pub fn finish(mut self, mut run: Run) -> Result<Writer> {
        if let Some(prompts) = &mut self.prompts {
            prompts
                .flush()
                .with_context(|| format!("cannot write to {}", self.path.display()))?;
        }
        let mut samples = DraftFile::create(&self.path.join(SAMPLES))?;
        for entry in run.samples.iter().flatten() {
            samples.add_line(entry)?;
        }
        samples.commit()?;
        Writer::open_logs(&mut run)?;
        manifest::write(&run.manifest, &self.path)?;
        Ok(Writer::new(run, self.lock.take()))
    }

    /// Ends a copy of a run, whose other files have been written.
    pub(super) fn finish_copy(mut self, manifest: &Manifest) -> Result<Option<File>> {
        manifest::write(manifest, &self.path)?;
        Ok(self.lock.take())
    }
}

/// Whether the folder is empty, or holds only what a run leaves that is killed before it has sent
/// anything.
fn holds_no_results(path: &Path) -> bool {
    let Ok(mut entries) = std::fs::read_dir(path) else {
        return false;
    };
    let was_ours = path.join(LOCK).exists();
    let is_leftover = |entry: std::fs::DirEntry| {
        let name = entry.file_name();
        if [RECORDS, SCORES, PASSES].iter().any(|own| name == *own) {
            return entry.metadata().is_ok_and(|about| about.len() == 0);
        }
        let is_draft = [SAMPLES, MANIFEST]
            .iter()
            .any(|own| Path::new(own).with_extension("part") == name);
        is_draft
            || [LOCK, LOGS, PROMPTS, SAMPLES]
                .iter()
                .any(|own| name == *own)
    };
    entries.all(|entry| was_ours && entry.is_ok_and(is_leftover))
}

/// The folder itself may be the user's link, or a mount, so it stays.
fn clear(path: &Path, keeps_logs: bool) {
    for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if name != LOCK && !(keeps_logs && name == LOGS) {
            let _ = std::fs::remove_file(entry.path())
                .or_else(|_| std::fs::remove_dir_all(entry.path()));
        }
    }
}

fn check_is_free(path: &Path) -> Result<()> {
    if holds_no_results(path) {
        return Ok(());
    }
    let advice = match manifest::read(path) {
        Ok(stored) if stored.manifest.origin == Origin::Measured => "resume it, or choose",
        _ => "choose",
    };
    bail!(
        "{} already exists and is never overwritten; {advice} another --out",
        path.display()
    )
}

impl Drop for NewFolder {
    fn drop(&mut self) {
        if self.lock.is_none() {
            return;
        }
        clear(&self.path, self.keeps_logs);
        if self.keeps_logs {
            return;
        }
        let _ = std::fs::remove_file(self.path.join(LOCK));
        if !self.existed {
            let _ = std::fs::remove_dir(&self.path);
        }
    }
}
