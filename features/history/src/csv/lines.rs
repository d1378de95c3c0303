//! The lines of a file.
//!
//! Lines are cut here and not by the CSV reader, because their length is limited, because titles and
//! comments are no records, and because a joined export may change its separator.

use std::io::BufRead;

use memchr::memchr2;

use super::cells::Cells;
use crate::error::LineError;
use crate::limits::MAX_LINE_BYTES;

const UTF8_BOM: &[u8] = "\u{feff}".as_bytes();
/// How many lines a quoted cell may span, so that an unclosed quote cannot swallow the file.
const MAX_CELL_LINES: u64 = 100;

pub struct Lines<R> {
    reader: R,
    /// The present line, without its end.
    pub text: Vec<u8>,
    /// The line on which `text` starts.
    pub number: u64,
    lines_read: u64,
    after_carriage_return: bool,
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, text: Vec::new(), number: 0, lines_read: 0, after_carriage_return: false }
    }

    /// Moves to the next line. False at the end of the file.
    pub fn advance(&mut self) -> Result<bool, LineError> {
        self.text.clear();
        self.number = self.lines_read + 1;
        let found = self.append_line()?;
        // Joined exports bring a byte-order mark each.
        if self.text.starts_with(UTF8_BOM) {
            self.text.drain(..UTF8_BOM.len());
        }
        Ok(found)
    }

    /// Splits the present line, taking in further lines while a quoted cell is open.
    pub fn split(&mut self, separator: u8, cells: &mut Cells) -> Result<(), LineError> {
        while cells.split(&self.text, separator).is_err() {
            // Only a line with a quote can close the cell. The count bounds the repeated splitting.
            loop {
                self.text.push(b'\n');
                let start = self.text.len();
                if self.lines_read - self.number >= MAX_CELL_LINES || !self.append_line()? {
                    return Err(LineError::new(
                        self.number,
                        "a quote opens here and is not closed; close it",
                    ));
                }
                if self.text[start..].contains(&b'"') {
                    break;
                }
            }
        }
        Ok(())
    }

    fn append_line(&mut self) -> Result<bool, LineError> {
        let start = self.text.len();
        self.lines_read += 1;
        loop {
            let buffer = self.reader.fill_buf().map_err(|error| LineError::new(self.lines_read, error))?;
            if buffer.is_empty() {
                return Ok(self.text.len() > start);
            }
            let skip = usize::from(std::mem::take(&mut self.after_carriage_return) && buffer[0] == b'\n');
            let buffer = &buffer[skip..];
            let end = memchr2(b'\n', b'\r', buffer);
            let length = end.unwrap_or(buffer.len());
            if self.text.len() + length > MAX_LINE_BYTES {
                let message = format!("the line is over {} MiB; export fewer columns", MAX_LINE_BYTES >> 20);
                return Err(LineError::new(self.number, message));
            }
            self.text.extend_from_slice(&buffer[..length]);
            self.after_carriage_return = end.is_some_and(|end| buffer[end] == b'\r');
            self.reader.consume(skip + length + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(true);
            }
        }
    }
}
