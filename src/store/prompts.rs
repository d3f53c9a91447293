//! `prompts.jsonl.zst`: each sample's prompt and reference as a Zstandard frame of its own, so that
//! one can be read without the rest, and `zstdcat` still gives JSON lines.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use zstd::zstd_safe::{DCtx, ResetDirective};

use super::files::{PROMPTS, json_line};
use crate::model::{Reference, SampleBody, SampleEntry};
use crate::seed::Fingerprint;

const MAX_BODY_BYTES: u64 = 1 << 30;

pub struct PromptsWriter {
    file: BufWriter<File>,
    compressor: zstd::bulk::Compressor<'static>,
    length: u64,
}

impl PromptsWriter {
    /// It adds to the file, if there is one.
    pub fn open(folder: &Path) -> Result<PromptsWriter> {
        let file = File::options()
            .create(true)
            .append(true)
            .open(folder.join(PROMPTS))?;
        let length = file.metadata()?.len();
        let mut compressor = zstd::bulk::Compressor::new(1)?;
        compressor.include_checksum(true)?;
        Ok(PromptsWriter {
            file: BufWriter::new(file),
            compressor,
            length,
        })
    }

    /// Notes in `entry` where the body went.
    pub fn add(&mut self, entry: &mut SampleEntry, body: &SampleBody) -> Result<()> {
        let frame = self.compressor.compress(&json_line(body)?)?;
        self.file.write_all(&frame)?;
        (entry.offset, entry.size) = (self.length, frame.len() as u64);
        self.length += entry.size;
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.file.flush()?;
        Ok(self.file.get_ref().sync_data()?)
    }
}

pub struct Prompts {
    file: File,
    path: PathBuf,
    /// This is kept, since making one costs more than reading a short prompt.
    context: Mutex<DCtx<'static>>,
}

impl Prompts {
    pub fn open(folder: &Path) -> Result<Prompts> {
        let path = folder.join(PROMPTS);
        let file = File::open(&path).with_context(|| {
            format!(
                "cannot read {}; an exported baseline has no prompts, so use the run that it came \
                 from",
                path.display()
            )
        })?;
        Ok(Prompts {
            file,
            path,
            context: Mutex::new(DCtx::create()),
        })
    }

    pub fn read(&self, entry: &SampleEntry) -> Result<SampleBody> {
        let read = || -> Result<SampleBody> {
            ensure!(entry.size <= MAX_BODY_BYTES, "its size is impossible");
            let (mut frame, mut json) = (vec![0; entry.size as usize], Vec::new());
            self.file.read_exact_at(&mut frame, entry.offset)?;
            let mut context = self.context.lock().unwrap_or_else(PoisonError::into_inner);
            context
                .reset(ResetDirective::SessionOnly)
                .ok()
                .context("cannot decompress")?;
            zstd::Decoder::with_context(&frame[..], &mut context)
                .take(MAX_BODY_BYTES)
                .read_to_end(&mut json)?;
            Ok(serde_json::from_slice(&json)?)
        };
        read().with_context(|| self.damaged(entry))
    }

    fn damaged(&self, entry: &SampleEntry) -> String {
        format!(
            "{} is damaged at sample {}; restore it, or start a new run",
            self.path.display(),
            entry.id
        )
    }

    /// The frames of older runs have no checksum, so their contents are held against the samples'
    /// hashes.
    pub fn verify<'a>(&self, entries: impl Iterator<Item = &'a SampleEntry>) -> Result<()> {
        for entry in entries {
            let body = self.read(entry)?;
            let prompt = body
                .prompt
                .as_ref()
                .map(serde_json::to_vec)
                .transpose()?
                .map(Fingerprint::of);
            let reference = body.reference.as_ref().map(Reference::fingerprint);
            ensure!(
                (prompt, reference) == (entry.prompt_hash, entry.reference_hash),
                self.damaged(entry)
            );
        }
        Ok(())
    }

    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        std::fs::copy(&self.path, folder.join(PROMPTS))
            .with_context(|| format!("cannot copy {}", self.path.display()))?;
        Ok(())
    }
}
