//! Files as rows, read one at a time.

mod delimited;
mod json;
mod parquet;
mod row;
mod source;

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value};

pub use self::parquet::is_reading_parquet;
pub use row::Row;
pub use source::HubData;

use crate::{runtime, text_file};

/// A million-token prompt is about 4 MiB.
const MAX_ROW_BYTES: usize = 64 << 20;
const SNIFFED_BYTES: u64 = 4096;

/// A row's fields, or why they cannot be read, with the line on which it starts.
type Found = (usize, Result<Map<String, Value>, String>);
type Visit<'a> = &'a mut dyn FnMut(Found) -> Result<()>;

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

    fn read(&self, visit: Visit) -> Result<()> {
        let name = self.name();
        let path = match self {
            DataFile::Path(path) | DataFile::Hub { path, .. } => path,
            DataFile::Bundled { text, .. } => return json::read(&mut text.as_bytes(), visit),
        };
        let mut text = text_file::open(path)?;
        let mut head = Vec::new();
        text.by_ref().take(SNIFFED_BYTES).read_to_end(&mut head).with_context(|| format!("cannot read {name}"))?;
        let mut text = Box::new(std::io::Cursor::new(head.clone()).chain(text));
        let lower_name = name.to_lowercase();
        let extension = lower_name.trim_end_matches(".gz").rsplit('.').next().unwrap_or_default();
        match (head.trim_ascii_start(), extension) {
            ([b'P', b'A', b'R', b'1', ..], _) => parquet::read(path, visit),
            ([b'P', b'K', 3, 4, ..], _) => bail!("{name} is a zip or spreadsheet file; export it as CSV or JSONL"),
            (_, "csv" | "tsv") => delimited::read(text, visit),
            ([b'{' | b'[', ..] | [], _) | (_, "json" | "jsonl" | "ndjson") => json::read(&mut text, visit),
            (_, "parquet") => bail!("{name} is not a Parquet file; was its download cut short?"),
            _ => delimited::read(text, visit),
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
        let more = if self.files.len() > 1 { format!(" and {} more", self.files.len() - 1) } else { String::new() };
        format!("{}{more}", self.files.first().map(DataFile::name).unwrap_or_default())
    }

    /// Hands each row to `visit`, and returns a note on each row that was skipped or repaired.
    pub fn for_each(&self, mut visit: impl FnMut(Row) -> Result<()>) -> Result<Vec<String>> {
        let (mut number, mut notes) = (0, Vec::new());
        for file in &self.files {
            let name = file.name();
            let mut repairable = false;
            file.read(&mut |(line, fields)| {
                runtime::check_interrupt()?;
                let place = format!("{name}:{line}");
                match fields {
                    Ok(fields) => visit(Row { place, number, fields })?,
                    Err(why) if !self.skip_bad_rows => bail!("{place}: {why}; correct it, or pass --skip-bad-rows"),
                    Err(why) => {
                        repairable = why == json::STRAY_TEXT;
                        notes.push(format!(
                            "{place}: {why}; {} skipped",
                            if repairable { "that text was" } else { "the row was" }
                        ));
                    }
                }
                number += usize::from(!std::mem::take(&mut repairable));
                Ok(())
            })?;
        }
        if number == 0 {
            bail!("{} has no rows; give JSONL, a JSON array, CSV with a header, or Parquet", self.name());
        }
        Ok(notes)
    }
}
