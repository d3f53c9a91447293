use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use parquet::errors::ParquetError;
use parquet::file::serialized_reader::SerializedFileReader;
use parquet::record::reader::RowIter;
use serde_json::Value;

use super::row::Visit;

/// Few, since each may be a long prompt.
const ROWS_AT_A_TIME: usize = 16;

/// A row's "line" is its number, from 1.
pub fn read(path: &Path, visit: Visit) -> Result<()> {
    let damaged = || {
        "it is damaged, or a kind of Parquet that is not known; write it again with Snappy, gzip \
         or Zstandard"
    };
    let file = std::fs::File::open(path)?;
    let reader = guarded(|| SerializedFileReader::new(file)).with_context(damaged)?;
    let mut rows = RowIter::from_file_into(Box::new(reader)).with_batch_size(ROWS_AT_A_TIME);
    for number in 1.. {
        match guarded(|| rows.next().map(|row| Ok(row?.to_json_value())).transpose())
            .with_context(damaged)?
        {
            Some(Value::Object(fields)) => visit((number, Ok(fields)))?,
            _ => break,
        }
    }
    Ok(())
}

/// The row reader panics on some damaged files and rare column types.
fn guarded<T>(read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    READING.set(true);
    let outcome = catch_unwind(AssertUnwindSafe(read));
    READING.set(false);
    Ok(outcome.map_err(|_| anyhow!("the reader gave up"))??)
}

thread_local!(static READING: Cell<bool> = const { Cell::new(false) });

pub fn is_reading_parquet() -> bool {
    READING.get()
}
