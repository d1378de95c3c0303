//! The cells of one line.

use std::collections::BTreeMap;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder, Terminator};

/// The line ends inside a quoted cell.
#[derive(Debug)]
pub struct OpenQuote;

/// The cells of the line that was split last, unquoted and trimmed. Its buffers serve line after line.
#[derive(Default)]
pub struct Cells {
    /// A reader for each separator, since a joined export may change from one to another.
    readers: BTreeMap<u8, Reader>,
    line: Vec<u8>,
    bytes: Vec<u8>,
    /// Where each cell ends in `bytes`.
    ends: Vec<usize>,
    count: usize,
}

impl Cells {
    pub fn len(&self) -> usize {
        self.count
    }

    /// One cell. Past the end of the line, cells are empty.
    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        if index >= self.count {
            return &[];
        }
        let start = if index == 0 { 0 } else { self.ends[index - 1] };
        self.bytes[start..self.ends[index]].trim_ascii()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn split(&mut self, line: &[u8], separator: u8) -> Result<(), OpenQuote> {
        self.line.clear();
        if line.contains(&b'"') {
            mend_quotes(line, separator, &mut self.line);
        } else {
            self.line.extend_from_slice(line);
        }
        self.line.push(b'\n');
        if self.bytes.len() < self.line.len() {
            self.bytes.resize(self.line.len(), 0);
            self.ends.resize(self.line.len(), 0);
        }
        let new_reader =
            || ReaderBuilder::new().delimiter(separator).terminator(Terminator::Any(b'\n')).build();
        let reader = self.readers.entry(separator).or_insert_with(new_reader);
        reader.reset();
        let (result, _, _, count) = reader.read_record(&self.line, &mut self.bytes, &mut self.ends);
        self.count = count;
        if result == ReadRecordResult::Record || line.is_empty() { Ok(()) } else { Err(OpenQuote) }
    }
}

/// Copies a line to `mended`, with three habits turned into standard CSV: a space before an opening quote,
/// Excel's `="007"`, and Grafana's `"{namespace="shop"}"`, whose inner quotes are not doubled.
fn mend_quotes(mut rest: &[u8], separator: u8, mended: &mut Vec<u8>) {
    let mut at_cell_start = true;
    let mut in_quotes = false;
    loop {
        if at_cell_start {
            let cell = &rest[rest.iter().take_while(|byte| **byte == b' ').count()..];
            if let [b'"', inside @ ..] | [b'=', b'"', inside @ ..] = cell {
                mended.push(b'"');
                in_quotes = true;
                rest = inside;
            }
        }
        let Some((&byte, after)) = rest.split_first() else { return };
        mended.push(byte);
        rest = after;
        at_cell_start = byte == separator && !in_quotes;
        if byte == b'"' && in_quotes {
            match rest {
                [] | [b',' | b';' | b'\t' | b'|' | b' ', ..] => in_quotes = false,
                _ => {
                    mended.push(b'"');
                    rest = rest.strip_prefix(b"\"").unwrap_or(rest);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_are_read_as_each_program_writes_them() {
        let mut cells = Cells::default();
        for (line, expected) in [
            (r#"a,"b,""c""",,"#, &["a", r#"b,"c""#, "", ""][..]),
            (r#"a, "b,c" , "","#, &["a", "b,c", "", ""]),
            (r#"="007",5" disk"#, &["007", r#"5" disk"#]),
            (r#""{namespace="shop"}",1"#, &[r#"{namespace="shop"}"#, "1"]),
        ] {
            cells.split(line.as_bytes(), b',').unwrap();
            assert_eq!(cells.iter().map(String::from_utf8_lossy).collect::<Vec<_>>(), expected, "{line}");
        }
        assert!(cells.split(br#"a,"b"#, b',').is_err());
    }
}
