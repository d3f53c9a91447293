//! Data files, told apart by their content, and the rows in them.

use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use super::row::{Row, Visit};
use super::server_log;
use super::{delimited, json, parquet};
use crate::{runtime, text_file};

const SNIFFED_BYTES: u64 = 4096;

#[derive(Clone, Debug)]
pub enum DataFile {
    Path(PathBuf),
    /// Its name decides the format, since a cached file's path may not.
    Hub {
        name: String,
        path: PathBuf,
    },
    Bundled {
        name: &'static str,
        text: &'static str,
    },
}

impl DataFile {
    pub fn name(&self) -> String {
        match self {
            DataFile::Path(path) => path.display().to_string(),
            DataFile::Hub { name, .. } => name.clone(),
            DataFile::Bundled { name, .. } => (*name).into(),
        }
    }

    fn open(&self) -> Result<RowSource<'_>> {
        let name = self.name();
        let path = match self {
            DataFile::Path(path) | DataFile::Hub { path, .. } => path,
            DataFile::Bundled { text, .. } => {
                return Ok(RowSource::Json {
                    head: Vec::new(),
                    text: Box::new(text.as_bytes()),
                });
            }
        };
        let mut text = text_file::open(path)?;
        let mut head = Vec::new();
        text.by_ref()
            .take(SNIFFED_BYTES)
            .read_to_end(&mut head)
            .with_context(|| format!("cannot read {name}"))?;
        let text = Box::new(std::io::Cursor::new(head.clone()).chain(text));
        let lower_name = name.to_lowercase();
        let extension = lower_name
            .trim_end_matches(".gz")
            .rsplit('.')
            .next()
            .unwrap_or_default();
        Ok(match (head.trim_ascii_start(), extension) {
            ([b'P', b'A', b'R', b'1', ..], _) => RowSource::Parquet(path),
            ([b'P', b'K', 3, 4, ..], _) => {
                bail!("{name} is a zip or spreadsheet file; export it as CSV or JSONL")
            }
            _ if server_log::is_it(&head) => RowSource::ServerLog(text),
            (_, "csv" | "tsv") => RowSource::Delimited(text),
            ([b'{' | b'[', ..] | [], _) | (_, "json" | "jsonl" | "ndjson") => {
                RowSource::Json { head, text }
            }
            (_, "parquet") => bail!("{name} is not a Parquet file; was its download cut short?"),
            _ => RowSource::Delimited(text),
        })
    }
}

enum RowSource<'a> {
    Json {
        head: Vec<u8>,
        text: Box<dyn BufRead>,
    },
    Delimited(Box<dyn BufRead>),
    ServerLog(Box<dyn BufRead>),
    Parquet(&'a Path),
}

impl RowSource<'_> {
    /// The reader's own errors get the file's `name`; those of `visit` say their place themselves.
    fn read(self, name: &str, visit: Visit) -> Result<()> {
        let mut visit_failed = false;
        let visit = &mut |found| visit(found).inspect_err(|_| visit_failed = true);
        let outcome = match self {
            RowSource::Json { head, mut text } => json::read(&head, &mut text, visit),
            RowSource::Delimited(text) => delimited::read(text, visit),
            RowSource::ServerLog(mut text) => server_log::read(&mut text, visit),
            RowSource::Parquet(path) => parquet::read(path, visit),
        };
        if visit_failed {
            outcome
        } else {
            outcome.with_context(|| format!("cannot read {name}"))
        }
    }
}

#[derive(Clone, Debug)]
pub struct Dataset {
    pub files: Vec<DataFile>,
    pub skip_bad_rows: bool,
}

impl Dataset {
    pub fn name(&self) -> String {
        match &self.files[..] {
            [] => String::new(),
            [only] => only.name(),
            [first, more @ ..] => format!("{} and {} more", first.name(), more.len()),
        }
    }

    /// Hands each row to `visit`, and returns a note on each row that was skipped or repaired.
    pub fn visit_rows(&self, mut visit: impl FnMut(Row) -> Result<()>) -> Result<Vec<String>> {
        let (mut number, mut visited, mut holds_columns, mut notes) = (0, 0, false, Vec::new());
        for file in &self.files {
            let (name, source) = (file.name(), file.open()?);
            let only_text = matches!(source, RowSource::Delimited(_));
            source.read(&name, &mut |(line, fields)| {
                runtime::check_interrupt()?;
                let place = format!("{name}:{line}");
                match fields {
                    Ok(fields) => {
                        holds_columns = visited == 0 && are_columns(&fields);
                        visited += 1;
                        visit(Row::new(place, number, fields, only_text))?;
                    }
                    Err(why) if !self.skip_bad_rows => {
                        bail!("{place}: {why}; correct it, or pass --skip-bad-rows")
                    }
                    Err(why) if why == json::STRAY_TEXT => {
                        notes.push(format!("{place}: {why}; that text was skipped"));
                        return Ok(());
                    }
                    Err(why) => notes.push(format!("{place}: {why}; the row was skipped")),
                }
                number += 1;
                Ok(())
            })?;
        }
        ensure!(
            number > 0,
            "{} has no rows; give JSONL, a JSON array, CSV with a header, or Parquet",
            self.name()
        );
        ensure!(
            visited > 0,
            "no row of {} can be read; leave out --skip-bad-rows to see why",
            self.name()
        );
        ensure!(
            !holds_columns,
            "{} holds columns rather than rows; write an object for each row, as pandas does with \
             orient=\"records\"",
            self.name()
        );
        Ok(notes)
    }
}

/// Whether this object is a whole table, with a list or an index of equally many values under each
/// name.
fn are_columns(fields: &Map<String, Value>) -> bool {
    let length = |value: &Value| {
        value
            .as_array()
            .map(Vec::len)
            .or(value.as_object().map(Map::len))
    };
    // One request may well have as many tools as messages.
    let is_chat = fields
        .get("messages")
        .is_some_and(|turns| turns[0]["role"].is_string());
    let first = fields.values().next().and_then(length);
    !is_chat
        && fields.len() > 1
        && first > Some(1)
        && fields.values().all(|value| length(value) == first)
}
