//! An append-only file of JSON lines, of which only the place of each is kept in memory.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files::{cannot_write, json_line};

/// Lines are numbered from 0, and blank ones are not counted.
pub struct LineFile {
    path: PathBuf,
    /// A file that is not there has no lines.
    file: Option<File>,
    /// Where each line ends, which is where the next begins.
    ends: Vec<u64>,
}

impl LineFile {
    pub fn empty(path: PathBuf) -> LineFile {
        LineFile {
            path,
            file: None,
            ends: Vec::new(),
        }
    }

    /// Hands each line to `take` with its number. `take` says whether the line belongs to the run.
    /// A last line without its line end was torn by a crash, and is left out unless it is whole.
    pub fn scan<T: DeserializeOwned>(
        path: PathBuf,
        mut take: impl FnMut(usize, T) -> bool,
    ) -> Result<LineFile> {
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(LineFile::empty(path)),
            opened => opened.with_context(|| cannot_read(&path))?,
        };
        let mut reader = BufReader::with_capacity(1 << 16, &file);
        let (mut bytes, mut position, mut ends) = (Vec::new(), 0, Vec::new());
        for place in 1.. {
            bytes.clear();
            if reader
                .read_until(b'\n', &mut bytes)
                .with_context(|| cannot_read(&path))?
                == 0
            {
                break;
            }
            position += bytes.len() as u64;
            match serde_json::from_slice(&bytes) {
                Ok(item) => {
                    ensure!(
                        take(ends.len(), item),
                        "{}:{place} belongs to another run; restore the file",
                        path.display()
                    );
                    ends.push(position);
                }
                Err(_) if bytes.trim_ascii().is_empty() || !bytes.ends_with(b"\n") => {}
                Err(error) => return Err(damaged(&path, place, &error)),
            }
        }
        Ok(LineFile {
            path,
            file: Some(file),
            ends,
        })
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    fn end(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    pub fn bytes(&self, line: usize) -> Result<Vec<u8>> {
        let (Some(file), Some(end)) = (&self.file, self.ends.get(line)) else {
            return Err(anyhow!("{} has no line {}", self.path.display(), line + 1));
        };
        let start = if line == 0 { 0 } else { self.ends[line - 1] };
        let mut bytes = vec![0; (end - start) as usize];
        file.read_exact_at(&mut bytes, start)
            .with_context(|| cannot_read(&self.path))?;
        Ok(bytes)
    }

    pub fn parse<T: DeserializeOwned>(&self, line: usize, bytes: &[u8]) -> Result<T> {
        serde_json::from_slice(bytes).map_err(|error| damaged(&self.path, line + 1, &error))
    }

    pub fn read<T: DeserializeOwned>(&self, line: usize) -> Result<T> {
        self.parse(line, &self.bytes(line)?)
    }

    /// Removes a torn last line, and ends a whole one that lacks only its line end.
    pub fn open_for_appending(&mut self) -> Result<()> {
        let mut open = || -> std::io::Result<File> {
            let mut file = File::options()
                .read(true)
                .append(true)
                .create(true)
                .open(&self.path)?;
            file.set_len(self.end())?;
            if let Some(end) = self.ends.last_mut() {
                let mut last_byte = [0];
                file.read_exact_at(&mut last_byte, *end - 1)?;
                if last_byte != *b"\n" {
                    file.write_all(b"\n")?;
                    *end += 1;
                }
            }
            Ok(file)
        };
        self.file = Some(open().with_context(|| cannot_write(&self.path))?);
        Ok(())
    }

    /// Returns the new line's number.
    pub fn append(&mut self, item: &impl Serialize) -> Result<usize> {
        let (line, end) = (json_line(item)?, self.end());
        let file = self
            .file
            .as_mut()
            .with_context(|| cannot_write(&self.path))?;
        if let Err(error) = file.write_all(&line) {
            // Part of a line would shift every later one.
            let _ = file.set_len(end);
            return Err(error).with_context(|| cannot_write(&self.path));
        }
        self.ends.push(end + line.len() as u64);
        Ok(self.ends.len() - 1)
    }

    /// Makes the lines so far safe from a power cut.
    pub fn sync(&self) -> Result<()> {
        match &self.file {
            Some(file) => file.sync_data().with_context(|| cannot_write(&self.path)),
            None => Ok(()),
        }
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn damaged(path: &Path, place: usize, error: &serde_json::Error) -> anyhow::Error {
    anyhow!(
        "{}:{place} is damaged ({error}); restore the file, or delete that line and resume the run",
        path.display()
    )
}
