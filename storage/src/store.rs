//! An open store.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use crate::backup::keep_for_rollback;
use crate::database::{self, commit, committed, delete, from_sled};
use crate::directory::{Directory, remove};
use crate::error::{StoreError, invalid};
use crate::keys::{self, FORMAT, HISTORY, with_checksum};
use crate::reader::{Reader, log_record};
use crate::records::Section;

/// sled reuses space late or never, so the database is written anew once it takes this many times
/// the room that its content does, plus [`SLACK`].
const BLOAT: u64 = 6;
const SLACK: u64 = 32 << 20;

/// A store that was found damaged, and kept for a post-mortem.
#[derive(Debug)]
pub struct Damage {
    pub cause: String,
    pub set_aside: PathBuf,
}

#[derive(Debug)]
pub struct Opened<T> {
    pub store: Store,
    /// The newest checkpoint that is whole.
    pub checkpoint: Option<T>,
    pub damage: Option<Damage>,
    /// If the store had an older format, the backup of it that an older release can restore.
    pub upgraded: Option<PathBuf>,
}

/// What a database turned out to hold.
struct Survey<T> {
    reader: Option<Reader>,
    newest: Option<(u64, T)>,
    fault: Option<io::Error>,
}

fn survey<T>(directory: &Directory, decode: &impl Fn(&[u8]) -> io::Result<T>) -> Survey<T> {
    let mut survey = Survey { reader: None, newest: None, fault: directory.format().err() };
    // sled may panic on files that are not its own.
    let surveyed = catch_unwind(AssertUnwindSafe(|| {
        let reader = survey.reader.insert(Reader::open(&directory.live())?);
        survey.newest = reader.newest(decode, &mut survey.fault);
        let found = survey.newest.as_ref().map_or(0, |(generation, _)| *generation);
        let expected = committed(&directory.live())?;
        if found < expected {
            return Err(invalid(format!("checkpoint {expected} was written and is gone")));
        }
        reader.history(|_, _| {})?;
        reader.audit(|_| {})
    }));
    let failure = surveyed.unwrap_or_else(|_| Err(invalid("the database cannot be read"))).err();
    survey.fault = survey.fault.or(failure);
    survey
}

#[derive(Debug)]
pub struct Store {
    /// `None` after a failed write: sled refuses all work from then on, until it is opened again.
    reader: Option<Reader>,
    generation: u64,
    /// The size on disk past which the content is measured again.
    size_limit: u64,
    directory: Directory,
}

impl Store {
    /// Opens or creates the store in `root`. A damaged one is set aside as it was found, and whatever
    /// can be saved from it goes into a new one.
    ///
    /// A store of an older format is upgraded, once a backup of it has been written beside it.
    pub fn open<T>(root: &Path, decode: impl Fn(&[u8]) -> io::Result<T>) -> Result<Opened<T>, StoreError> {
        let mut opened = Self::open_unchanged(root, decode)?;
        if opened.store.reader()?.format < FORMAT {
            let generation = opened.store.generation;
            opened.upgraded = Some(opened.store.work(|reader| keep_for_rollback(reader, generation, root))?);
            opened.store.rewrite()?;
        }
        Ok(opened)
    }

    fn open_unchanged<T>(
        root: &Path,
        decode: impl Fn(&[u8]) -> io::Result<T>,
    ) -> Result<Opened<T>, StoreError> {
        let directory = Directory::lock(root)?;
        let io = |cause: io::Error| StoreError::Io { path: root.into(), cause };
        if !directory.live().exists() {
            Self::draft_empty(&directory).and_then(|()| directory.swap()).map_err(io)?;
        }
        // Without room for a copy, a damaged store is still set aside, but as sled has left it.
        let preserved = directory.preserve().is_ok();
        let Survey { mut reader, newest, fault } = survey(&directory, &decode);
        let (mut generation, checkpoint) =
            newest.map_or((0, None), |(generation, checkpoint)| (generation, Some(checkpoint)));

        let damage = match fault.map(StoreError::at(root)) {
            None => directory.discard(&directory.unopened()).map(|()| None).map_err(io)?,
            Some(StoreError::Damaged { cause, .. }) => {
                let old = reader.take().filter(|_| checkpoint.is_some());
                let copy = |old: Reader| {
                    catch_unwind(AssertUnwindSafe(|| old.copy_into(&directory.draft(), generation)))
                        .ok()?
                        .ok()
                };
                if old.and_then(copy).is_none() {
                    generation = 0;
                    Self::draft_empty(&directory).map_err(io)?;
                }
                let found = if preserved { directory.unopened() } else { directory.live() };
                let set_aside = directory.set_aside(&found, "damaged").map_err(io)?;
                directory.swap().map_err(io)?;
                Some(Damage { cause, set_aside })
            }
            Some(other) => return Err(other),
        };
        Ok(Opened {
            store: Self { reader, generation, size_limit: SLACK, directory },
            checkpoint,
            damage,
            upgraded: None,
        })
    }

