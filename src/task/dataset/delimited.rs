//! CSV and TSV, with the delimiter and the header found from the first rows.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, Read};

use anyhow::{Result, ensure};
use csv::{ByteRecord, Reader, ReaderBuilder};
use serde_json::{Map, Value};

use super::quotes::CheckedQuotes;
use super::row::loose;
use super::row::{MAX_ROW_BYTES, Visit};

const SNIFFED_BYTES: u64 = 1 << 20;
const SNIFFED_ROWS: usize = 50;

pub fn read(mut text: Box<dyn BufRead>, visit: Visit) -> Result<()> {
    let mut head = Vec::new();
    text.by_ref().take(SNIFFED_BYTES).read_to_end(&mut head)?;
    let layouts = [b'|', b',', b';', b'\t'].map(|delimiter| CsvLayout::sniff(&head, delimiter));
    let layout = layouts
        .into_iter()
        .max_by_key(|layout| (layout.columns > 1, layout.rows_that_fit, layout.columns))
        .unwrap_or_default();

    let mut reader = reader(
        CheckedQuotes::new(head.chain(text), layout.delimiter).take(0),
        layout.delimiter,
    );
    let (mut record, mut header, mut spaced) = (ByteRecord::new(), Vec::new(), false);
    for position in 0.. {
        reader.get_mut().set_limit(MAX_ROW_BYTES as u64);
        if !reader.read_byte_record(&mut record)? {
            break;
        }
        let line = record
            .position()
            .map_or(0, |position| position.line() as usize);
        ensure!(
            reader.get_ref().limit() > 0,
            "line {line}: the row is over 64 MiB; is a quote left open?"
        );
        if position < layout.header_position || filled_width(&record) == 0 {
            continue;
        }
        let cells: Result<Vec<String>, _> = record
            .iter()
            .map(|cell| str::from_utf8(cell).map(|cell| cell.replace("\r\n", "\n")))
            .collect();
        match cells {
            Err(_) => visit((
                line,
                Err("the text is not UTF-8 (save the file as CSV UTF-8)".into()),
            ))?,
            Ok(names) if header.is_empty() => {
                spaced = names.iter().skip(1).all(|name| name.starts_with(' '));
                header = names.iter().map(|name| name.trim().to_owned()).collect();
                let mut seen = HashSet::new();
                for name in &header {
                    ensure!(
                        loose(name).is_empty() || seen.insert(loose(name)),
                        "line {line}: the header has `{name}` twice; rename one"
                    );
                }
            }
            // Files joined end to end repeat their header.
            Ok(cells) if cells.iter().map(|cell| cell.trim()).eq(&header) => {}
            Ok(cells) => {
                let cells = if spaced {
                    without_separating_spaces(cells)
                } else {
                    Ok(cells)
                };
                visit((
                    line,
                    cells.and_then(|cells| fields(&header, cells, filled_width(&record))),
                ))?;
            }
        }
    }
    Ok(())
}

/// For a file typed as `a, b, c`.
fn without_separating_spaces(mut cells: Vec<String>) -> Result<Vec<String>, String> {
    if cells.iter().any(|cell| cell.starts_with(" \"")) {
        return Err(
            "a quoted cell has a space before its opening quote (remove the spaces after \
             delimiters)"
                .into(),
        );
    }
    for cell in cells
        .iter_mut()
        .skip(1)
        .filter(|cell| cell.starts_with(' '))
    {
        cell.remove(0);
    }
    Ok(cells)
}

fn fields(
    header: &[String],
    cells: Vec<String>,
    filled: usize,
) -> Result<Map<String, Value>, String> {
    if filled > header.len() {
        return Err(format!(
            "the row has {filled} cells but the header has {} (quote cells that hold the \
             delimiter)",
            header.len()
        ));
    }
    let named = header
        .iter()
        .cloned()
        .zip(cells)
        .filter(|(name, _)| !name.is_empty());
    Ok(named.map(|(name, cell)| (name, cell.into())).collect())
}

fn reader<R: Read>(text: R, delimiter: u8) -> Reader<R> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text)
}

/// The number of cells up to the last that is not blank.
fn filled_width(record: &ByteRecord) -> usize {
    (0..record.len())
        .rev()
        .find(|cell| !record[*cell].trim_ascii().is_empty())
        .map_or(0, |last| last + 1)
}

/// How often the commonest of `counts` occurs, and which it is; the larger of two that tie.
fn commonest(counts: impl Iterator<Item = usize>) -> (usize, usize) {
    let mut times = HashMap::new();
    for count in counts {
        *times.entry(count).or_insert(0) += 1;
    }
    times
        .into_iter()
        .map(|(count, times)| (times, count))
        .max()
        .unwrap_or_default()
}

#[derive(Default)]
struct CsvLayout {
    delimiter: u8,
    columns: usize,
    rows_that_fit: usize,
    /// Titles and notes may stand above the header.
    header_position: usize,
}

impl CsvLayout {
    fn sniff(head: &[u8], delimiter: u8) -> CsvLayout {
        let records: Vec<ByteRecord> = reader(head, delimiter)
            .into_byte_records()
            .flatten()
            .take(SNIFFED_ROWS)
            .collect();
        let not_blank = || records.iter().filter(|record| filled_width(record) > 0);
        let (rows_that_fit, columns) = commonest(not_blank().map(ByteRecord::len));
        let filled = |record: &ByteRecord| {
            record
                .iter()
                .filter(|cell| !cell.trim_ascii().is_empty())
                .count()
        };
        let (_, usually_filled) = commonest(
            not_blank()
                .filter(|record| record.len() == columns)
                .map(filled),
        );
        // The header names every column, but for an index column that a data frame leaves unnamed.
        let is_header = |record: &ByteRecord| {
            let first = record.get(0).unwrap_or_default();
            let unnamed_index = usize::from(first.is_empty() && filled(record) > 0);
            let is_comment = first.starts_with(b"# ") || first.starts_with(b"sep=");
            filled(record) + unnamed_index >= usually_filled && !is_comment
        };
        CsvLayout {
            delimiter,
            columns,
            rows_that_fit,
            header_position: records.iter().position(is_header).unwrap_or(0),
        }
    }
}
