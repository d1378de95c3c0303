//! A whole store as one file.
//!
//! The file is `tidemark-backup`, a newline, the format as a big-endian u32, and a gzip stream of
//! records. A record is a key and a value, each after its length as a u32. An empty key ends it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use crate::database::Database;
use crate::directory::FORMAT;
use crate::files::write_atomically;
use crate::keys::{self, with_checksum};
use crate::reader::Reader;
use crate::records::Section;

pub(crate) const MAGIC: &[u8; 16] = b"tidemark-backup\n";

pub struct BackupWriter<W: Write>(GzEncoder<W>);

impl<W: Write> BackupWriter<W> {
    /// Starts a backup with the checkpoint that `content` writes.
    pub fn new(output: W, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Self> {
        let mut backup = Self::empty(output, FORMAT)?;
        keys::cut_checkpoint(content, |key, piece| backup.put(key, piece))?;
        Ok(backup)
    }

    fn empty(mut output: W, format: u32) -> io::Result<Self> {
        output.write_all(MAGIC)?;
        output.write_all(&format.to_be_bytes())?;
        Ok(Self(GzEncoder::new(output, Compression::fast())))
    }

    fn write_record(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let [key_length, value_length] = [key, value].map(|field| (field.len() as u32).to_be_bytes());
        self.0.write_all(&[&key_length, key, &value_length, value].concat())
    }

    fn put(&mut self, key: &[u8], content: &[u8]) -> io::Result<()> {
        self.write_record(key, &with_checksum(key, content))
    }

    /// Adds a store's history and audit log. Returns what could not be read.
    pub fn add_logs(&mut self, reader: &Reader) -> io::Result<Vec<io::Error>> {
        for (id, entry) in &reader.audit {
            self.add_audit(id, entry)?;
        }
        reader.history(|namespace, hour, rows| {
            self.put(&keys::history_key(namespace, hour), &rows.encode_to_vec())
        })
    }

    /// Adds an audit entry that may not have reached a store.
    pub fn add_audit(&mut self, id: &[u8], entry: &Section) -> io::Result<()> {
        self.put(&keys::audit_key(id), &entry.encode_to_vec())
    }

    /// Notes something that this backup lacks. Restoring it gives the note back.
    pub fn note_lack(&mut self, what: &str) -> io::Result<()> {
        self.put(&[keys::LACK], what.as_bytes())
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.write_record(&[], &[])?;
        self.0.finish()
    }
}

/// Writes the backup that the release of format 1 would have made of its database, and returns its path.
pub(crate) fn keep_for_rollback(
    database: &Database,
    generation: u64,
    root: &Path,
    progress: &dyn Fn(),
) -> io::Result<PathBuf> {
    let path = root.join("format-1.backup");
    write_atomically(&path, |file| {
        let mut backup = BackupWriter::empty(file, 1)?;
        database.scan(&[], &mut Vec::new(), |key, content| {
            progress();
            let is_of_other_checkpoint = keys::is_of_checkpoint(key, generation + 1);
            if is_of_other_checkpoint { Ok(()) } else { backup.put(key, content) }
        })?;
        backup.finish().map(drop)
    })?;
    Ok(path)
}
