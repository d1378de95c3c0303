//! Lines and their cells.
//!
//! The `csv` crate needs its separator in advance, buffers a line of any length, and lets an
//! unclosed quote swallow the rest of the file. Here a joined export may change the separator.

use std::io::BufRead;
use std::ops::Range;

use memchr::{memchr, memchr2};

use crate::error::LineError;
use crate::input::UTF8_BOM;
use crate::limits::MAX_LINE_BYTES;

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
        while !cells.split(&self.text, separator) {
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

const MAX_CELL_LINES: u64 = 100;

/// The cells of one line, unquoted and trimmed. Reused from line to line.
#[derive(Default)]
pub struct Cells {
    bytes: Vec<u8>,
    ranges: Vec<Range<usize>>,
}

impl Cells {
    pub fn len(&self) -> usize {
        self.ranges.len()
    }

    /// Empty past the end of the line.
    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        self.ranges.get(index).map_or(&[], |range| self.bytes[range.clone()].trim_ascii())
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// False if the line ends inside a quoted cell.
    pub fn split(&mut self, line: &[u8], separator: u8) -> bool {
        self.bytes.clear();
        self.ranges.clear();
        if memchr(b'"', line).is_some() {
            return self.split_quoted(line, separator).is_some();
        }
        self.bytes.extend_from_slice(line);
        let mut start = 0;
        for end in memchr::memchr_iter(separator, line) {
            self.ranges.push(start..end);
            start = end + 1;
        }
        self.ranges.push(start..line.len());
        true
    }

    fn split_quoted(&mut self, mut rest: &[u8], separator: u8) -> Option<()> {
        loop {
            let start = self.bytes.len();
            // Excel writes ="007" to keep a cell as text.
            let cell = &rest[rest.iter().take_while(|byte| **byte == b' ').count()..];
            if let Some(inside) = cell.strip_prefix(b"\"").or_else(|| cell.strip_prefix(b"=\"")) {
                rest = self.take_quoted(inside)?;
            }
            let end = memchr(separator, rest);
            self.bytes.extend_from_slice(&rest[..end.unwrap_or(rest.len())]);
            self.ranges.push(start..self.bytes.len());
            match end {
                Some(end) => rest = &rest[end + 1..],
                None => return Some(()),
            }
        }
    }

    /// Takes the text up to the closing quote, and returns what follows.
    fn take_quoted<'a>(&mut self, mut rest: &'a [u8]) -> Option<&'a [u8]> {
        loop {
            let quote = memchr(b'"', rest)?;
            self.bytes.extend_from_slice(&rest[..quote]);
            match rest.get(quote + 1) {
                Some(b'"') => rest = &rest[quote + 2..],
                None | Some(b',' | b';' | b'\t' | b'|' | b' ') => return Some(&rest[quote + 1..]),
                // Grafana has written "{namespace="shop"}", without doubling the inner quotes.
                Some(_) => rest = &rest[quote + 1..],
            }
            self.bytes.push(b'"');
        }
    }
}
