//! Turns a file's bytes into text. A file is UTF-8, or UTF-16 with a byte-order mark; nothing is guessed.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Why some bytes are not text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotText {
    #[error("the text is not UTF-8; save the file as UTF-8")]
    NotUtf8,
    #[error("the text holds NUL bytes, as UTF-16 without a byte-order mark does; save the file as UTF-8")]
    Nul,
}

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is over {} MiB", .max_bytes >> 20)]
    TooLarge { max_bytes: usize },
    #[error("line {line}: {cause}")]
    NotText { line: usize, cause: NotText },
}

/// The stream as UTF-8, without its byte-order mark. Bytes that are not UTF-8 pass as they are, so that
/// the reader can say where they stand: see [`check`].
pub fn decode(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Whether a piece of what [`decode`] gave is text.
pub fn check(bytes: &[u8]) -> Result<&str, NotText> {
    if bytes.contains(&0) {
        return Err(NotText::Nul);
    }
    str::from_utf8(bytes).map_err(|_| NotText::NotUtf8)
}

/// A whole file as text, if that has at most `max_bytes`.
pub fn read(file: impl Read, max_bytes: usize) -> Result<String, TextError> {
    let mut bytes = Vec::new();
    decode(file).take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > max_bytes {
        return Err(TextError::TooLarge { max_bytes });
    }
    let mut text = String::with_capacity(bytes.len());
    for (line, piece) in (1..).zip(bytes.split_inclusive(|byte| *byte == b'\n')) {
        text += check(piece).map_err(|cause| TextError::NotText { line, cause })?;
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "name:\n  café\n";

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn utf8_and_marked_utf16_read_the_same() {
        let marked = format!("\u{feff}{TEXT}");
        for bytes in
            [TEXT.into(), utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes), marked.into()]
        {
            assert_eq!(read(&bytes[..], TEXT.len()).unwrap(), TEXT, "{bytes:?}");
        }
    }

    #[test]
    fn anything_else_is_refused_with_its_line_and_the_fix() {
        for (bytes, complaint) in [
            (utf16(TEXT, u16::to_le_bytes), "line 1: the text holds NUL bytes, as UTF-16 without"),
            (utf16(TEXT, u16::to_be_bytes), "line 1: the text holds NUL bytes, as UTF-16 without"),
            (b"name:\n  caf\xe9\n".into(), "line 2: the text is not UTF-8; save"),
            (vec![b'a'; (1 << 20) + 1], "it is over 1 MiB"),
        ] {
            let error = read(&bytes[..], 1 << 20).unwrap_err().to_string();
            assert!(error.starts_with(complaint), "{error}");
        }
    }
}
