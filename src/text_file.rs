//! Text files as people save them: gzipped or not, in UTF-8, or in UTF-16 with its byte-order mark.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Task, suite and template files are read whole.
const MAX_SMALL_FILE: u64 = 4 << 20;
const BUFFER: usize = 1 << 16;

/// The file as UTF-8 without a byte-order mark. Invalid bytes are passed on, for the reader to name
/// their line.
pub fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    let decode = || -> std::io::Result<Box<dyn BufRead>> {
        let mut bytes: Box<dyn BufRead> =
            Box::new(BufReader::with_capacity(BUFFER, std::fs::File::open(path)?));
        if bytes.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
            bytes = Box::new(BufReader::with_capacity(
                BUFFER,
                flate2::bufread::MultiGzDecoder::new(bytes),
            ));
        }
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(bytes);
        Ok(Box::new(BufReader::with_capacity(BUFFER, text)))
    };
    decode().with_context(|| format!("cannot read {}", path.display()))
}

/// A small file, with `\n` for every line end.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = open(path)?.take(MAX_SMALL_FILE + 1).read_to_end(&mut bytes);
    let size = read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        size as u64 <= MAX_SMALL_FILE,
        "{} is over 4 MiB; is it the file that you meant?",
        path.display()
    );
    let text = String::from_utf8(bytes).map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        anyhow!(
            "{}:{line}: the text is not UTF-8; save the file as UTF-8",
            path.display()
        )
    })?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The line, from 1, that holds the byte at `offset`.
pub fn line_at(text: &[u8], offset: usize) -> usize {
    memchr::memchr_iter(b'\n', &text[..offset.min(text.len())]).count() + 1
}
