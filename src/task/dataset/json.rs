//! JSON lines and JSON arrays, told apart by their content and never held whole.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufRead, Read};

use anyhow::{Result, bail};
use serde::de::{self, Deserializer as _, SeqAccess, Visitor};
use serde_json::Value;

use super::row::{MAX_ROW_BYTES, Visit};
use crate::json::mark_long_numbers;
use serde_json::value::RawValue;

pub const STRAY_TEXT: &str = "stray text follows the row's JSON";
const TOO_LARGE: &str = "the row is over 64 MiB";

/// `head` is how `text` begins.
pub fn read(head: &[u8], text: &mut dyn BufRead, visit: Visit) -> Result<()> {
    let mut lines = head.trim_ascii_start().split(|byte| *byte == b'\n');
    match lines.next().unwrap_or_default().trim_ascii() {
        [b'[', ..] => read_document(JsonLayout::Array, text, visit),
        b"{" => read_document(JsonLayout::Objects, text, visit),
        _ => read_lines(text, &str::to_owned, visit),
    }
}

/// `json_of` gives the part of a line that is to be read.
pub fn read_lines(
    text: &mut dyn BufRead,
    json_of: &dyn Fn(&str) -> String,
    visit: Visit,
) -> Result<()> {
    let mut bytes = Vec::new();
    for line in 1.. {
        bytes.clear();
        let mut limited = text.take(MAX_ROW_BYTES as u64 + 1);
        if limited.read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        if bytes.len() > MAX_ROW_BYTES {
            return stop(line, TOO_LARGE, visit);
        }
        match str::from_utf8(&bytes) {
            // Files that were joined end to end keep each one's byte-order mark and end-of-file
            // mark.
            Ok(row) => read_line(
                &json_of(row.trim_matches(['\u{feff}', '\u{1a}'])),
                line,
                visit,
            )?,
            Err(_) => visit((
                line,
                Err("the text is not UTF-8 (save the file as UTF-8)".into()),
            ))?,
        }
    }
    Ok(())
}

fn read_line(text: &str, line: usize, visit: Visit) -> Result<()> {
    let text = mark_long_numbers(text.trim_end().trim_end_matches(','));
    for (place, value) in serde_json::Deserializer::from_str(&text)
        .into_iter()
        .enumerate()
    {
        let why = match value {
            Ok(Value::Object(fields)) => {
                visit((line, Ok(fields)))?;
                continue;
            }
            _ if place > 0 => STRAY_TEXT.into(),
            Ok(_) => "the row is not a JSON object".into(),
            Err(error) => format!("the row is not valid JSON ({error} of the row)"),
        };
        return visit((line, Err(why)));
    }
    Ok(())
}

/// How rows stand in a file whose lines are not its rows.
enum JsonLayout {
    Array,
    /// Objects follow each other, each over several lines, as a formatter leaves them.
    Objects,
}

fn read_document(layout: JsonLayout, text: &mut dyn BufRead, visit: Visit) -> Result<()> {
    let position = ParserPlace::default();
    let mut parser = serde_json::Deserializer::from_reader(Tracked {
        text,
        position: &position,
    });
    let mut rows = RowVisitor {
        position: &position,
        visit,
        refusal: None,
    };
    let parsed = match layout {
        JsonLayout::Array => parser
            .deserialize_seq(&mut rows)
            .and_then(|()| parser.end()),
        JsonLayout::Objects => parser
            .into_iter()
            .try_for_each(|row: Result<Box<RawValue>, _>| rows.take(&row?)),
    };
    match (rows.refusal, parsed) {
        (Some(refusal), _) => Err(refusal),
        (None, Ok(())) => Ok(()),
        (None, Err(_)) if position.row_bytes.get() > MAX_ROW_BYTES => {
            stop(position.row_line(), TOO_LARGE, visit)
        }
        (None, Err(error)) if error.is_eof() => visit((
            position.row_line(),
            Err("the JSON is not closed, so the file may be cut short".into()),
        )),
        (None, Err(error)) if error.is_io() => Err(error.into()),
        (None, Err(error)) => {
            bail!("it is not valid JSON ({error}), so no later row can be found; correct the file")
        }
    }
}

/// For damage after which no next row can be found, so that skipping is no remedy.
fn stop(line: usize, why: &str, visit: Visit) -> Result<()> {
    visit((line, Err(why.into())))?;
    bail!("line {line}: {why}, and the rows after it cannot be found; correct the file")
}

struct RowVisitor<'a> {
    position: &'a ParserPlace,
    visit: Visit<'a>,
    /// The parser's errors hold only text, so an error of `visit` waits here.
    refusal: Option<anyhow::Error>,
}

impl RowVisitor<'_> {
    fn take<E: de::Error>(&mut self, row: &RawValue) -> Result<(), E> {
        let fields = match serde_json::from_str(&mark_long_numbers(row.get())).map_err(E::custom)? {
            Value::Object(fields) => Ok(fields),
            _ => Err("the row is not a JSON object".into()),
        };
        if let Err(refusal) = (self.visit)((self.position.row_line(), fields)) {
            self.refusal = Some(refusal);
            return Err(E::custom("the row was refused"));
        }
        self.position.row_start.set(None);
        self.position.row_bytes.set(0);
        Ok(())
    }
}

impl<'de> Visitor<'de> for &mut RowVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array of rows")
    }

    fn visit_seq<Rows: SeqAccess<'de>>(self, mut rows: Rows) -> Result<(), Rows::Error> {
        while let Some(row) = rows.next_element::<Box<RawValue>>()? {
            self.take(&row)?;
        }
        Ok(())
    }
}

/// Where the parser is, which it tells only in its errors.
#[derive(Default)]
struct ParserPlace {
    line_ends: Cell<usize>,
    /// How many line ends came before the row's opening brace.
    row_start: Cell<Option<usize>>,
    row_bytes: Cell<usize>,
}

impl ParserPlace {
    fn row_line(&self) -> usize {
        self.row_start.get().unwrap_or(self.line_ends.get()) + 1
    }
}

/// The parser reads a byte at a time, so this keeps step with it.
struct Tracked<'a> {
    text: &'a mut dyn BufRead,
    position: &'a ParserPlace,
}

impl Read for Tracked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let ParserPlace {
            line_ends,
            row_start,
            row_bytes,
        } = self.position;
        let length = self.text.read(buffer)?;
        match buffer[..length] {
            [b'\n'] => line_ends.set(line_ends.get() + 1),
            [b'{'] if row_start.get().is_none() => row_start.set(Some(line_ends.get())),
            _ => {}
        }
        row_bytes.set(row_bytes.get() + length);
        if row_bytes.get() > MAX_ROW_BYTES {
            return Err(io::Error::other(TOO_LARGE));
        }
        Ok(length)
    }
}
