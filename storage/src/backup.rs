//! A whole store as one file.
//!
//! The file is `tidemark-backup`, a newline, the format as a big-endian u32, and a gzip stream of
//! records. A record is a key and a value, each after its length as a u32. An empty key ends it.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;

use crate::directory::{Directory, commit, from_sled, open_database, remove};
use crate::records::{self, AUDIT, seal, unseal};
use crate::{Error, FORMAT, Reader, invalid};

const MAGIC: &[u8; 16] = b"tidemark-backup\n";
const MAX_FIELD: u32 = 1 << 20;

pub struct BackupWriter<W: Write>(GzEncoder<W>);

impl<W: Write> BackupWriter<W> {
    /// Starts a backup with the checkpoint that `content` writes.
    pub fn new(mut output: W, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Self> {
        output.write_all(MAGIC)?;
        output.write_all(&FORMAT.to_be_bytes())?;
        let mut backup = Self(GzEncoder::new(output, Compression::fast()));
        records::write_checkpoint(1, content, |key, value| backup.put(key, value))?;
        Ok(backup)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        [key, value].into_iter().try_for_each(|field| {
            self.0.write_all(&(field.len() as u32).to_be_bytes())?;
            self.0.write_all(field)
        })
    }

    /// Adds a store's history and audit log.
    pub fn add_logs(&mut self, reader: &Reader) -> io::Result<()> {
        reader
            .logs()
            .try_for_each(|record| record.map_err(from_sled).and_then(|(key, value)| self.put(&key, &value)))
    }

    /// Adds an audit record that may not have reached a store.
    pub fn add_audit(&mut self, id: &[u8], record: &[u8]) -> io::Result<()> {
        let key = [&[AUDIT], id].concat();
        self.put(&key, &seal(&key, record))
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.put(&[], &[])?;
        self.0.finish()
    }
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
    let reader = Reader(open_database(folder)?);
    loop {
        let (key, value) = (field(&mut input)?, field(&mut input)?);
        if key.is_empty() {
            break;
        }
        unseal(&key, &value)?;
        reader.0.insert(key, value).map_err(from_sled)?;
    }
    // gzip checks its own sum on reaching the end.
    if input.read(&mut [0])? != 0 {
        return Err(invalid("there is data after the last record"));
    }
    let mut fault = None;
    let newest = reader.newest(decode, &mut fault);
    let (generation, checkpoint) =
        newest.ok_or_else(|| fault.unwrap_or_else(|| invalid("it holds no checkpoint")))?;
    commit(&reader.0, folder, generation)?;
    Ok(checkpoint)
}

/// Makes the backup in `file` the store of `root`, once all of it has been checked. Returns its
/// checkpoint, and where the store that was there has gone.
pub fn restore<T>(
    file: &Path,
    root: &Path,
    decode: impl Fn(&[u8]) -> io::Result<T>,
) -> Result<(T, Option<PathBuf>), Error> {
    let mut input = BufReader::new(File::open(file).map_err(Error::at(file))?);
    let mut magic = [0; MAGIC.len()];
    if input.read_exact(&mut magic).is_err() || magic != *MAGIC {
        return Err(Error::Io { path: file.into(), cause: invalid("not a tidemark backup") });
    }
    let found = number(&mut input).map_err(Error::at(file))?;
    if found > FORMAT {
        return Err(Error::Newer { path: file.into(), found });
    }
    let directory = Directory::lock(root)?;
    let loaded = load(GzDecoder::new(input), &directory.draft(), &decode)
        .inspect_err(|_| drop(remove(&directory.draft())));
    let checkpoint = loaded.map_err(|cause| match Error::at(file)(cause) {
        Error::Io { cause, .. } => Error::Io { path: root.into(), cause },
        damaged => damaged,
    })?;
    let replaced =
        directory.live().exists().then(|| directory.set_aside(&directory.live(), "replaced")).transpose();
    let replaced =
        replaced.and_then(|replaced| directory.swap().map(|()| replaced)).map_err(Error::at(root))?;
    Ok((checkpoint, replaced))
}
