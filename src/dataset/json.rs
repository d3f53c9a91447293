//! JSON lines and JSON arrays, told apart by their content and never held whole.

use std::io::{BufRead, Read};

use anyhow::{Result, bail};
use serde_json::Value;

use super::{MAX_ROW_BYTES, Visit};

pub const STRAY_TEXT: &str = "stray text follows the row's JSON";

pub fn read(text: &mut dyn BufRead, visit: Visit) -> Result<()> {
    let mut scanner = Scanner { text, line: 1 };
    match scanner.skip(u8::is_ascii_whitespace)? {
        Some(b'[') => read_array(scanner, visit),
        _ => read_lines(scanner, visit),
    }
}

fn read_lines(mut scanner: Scanner, visit: Visit) -> Result<()> {
    let mut bytes = Vec::new();
    // Files joined end to end keep each one's byte-order mark.
    while scanner.skip(|byte| byte.is_ascii_whitespace() || matches!(byte, 0xef | 0xbb | 0xbf | 0x1a))?.is_some() {
        let line = scanner.line;
        bytes.clear();
        scanner.take_line(&mut bytes)?;
        // A row laid out over several lines, as a formatter leaves it.
        if bytes.trim_ascii() == b"{" {
            scanner.take_value(&mut bytes, 1)?;
        }
        if bytes.len() > MAX_ROW_BYTES {
            return too_large(line, visit);
        }
        // A lone CR ends lines in files from old Macs.
        for (offset, row) in split_at_lone_cr(&bytes).enumerate() {
            parse(row, line + offset, visit)?;
        }
    }
    Ok(())
}

fn split_at_lone_cr(bytes: &[u8]) -> Box<dyn Iterator<Item = &[u8]> + '_> {
    let bytes = bytes.trim_ascii();
    if memchr::memchr(b'\r', bytes).is_some() && memchr::memchr(b'\n', bytes).is_none() {
        return Box::new(bytes.split(|byte| *byte == b'\r').filter(|row| !row.trim_ascii().is_empty()));
    }
    Box::new(std::iter::once(bytes))
}

fn read_array(mut scanner: Scanner, visit: Visit) -> Result<()> {
    scanner.text.consume(1);
    let mut bytes = Vec::new();
    loop {
        let next = scanner.skip(|byte| byte.is_ascii_whitespace() || *byte == b',')?;
        let line = scanner.line;
        match next {
            Some(b'{') => {}
            Some(b']') => break,
            Some(_) => return stop(line, "the array holds something other than objects", visit),
            None => return visit((line, Err("the array is not closed, so the file may be cut short".into()))),
        }
        bytes.clear();
        scanner.take_value(&mut bytes, 0)?;
        if bytes.len() > MAX_ROW_BYTES {
            return too_large(line, visit);
        }
        parse(&bytes, line, visit)?;
    }
    scanner.text.consume(1);
    match scanner.skip(|byte| byte.is_ascii_whitespace() || *byte == 0x1a)? {
        Some(_) => stop(scanner.line, "more text follows the array", visit),
        None => Ok(()),
    }
}

fn too_large(line: usize, visit: Visit) -> Result<()> {
    stop(line, "the row is over 64 MiB", visit)
}

/// For damage after which no next row can be found, so that skipping is no remedy.
fn stop(line: usize, why: &str, visit: Visit) -> Result<()> {
    visit((line, Err(why.into())))?;
    bail!("line {line}: {why}, and the rows after it cannot be found; correct the file")
}

fn parse(bytes: &[u8], line: usize, visit: Visit) -> Result<()> {
    if str::from_utf8(bytes).is_err() {
        return visit((line, Err("the text is not UTF-8 (save the file as UTF-8)".into())));
    }
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<Value>();
    let mut any_row = false;
    while let Some(value) = values.next() {
        let found = match value {
            Ok(Value::Object(fields)) => Ok(fields),
            _ if any_row => return visit((line, Err(STRAY_TEXT.into()))),
            Ok(_) => return visit((line, Err("the row is not a JSON object".into()))),
            Err(error) => {
                let why = error.to_string();
                let why = format!(
                    "the row is not valid JSON ({}, column {})",
                    why.split(" at line ").next().unwrap_or(&why),
                    error.column()
                );
                return visit((line + error.line().saturating_sub(1), Err(why)));
            }
        };
        visit((line, found))?;
        any_row = true;
        if bytes[values.byte_offset()..].trim_ascii() == b"," {
            break;
        }
    }
    Ok(())
}

struct Scanner<'a> {
    text: &'a mut dyn BufRead,
    line: usize,
}

impl Scanner<'_> {
    /// Skips such bytes, and returns the next one.
    fn skip(&mut self, skipped: impl Fn(&u8) -> bool) -> Result<Option<u8>> {
        while let Some(byte) = self.text.fill_buf()?.first().copied() {
            if !skipped(&byte) {
                return Ok(Some(byte));
            }
            self.line += usize::from(byte == b'\n');
            self.text.consume(1);
        }
        Ok(None)
    }

    fn take_line(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        self.text.take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', bytes)?;
        self.line += 1;
        Ok(())
    }

    /// Takes bytes until the brackets, of which `depth` are open already, balance.
    fn take_value(&mut self, bytes: &mut Vec<u8>, mut depth: usize) -> Result<()> {
        let (mut in_string, mut escaped) = (false, false);
        while bytes.len() <= MAX_ROW_BYTES {
            let buffer = self.text.fill_buf()?;
            let end = buffer.iter().position(|byte| {
                match byte {
                    _ if escaped => escaped = false,
                    b'\\' => escaped = in_string,
                    b'"' => in_string = !in_string,
                    b'{' | b'[' if !in_string => depth += 1,
                    b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
                    _ => {}
                }
                depth == 0
            });
            let taken = end.map_or(buffer.len(), |end| end + 1);
            bytes.extend_from_slice(&buffer[..taken]);
            self.line += memchr::memchr_iter(b'\n', &buffer[..taken]).count();
            self.text.consume(taken);
            if end.is_some() || taken == 0 {
                break;
            }
        }
        Ok(())
    }
}
