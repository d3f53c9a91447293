//! Refuses broken quoting in CSV. The CSV reader takes it without a word, and joins the rows after
//! it into one cell.

use std::io::{Error, Read, Result};

#[derive(Clone, Copy, PartialEq)]
enum Place {
    CellStart,
    Unquoted,
    Quoted,
    /// It either closed the cell, or is the first of two that stand for one.
    AfterQuote,
    Closed,
}

pub struct CheckedQuotes<R> {
    text: R,
    delimiter: u8,
    place: Place,
    line: usize,
    opened_on_line: usize,
}

impl<R> CheckedQuotes<R> {
    pub fn new(text: R, delimiter: u8) -> Self {
        CheckedQuotes {
            text,
            delimiter,
            place: Place::CellStart,
            line: 1,
            opened_on_line: 1,
        }
    }

    fn step(&mut self, byte: u8) -> Result<()> {
        self.place = match (self.place, byte) {
            (Place::Quoted, b'"') => Place::AfterQuote,
            (Place::Quoted, _) | (Place::AfterQuote, b'"') => Place::Quoted,
            _ if [self.delimiter, b'\n', b'\r'].contains(&byte) => Place::CellStart,
            (Place::CellStart, b'"') => {
                self.opened_on_line = self.line;
                Place::Quoted
            }
            (Place::CellStart | Place::Unquoted, _) => Place::Unquoted,
            (Place::AfterQuote | Place::Closed, b' ' | b'\t' | 0x1a) => Place::Closed,
            (Place::AfterQuote | Place::Closed, _) => return Err(self.broken()),
        };
        self.line += usize::from(byte == b'\n');
        Ok(())
    }

    fn broken(&self) -> Error {
        Error::other(format!(
            "line {}: a cell begins with a quote but does not end with one; put the whole cell in \
             quotes, and double those inside it",
            self.opened_on_line
        ))
    }
}

impl<R: Read> Read for CheckedQuotes<R> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let length = self.text.read(buffer)?;
        if length == 0 && self.place == Place::Quoted {
            return Err(self.broken());
        }
        for byte in &buffer[..length] {
            self.step(*byte)?;
        }
        Ok(length)
    }
}