    /// Opens a store that must be there already, for reading only. It keeps its format.
    pub fn open_to_read<T>(
        root: &Path,
        decode: impl Fn(&[u8]) -> io::Result<T>,
    ) -> Result<Opened<T>, StoreError> {
        if !Directory::exists(root) {
            return Err(StoreError::NoStore(root.into()));
        }
        Self::open_unchanged(root, decode)
    }

    fn draft_empty(directory: &Directory) -> io::Result<()> {
        remove(&directory.draft())?;
        commit(&database::create(&directory.draft())?, &directory.draft(), 0)
    }

    pub fn reader(&mut self) -> Result<Reader, StoreError> {
        self.work(|reader| Ok(reader.clone()))
    }

    fn work<T>(&mut self, work: impl FnOnce(&Reader) -> io::Result<T>) -> Result<T, StoreError> {
        let live = self.directory.live();
        let reader =
            self.reader.take().map_or_else(|| Reader::open(&live), Ok).map_err(StoreError::at(&live))?;
        let done = work(&reader).map_err(StoreError::at(&live))?;
        self.reader = Some(reader);
        Ok(done)
    }

    /// Writes a checkpoint, all of it or none, and puts everything written before it on the disk.
    pub fn checkpoint(
        &mut self,
        content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), StoreError> {
        let generation = self.generation + 1;
        let live = self.directory.live();
        self.work(|Reader { database, .. }| {
            // sled recovers a prefix of its writes, so no manifest ever describes half-written pieces.
            database.remove(keys::manifest_key(generation)).map_err(from_sled)?;
            let put = |key: &[u8], value: &[u8]| database::put(database, key, value);
            let manifest = keys::write_checkpoint(generation, content, put)?;
            delete(
                database,
                keys::piece_key(generation, manifest.pieces)..keys::piece_key(generation, u32::MAX),
            )?;
            commit(database, &live, generation)
        })?;
        self.generation = generation;
        self.compact_if_bloated()
    }

    fn compact_if_bloated(&mut self) -> Result<(), StoreError> {
        let size = self.size()?;
        if size <= self.size_limit {
            return Ok(());
        }
        let lengths = |record: sled::Result<(sled::IVec, sled::IVec)>| {
            record.map(|(key, value)| (key.len() + value.len()) as u64)
        };
        let content: u64 = self.work(|reader| {
            reader.database.iter().map(lengths).sum::<sled::Result<u64>>().map_err(from_sled)
        })?;
        self.size_limit = BLOAT * content + SLACK;
        if size > self.size_limit {
            self.rewrite()?;
        }
        Ok(())
    }

    /// Replaces the database by a new one in the present format, with the same content.
    fn rewrite(&mut self) -> Result<(), StoreError> {
        let draft = self.directory.draft();
        let generation = self.generation;
        let copied = self.work(|reader| remove(&draft).and_then(|()| reader.copy_into(&draft, generation)));
        if copied.is_err() {
            remove(&draft).ok();
            return copied;
        }
        self.reader = None;
        self.directory.swap().map_err(StoreError::at(&self.directory.root))
    }

    /// Bytes on disk.
    pub fn size(&mut self) -> Result<u64, StoreError> {
        self.work(|reader| reader.database.size_on_disk().map_err(from_sled))
    }

    /// Appends to an hour of a namespace's history.
    pub fn append_history(&mut self, namespace: &str, hour: i64, rows: Section) -> Result<(), StoreError> {
        self.work(|reader| {
            let key = keys::history_key(namespace, hour);
            let content = [reader.content(&key)?.unwrap_or_default(), log_record(rows)].concat();
            database::put(&reader.database, &key, &with_checksum(&key, &content))
        })
    }

    /// Deletes each namespace's history before the hour that `keep_from` gives for it.
    pub fn trim_history(&mut self, keep_from: impl Fn(&str) -> i64) -> Result<(), StoreError> {
        self.work(|Reader { database, .. }| {
            let mut from = vec![HISTORY];
            while let Some(key) = database.range(from.clone()..vec![HISTORY + 1]).keys().next() {
                let key = key.map_err(from_sled)?;
                let namespace = keys::history_namespace(&key).ok_or_else(|| invalid("a key is malformed"))?;
                let [oldest, kept, last] =
                    [i64::MIN, keep_from(namespace), i64::MAX].map(|hour| keys::history_key(namespace, hour));
                delete(database, oldest..kept)?;
                from = last;
            }
            Ok(())
        })
    }

    /// Adds the audit entries that have a section and deletes those that have none, durably.
    pub fn update_audit(
        &mut self,
        changes: impl IntoIterator<Item = (Vec<u8>, Option<Section>)>,
    ) -> Result<(), StoreError> {
        let generation = self.generation;
        let live = self.directory.live();
        self.work(|Reader { database, .. }| {
            for (id, entry) in changes {
                let key = keys::audit_key(&id);
                if let Some(entry) = entry {
                    database::put(database, &key, &with_checksum(&key, &log_record(entry)))?;
                } else {
                    database.remove(&key).map_err(from_sled)?;
                }
            }
            commit(database, &live, generation)
        })
    }
}
