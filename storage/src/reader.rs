//! Reads a database of any released format, and gives its content in the present one.

use std::io;
use std::path::Path;

use prost::Message;

use crate::database::{self, from_sled};
use crate::error::invalid;
use crate::format1;
use crate::keys::{self, AUDIT, FORMAT, FORMAT_KEY, HISTORY, Manifest, checked, with_checksum};
use crate::records::{Record, Section, names};

/// Reads history and audit entries, also while the store is written.
#[derive(Clone, Debug)]
pub struct Reader {
    pub(crate) database: sled::Db,
    pub(crate) format: u32,
}

/// The value under which a section of history or of the audit log is stored. Two of these, one after the
/// other, are again a record, with both sections.
pub(crate) fn log_record(section: Section) -> Vec<u8> {
    Record { namespace: String::new(), sections: vec![section] }.encode_to_vec()
}

impl Reader {
    pub(crate) fn open(folder: &Path) -> io::Result<Self> {
        Self::new(database::open(folder)?)
    }

    pub(crate) fn new(database: sled::Db) -> io::Result<Self> {
        let mut reader = Self { database, format: 1 };
        if let Some(stated) = reader.content(FORMAT_KEY)? {
            reader.format =
                u32::from_be_bytes(stated.try_into().map_err(|_| invalid("the format is unreadable"))?);
        }
        Ok(reader)
    }

    /// The content of a key of the history or the audit log, as a record in the present format.
    fn upgraded_log(&self, key: &[u8], value: &[u8]) -> io::Result<Vec<u8>> {
        let content = checked(key, value)?.to_vec();
        if self.format == 1 {
            return Ok(log_record(Section { name: names::NONE.into(), version: 1, content }));
        }
        Ok(content)
    }

    fn scan(&self, prefix: u8, mut each: impl FnMut(&[u8], Section) -> io::Result<()>) -> io::Result<()> {
        for entry in self.database.scan_prefix([prefix]) {
            let (key, value) = entry.map_err(from_sled)?;
            let record = Record::decode(self.upgraded_log(&key, &value)?.as_slice())?;
            for section in record.sections {
                each(&key, section)?;
            }
        }
        Ok(())
    }

    /// Each section of history, by namespace and then by time.
    pub fn history(&self, mut each: impl FnMut(&str, Section)) -> io::Result<()> {
        self.scan(HISTORY, |key, section| {
            each(keys::history_namespace(key).ok_or_else(|| invalid("a key is malformed"))?, section);
            Ok(())
        })
    }

    /// Each audit entry, in the order of the ids.
    pub fn audit(&self, mut each: impl FnMut(Section)) -> io::Result<()> {
        self.scan(AUDIT, |_, section| {
            each(section);
            Ok(())
        })
    }

    /// Gives `put` each key and value of the history and the audit log that passes its checksum.
    pub(crate) fn copy_logs(&self, mut put: impl FnMut(&[u8], &[u8]) -> io::Result<()>) -> io::Result<()> {
        for entry in self.database.scan_prefix([AUDIT]).chain(self.database.scan_prefix([HISTORY])) {
            let (key, value) = entry.map_err(from_sled)?;
            if let Ok(content) = self.upgraded_log(&key, &value) {
                put(&key, &with_checksum(&key, &content))?;
            }
        }
        Ok(())
    }

    pub(crate) fn content(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let value = self.database.get(key).map_err(from_sled)?;
        value.map(|value| Ok(checked(key, &value)?.to_vec())).transpose()
    }

    fn manifest(&self, generation: u64) -> io::Result<Option<Manifest>> {
        self.content(&keys::manifest_key(generation))?.map(|bytes| Manifest::decode(&bytes)).transpose()
    }

    fn checkpoint(&self, manifest: Manifest) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for number in 0..manifest.pieces {
            let piece = self.content(&keys::piece_key(manifest.generation, number))?;
            bytes.extend(piece.ok_or_else(|| invalid("a piece of a checkpoint is missing"))?);
        }
        if crc32fast::hash(&bytes) != manifest.checksum {
            return Err(invalid("a checkpoint fails its checksum"));
        }
        if self.format == 1 { Ok(format1::checkpoint::upgrade(&bytes)?) } else { Ok(bytes) }
    }

    /// The newest checkpoint that is whole and that `decode` takes, with its generation. What is wrong
    /// with a newer one goes to `fault`.
    pub(crate) fn newest<T>(
        &self,
        decode: &impl Fn(&[u8]) -> io::Result<T>,
        fault: &mut Option<io::Error>,
    ) -> Option<(u64, T)> {
        let mut manifests = Vec::new();
        for side in [0, 1] {
            match self.manifest(side) {
                Ok(manifest) => manifests.extend(manifest),
                Err(error) => *fault = Some(error),
            }
        }
        manifests.sort();
        for manifest in manifests.into_iter().rev() {
            match self.checkpoint(manifest).and_then(|bytes| decode(&bytes)) {
                Ok(decoded) => return Some((manifest.generation, decoded)),
                Err(error) => *fault = Some(error),
            }
        }
        None
    }

    /// Makes a database of the present format in `folder`, with the logs and the checkpoint `generation`.
    pub(crate) fn copy_into(&self, folder: &Path, generation: u64) -> io::Result<()> {
        let copy = database::create(folder)?;
        let put = |key: &[u8], value: &[u8]| database::put(&copy, key, value);
        self.copy_logs(put)?;
        match self.manifest(generation)? {
            None => {}
            Some(manifest) if self.format < FORMAT => {
                let checkpoint = self.checkpoint(manifest)?;
                keys::write_checkpoint(generation, |output| output.write_all(&checkpoint), put)?;
            }
            Some(_) => self.copy_raw(|key| keys::is_of_checkpoint(key, generation), put)?,
        }
        database::commit(&copy, folder, generation)
    }

    /// Gives `put` the keys that are `wanted` with their values, as they are stored.
    pub(crate) fn copy_raw(
        &self,
        wanted: impl Fn(&[u8]) -> bool,
        mut put: impl FnMut(&[u8], &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        for entry in self.database.iter() {
            let (key, value) = entry.map_err(from_sled)?;
            if wanted(&key) && checked(&key, &value).is_ok() {
                put(&key, &value)?;
            }
        }
        Ok(())
    }
}
