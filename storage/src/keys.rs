//! The keys and values of the database.
//!
//! | key | value |
//! | --- | --- |
//! | `f` | the format, which format 1 did not state |
//! | `c`, side, number | a piece of a checkpoint |
//! | `m`, side | that checkpoint's generation, number of pieces and checksum |
//! | `h`, namespace, 0, hour | a record with that hour's history |
//! | `a`, id | a record with an audit entry |
//!
//! Numbers are big-endian. Every value ends in a CRC-32 of its key and content.

use std::io::{self, Write};

use crate::error::invalid;

/// The version of the data directory and of a backup: which files, keys and records there are. What is
/// inside a record has versions of its own, so this changes seldom.
pub const FORMAT: u32 = 2;

pub(crate) const FORMAT_KEY: &[u8] = b"f";
pub(crate) const HISTORY: u8 = b'h';
pub(crate) const AUDIT: u8 = b'a';
/// sled rewrites a whole leaf of up to 16 values at a time, and spills large leaves into files that
/// it is slow to delete.
const PIECE: usize = 4096;

fn checksum(key: &[u8], content: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(content);
    hasher.finalize().to_be_bytes()
}

pub(crate) fn with_checksum(key: &[u8], content: &[u8]) -> Vec<u8> {
    [content, &checksum(key, content)].concat()
}

pub(crate) fn checked<'a>(key: &[u8], value: &'a [u8]) -> io::Result<&'a [u8]> {
    let whole = value.split_last_chunk().filter(|(content, sum)| checksum(key, content) == **sum);
    whole.map(|(content, _)| content).ok_or_else(|| invalid("a record fails its checksum"))
}

pub(crate) fn audit_key(id: &[u8]) -> Vec<u8> {
    [&[AUDIT], id].concat()
}

/// Whether a key belongs to the checkpoint of this generation.
pub(crate) fn is_of_checkpoint(key: &[u8], generation: u64) -> bool {
    key == manifest_key(generation) || key.starts_with(&piece_key(generation, 0)[..2])
}

fn history_prefix(namespace: &str) -> Vec<u8> {
    [&[HISTORY], namespace.as_bytes(), &[0]].concat()
}

pub(crate) fn history_key(namespace: &str, hour: i64) -> Vec<u8> {
    // Flipping the sign bit makes the order of the bytes that of the numbers.
    [history_prefix(namespace), (hour ^ i64::MIN).to_be_bytes().to_vec()].concat()
}

pub(crate) fn history_namespace(key: &[u8]) -> Option<&str> {
    std::str::from_utf8(key.get(1..key.len().checked_sub(9)?)?).ok()
}

/// Checkpoints take two sides in turn, so the last one stays whole while the next is written.
pub(crate) fn piece_key(generation: u64, number: u32) -> Vec<u8> {
    [&[b'c', (generation % 2) as u8][..], &number.to_be_bytes()].concat()
}

pub(crate) fn manifest_key(generation: u64) -> [u8; 2] {
    [b'm', (generation % 2) as u8]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Manifest {
    pub generation: u64,
    pub pieces: u32,
    pub checksum: u32,
}

impl Manifest {
    pub fn decode(content: &[u8]) -> io::Result<Self> {
        let bits =
            u128::from_be_bytes(content.try_into().map_err(|_| invalid("a manifest has the wrong length"))?);
        Ok(Self { generation: (bits >> 64) as u64, pieces: (bits >> 32) as u32, checksum: bits as u32 })
    }

    fn encode(self) -> [u8; 16] {
        (u128::from(self.generation) << 64 | u128::from(self.pieces) << 32 | u128::from(self.checksum))
            .to_be_bytes()
    }
}

struct Pieces<P> {
    put: P,
    generation: u64,
    count: u32,
    hasher: crc32fast::Hasher,
    buffer: Vec<u8>,
}

impl<P: FnMut(&[u8], &[u8]) -> io::Result<()>> Write for Pieces<P> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == PIECE {
            self.flush()?;
        }
        let taken = bytes.len().min(PIECE - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        let key = piece_key(self.generation, self.count);
        (self.put)(&key, &with_checksum(&key, &self.buffer))?;
        self.hasher.update(&self.buffer);
        self.count += 1;
        self.buffer.clear();
        Ok(())
    }
}

/// Cuts what `content` writes into records for `put`. The manifest goes last, and makes it count.
pub(crate) fn write_checkpoint(
    generation: u64,
    content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    put: impl FnMut(&[u8], &[u8]) -> io::Result<()>,
) -> io::Result<Manifest> {
    let mut pieces =
        Pieces { put, generation, count: 0, hasher: crc32fast::Hasher::new(), buffer: Vec::new() };
    content(&mut pieces)?;
    pieces.flush()?;
    let manifest = Manifest { generation, pieces: pieces.count, checksum: pieces.hasher.finalize() };
    let key = manifest_key(generation);
    (pieces.put)(&key, &with_checksum(&key, &manifest.encode()))?;
    Ok(manifest)
}
