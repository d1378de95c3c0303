//! A whole store as one file.
//!
//! The file is `tidemark-backup`, a newline, the format as a big-endian u32, and a gzip stream of
//! records. A record is a key and a value, each after its length as a u32. An empty key ends it.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;

use crate::database;
use crate::directory::{Directory, remove};
use crate::error::{StoreError, invalid};
use crate::keys::{self, FORMAT, FORMAT_KEY, checked, with_checksum};
use crate::reader::{Reader, log_record};
use crate::records::Section;

const MAGIC: &[u8; 16] = b"tidemark-backup\n";
const MAX_FIELD: u32 = 1 << 20;

pub struct BackupWriter<W: Write>(GzEncoder<W>);

impl<W: Write> BackupWriter<W> {
    /// Starts a backup with the checkpoint that `content` writes.
    pub fn new(output: W, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Self> {
        let mut backup = Self::empty(output, FORMAT)?;
        backup.put(FORMAT_KEY, &with_checksum(FORMAT_KEY, &FORMAT.to_be_bytes()))?;
        keys::write_checkpoint(1, content, |key, value| backup.put(key, value))?;
        Ok(backup)
    }

    fn empty(mut output: W, format: u32) -> io::Result<Self> {
        output.write_all(MAGIC)?;
        output.write_all(&format.to_be_bytes())?;
        Ok(Self(GzEncoder::new(output, Compression::fast())))
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        for field in [key, value] {
            self.0.write_all(&(field.len() as u32).to_be_bytes())?;
            self.0.write_all(field)?;
        }
        Ok(())
    }

    /// Adds a store's history and audit log.
    pub fn add_logs(&mut self, reader: &Reader) -> io::Result<()> {
        reader.copy_logs(|key, value| self.put(key, value))
    }

    /// Adds an audit entry that may not have reached a store.
    pub fn add_audit(&mut self, id: &[u8], entry: Section) -> io::Result<()> {
        let key = keys::audit_key(id);
        self.put(&key, &with_checksum(&key, &log_record(entry)))
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.put(&[], &[])?;
        self.0.finish()
    }
}

/// Writes the backup that the release of a database's own format would have made, and returns its path.
pub(crate) fn keep_for_rollback(reader: &Reader, generation: u64, root: &Path) -> io::Result<PathBuf> {
    let path = root.join(format!("format-{}.backup", reader.format));
    let draft = path.with_extension("tmp");
    let write = || {
        let mut backup = BackupWriter::empty(File::create(&draft)?, reader.format)?;
        let wanted = |key: &[u8]| !keys::is_of_checkpoint(key, generation + 1);
        reader.copy_raw(wanted, |key, value| backup.put(key, value))?;
        backup.finish()?.sync_all()?;
        fs::rename(&draft, &path)
    };
    if let Err(error) = write() {
        fs::remove_file(&draft).ok();
        return Err(error);
    }
    Ok(path)
}

fn number(input: &mut impl Read) -> io::Result<u32> {
    let mut bytes = [0; 4];
    input.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes))
}

fn field(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let length = Some(number(input)?)
        .filter(|length| *length <= MAX_FIELD)
        .ok_or_else(|| invalid("a record is too long"))?;
    let mut bytes = vec![0; length as usize];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn load<T>(mut input: impl Read, folder: &Path, decode: &impl Fn(&[u8]) -> io::Result<T>) -> io::Result<T> {
    let loaded = database::open(folder)?;
    loop {
        let key = field(&mut input)?;
        let value = field(&mut input)?;
        if key.is_empty() {
            break;
        }
        checked(&key, &value)?;
        database::put(&loaded, &key, &value)?;
    }
    // gzip checks its own sum on reaching the end.
    if input.read(&mut [0])? != 0 {
        return Err(invalid("there is data after the last record"));
    }
    let reader = Reader::new(loaded)?;
    let mut fault = None;
    let newest = reader.newest(decode, &mut fault);
    let (generation, checkpoint) =
        newest.ok_or_else(|| fault.unwrap_or_else(|| invalid("it holds no checkpoint")))?;
    database::commit(&reader.database, folder, generation)?;
    Ok(checkpoint)
}

/// Makes the backup in `file` the store of `root`, once all of it has been checked. Returns its
/// checkpoint, and where the store that was there has gone.
pub fn restore<T>(
    file: &Path,
    root: &Path,
    decode: impl Fn(&[u8]) -> io::Result<T>,
) -> Result<(T, Option<PathBuf>), StoreError> {
    let mut input = BufReader::new(File::open(file).map_err(StoreError::at(file))?);
    let mut magic = [0; MAGIC.len()];
    if input.read_exact(&mut magic).is_err() || magic != *MAGIC {
        return Err(StoreError::Io { path: file.into(), cause: invalid("not a tidemark backup") });
    }
    let found = number(&mut input).map_err(StoreError::at(file))?;
    if found > FORMAT {
        return Err(StoreError::Newer { path: file.into(), found, known: FORMAT });
    }
    let directory = Directory::lock(root)?;
    let loaded = load(GzDecoder::new(input), &directory.draft(), &decode)
        .inspect_err(|_| drop(remove(&directory.draft())));
    let checkpoint = loaded.map_err(|cause| match StoreError::at(file)(cause) {
        StoreError::Io { cause, .. } if cause.kind() != io::ErrorKind::Unsupported => {
            StoreError::Io { path: root.into(), cause }
        }
        of_the_file => of_the_file,
    })?;
    let replaced =
        directory.live().exists().then(|| directory.set_aside(&directory.live(), "replaced")).transpose();
    let replaced =
        replaced.and_then(|replaced| directory.swap().map(|()| replaced)).map_err(StoreError::at(root))?;
    Ok((checkpoint, replaced))
}
