//! A new store, built beside the one that it will replace.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::PathBuf;

use crate::audit::{self, AuditEntries};
use crate::directory::{CHECKPOINTS, DATABASE, Directory, HISTORY};
use crate::files::remove_folder;
use crate::records::{Record, Section};
use crate::{checkpoints, history};

/// History is written once so many bytes of it wait.
const MOST_WAITING_BYTES: usize = 32 << 20;

/// What is left of it when it is dropped is deleted.
pub(crate) struct Draft<'a> {
    directory: &'a Directory,
    waiting_history: BTreeMap<i64, Vec<Record>>,
    waiting_bytes: usize,
}

impl<'a> Draft<'a> {
    pub fn new(directory: &'a Directory) -> io::Result<Self> {
        remove_folder(&directory.draft())?;
        let draft = Self { directory, waiting_history: BTreeMap::new(), waiting_bytes: 0 };
        fs::create_dir_all(directory.draft().join(CHECKPOINTS))?;
        fs::create_dir_all(directory.draft().join(HISTORY))?;
        Ok(draft)
    }

    pub fn add_history(&mut self, namespace: &str, hour: i64, section: Section) -> io::Result<()> {
        self.waiting_bytes += section.content.len();
        let record = Record { namespace: namespace.to_owned(), sections: vec![section] };
        self.waiting_history.entry(hour).or_default().push(record);
        if self.waiting_bytes > MOST_WAITING_BYTES {
            self.write_history()?;
        }
        Ok(())
    }

    fn write_history(&mut self) -> io::Result<()> {
        self.waiting_bytes = 0;
        while let Some((hour, records)) = self.waiting_history.pop_first() {
            history::append(&self.directory.draft().join(HISTORY), hour, records)?;
        }
        Ok(())
    }

    pub fn add_checkpoint(&self, bytes: &[u8]) -> io::Result<()> {
        checkpoints::write(&self.directory.draft().join(CHECKPOINTS), |output| output.write_all(bytes))
    }

    /// Makes this the store. See [`Directory::swap`] for the label and what is returned.
    pub fn finish(mut self, entries: AuditEntries, label: Option<&str>) -> io::Result<Option<PathBuf>> {
        self.write_history()?;
        audit::create(&self.directory.draft().join(DATABASE), entries)?;
        self.directory.swap(label)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        remove_folder(&self.directory.draft()).ok();
    }
}
