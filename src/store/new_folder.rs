//! A run folder while it is being made.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::files::{DraftFile, LOCK, SAMPLES, lock};
use super::manifest;
use super::prompts::PromptsWriter;
use super::run::Run;
use super::writer::Writer;
use crate::model::{Manifest, Origin, Sample, SampleEntry};

/// Dropped before it is finished, it leaves nothing behind. The manifest is written last, so that a
/// folder that has one is whole.
pub struct NewFolder {
    path: PathBuf,
    existed: bool,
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
        Ok(NewFolder {
            path: path.into(),
            existed,
            lock: Some(lock),
            prompts: None,
        })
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
        manifest::write_new(&run.manifest, &self.path)?;
        Ok(Writer::new(run, self.lock.take()))
    }

    /// Ends a copy of the run in `source`, whose other files have been written.
    pub(super) fn finish_copy(
        mut self,
        manifest: &Manifest,
        source: &Path,
    ) -> Result<Option<File>> {
        manifest::rewrite(manifest, source, &self.path)?;
        Ok(self.lock.take())
    }
}

fn check_is_free(path: &Path) -> Result<()> {
    if let Ok(mut entries) = std::fs::read_dir(path)
        && entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == LOCK))
    {
        return Ok(());
    }
    let advice = match manifest::read(path) {
        Ok(manifest) if manifest.origin == Origin::Measured => {
            "continue it with `paribench resume`, or choose"
        }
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
        // The folder itself may be the user's link, or a mount.
        for entry in std::fs::read_dir(&self.path)
            .into_iter()
            .flatten()
            .flatten()
        {
            let _ = std::fs::remove_file(entry.path())
                .or_else(|_| std::fs::remove_dir_all(entry.path()));
        }
        if !self.existed {
            let _ = std::fs::remove_dir(&self.path);
        }
    }
}
