//! An open store.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use crate::directory::{Directory, commit, committed, from_sled, open_database, remove};
use crate::records::{self, AUDIT, HISTORY, Manifest, seal, unseal};
use crate::{Error, invalid};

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
}

/// Reads history and audit records, also while the store is written.
#[derive(Clone, Debug)]
pub struct Reader(pub(crate) sled::Db);

impl Reader {
    fn scan(&self, prefix: &[u8], mut each: impl FnMut(&[u8], &[u8]) -> io::Result<()>) -> io::Result<()> {
        self.0.scan_prefix(prefix).try_for_each(|record| {
            let (key, value) = record.map_err(from_sled)?;
            each(&key, unseal(&key, &value)?)
        })
    }

    /// Each hour of history, by namespace and then by time.
    pub fn history(&self, mut each: impl FnMut(&str, &[u8]) -> io::Result<()>) -> io::Result<()> {
        self.scan(&[HISTORY], |key, rows| {
            each(records::history_namespace(key).ok_or_else(|| invalid("a key is malformed"))?, rows)
        })
    }

    /// Each audit record, in the order of the ids.
    pub fn audit(&self, mut each: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        self.scan(&[AUDIT], |_, record| each(record))
    }

    /// The history and audit records as they are stored.
    pub(crate) fn logs(&self) -> impl Iterator<Item = sled::Result<(sled::IVec, sled::IVec)>> {
        self.0.scan_prefix([AUDIT]).chain(self.0.scan_prefix([HISTORY]))
    }

    fn content(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        self.0.get(key).map_err(from_sled)?.map(|value| Ok(unseal(key, &value)?.to_vec())).transpose()
    }

    fn checkpoint(&self, manifest: Manifest) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for number in 0..manifest.pieces {
            let piece = self.content(&records::piece_key(manifest.generation, number))?;
            bytes.extend(piece.ok_or_else(|| invalid("a piece of a checkpoint is missing"))?);
        }
        if crc32fast::hash(&bytes) != manifest.checksum {
            return Err(invalid("a checkpoint fails its checksum"));
        }
        Ok(bytes)
    }

    /// The newest checkpoint that is whole and that `decode` takes, with its generation. What is wrong
    /// with a newer one goes to `fault`.
    pub(crate) fn newest<T>(
        &self,
        decode: &impl Fn(&[u8]) -> io::Result<T>,
        fault: &mut Option<io::Error>,
    ) -> Option<(u64, T)> {
        let manifest = |side: u64| {
            self.content(&records::manifest_key(side))?.map(|bytes| Manifest::decode(&bytes)).transpose()
        };
        let mut manifests: Vec<Manifest> = [0, 1]
            .into_iter()
            .filter_map(|side| manifest(side).map_err(|e| *fault = Some(e)).ok()?)
            .collect();
        manifests.sort();
        manifests.into_iter().rev().find_map(|manifest| {
            let decoded = self.checkpoint(manifest).and_then(|bytes| decode(&bytes));
            Some((manifest.generation, decoded.map_err(|error| *fault = Some(error)).ok()?))
        })
    }

    /// Copies every record that passes its checksum into a new database in `folder`.
    fn copy_into(&self, folder: &Path, generation: u64) -> io::Result<()> {
        let copy = open_database(folder)?;
        for record in self.0.iter() {
            let (key, value) = record.map_err(from_sled)?;
            let superseded = key.starts_with(&records::manifest_key(generation + 1))
                || key.starts_with(&records::piece_key(generation + 1, 0)[..2]);
            if !superseded && unseal(&key, &value).is_ok() {
                copy.insert(key, value).map_err(from_sled)?;
            }
        }
        commit(&copy, folder, generation)
    }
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
        let reader = survey.reader.insert(Reader(open_database(&directory.live())?));
        survey.newest = reader.newest(decode, &mut survey.fault);
        let (found, expected) =
            (survey.newest.as_ref().map_or(0, |newest| newest.0), committed(&directory.live())?);
        if found < expected {
            return Err(invalid(format!("checkpoint {expected} was written and is gone")));
        }
        reader.history(|_, _| Ok(())).and_then(|()| reader.audit(|_| Ok(())))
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
    pub fn open<T>(root: &Path, decode: impl Fn(&[u8]) -> io::Result<T>) -> Result<Opened<T>, Error> {
        let directory = Directory::lock(root)?;
        let io = |cause: io::Error| Error::Io { path: root.into(), cause };
        if !directory.live().exists() {
            Self::draft_empty(&directory).and_then(|()| directory.swap()).map_err(io)?;
        }
        // Without room for a copy, a damaged store is still set aside, but as sled has left it.
        let preserved = directory.preserve().is_ok();
        let Survey { mut reader, newest, fault } = survey(&directory, &decode);
        let (mut generation, checkpoint) =
            newest.map_or((0, None), |(generation, checkpoint)| (generation, Some(checkpoint)));

        let damage = match fault.map(Error::at(root)) {
            None => directory.discard(&directory.unopened()).map(|()| None).map_err(io)?,
            Some(Error::Damaged { cause, .. }) => {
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
        Ok(Opened { store: Self { reader, generation, size_limit: SLACK, directory }, checkpoint, damage })
    }

    /// As [`Self::open`], for a store that must be there already.
    pub fn open_existing<T>(
        root: &Path,
        decode: impl Fn(&[u8]) -> io::Result<T>,
    ) -> Result<Opened<T>, Error> {
        if Directory::exists(root) { Self::open(root, decode) } else { Err(Error::NoStore(root.into())) }
    }

    fn draft_empty(directory: &Directory) -> io::Result<()> {
        remove(&directory.draft())?;
        commit(&open_database(&directory.draft())?, &directory.draft(), 0)
    }

    pub fn reader(&mut self) -> Result<Reader, Error> {
        self.work(|reader| Ok(reader.clone()))
    }

    fn work<T>(&mut self, work: impl FnOnce(&Reader) -> io::Result<T>) -> Result<T, Error> {
        let live = self.directory.live();
        let reader = self
            .reader
            .take()
            .map_or_else(|| open_database(&live).map(Reader), Ok)
            .map_err(Error::at(&live))?;
        let done = work(&reader).map_err(Error::at(&live))?;
        self.reader = Some(reader);
        Ok(done)
    }

    /// Writes a checkpoint, all of it or none, and puts everything written before it on the disk.
    pub fn checkpoint(
        &mut self,
        content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Error> {
        let (generation, live) = (self.generation + 1, self.directory.live());
        self.work(|Reader(database)| {
            // sled recovers a prefix of its writes, so no manifest ever describes half-written pieces.
            database.remove(records::manifest_key(generation)).map_err(from_sled)?;
            let put = |key: &[u8], value: &[u8]| database.insert(key, value).map(drop).map_err(from_sled);
            let manifest = records::write_checkpoint(generation, content, put)?;
            delete(
                database,
                records::piece_key(generation, manifest.pieces)..records::piece_key(generation, u32::MAX),
            )?;
            commit(database, &live, generation)
        })?;
        self.generation = generation;
        self.compact_if_bloated()
    }

    fn compact_if_bloated(&mut self) -> Result<(), Error> {
        let size = self.size()?;
        if size <= self.size_limit {
            return Ok(());
        }
        let lengths = |record: sled::Result<(sled::IVec, sled::IVec)>| {
            record.map(|(key, value)| (key.len() + value.len()) as u64)
        };
        let content: u64 =
            self.work(|reader| reader.0.iter().map(lengths).sum::<sled::Result<u64>>().map_err(from_sled))?;
        self.size_limit = BLOAT * content + SLACK;
        if size > self.size_limit {
            let (draft, generation) = (self.directory.draft(), self.generation);
            self.work(|reader| {
                remove(&draft)
                    .and_then(|()| reader.copy_into(&draft, generation))
                    .inspect_err(|_| drop(remove(&draft)))
            })?;
            self.reader = None;
            self.directory.swap().map_err(Error::at(&self.directory.root))?;
        }
        Ok(())
    }

    /// Bytes on disk.
    pub fn size(&mut self) -> Result<u64, Error> {
        self.work(|reader| reader.0.size_on_disk().map_err(from_sled))
    }

    /// Appends to an hour of a namespace's history.
    pub fn append_history(&mut self, namespace: &str, hour: i64, rows: &[u8]) -> Result<(), Error> {
        self.work(|reader| {
            let key = records::history_key(namespace, hour);
            let content = [&reader.content(&key)?.unwrap_or_default(), rows].concat();
            reader.0.insert(&key, seal(&key, &content)).map(drop).map_err(from_sled)
        })
    }

    /// Deletes each namespace's history before the hour that `keep_from` gives for it.
    pub fn trim_history(&mut self, keep_from: impl Fn(&str) -> i64) -> Result<(), Error> {
        self.work(|Reader(database)| {
            let mut from = vec![HISTORY];
            while let Some(key) = database.range(from.clone()..vec![HISTORY + 1]).keys().next() {
                let key = key.map_err(from_sled)?;
                let namespace =
                    records::history_namespace(&key).ok_or_else(|| invalid("a key is malformed"))?;
                let [oldest, kept, last] = [i64::MIN, keep_from(namespace), i64::MAX]
                    .map(|hour| records::history_key(namespace, hour));
                delete(database, oldest..kept)?;
                from = last;
            }
            Ok(())
        })
    }

    /// Adds the audit records that have content and deletes those that have none, durably.
    pub fn update_audit(
        &mut self,
        changes: impl IntoIterator<Item = (Vec<u8>, Option<Vec<u8>>)>,
    ) -> Result<(), Error> {
        let (generation, live) = (self.generation, self.directory.live());
        self.work(|Reader(database)| {
            for (id, record) in changes {
                let key = [&[AUDIT], &id[..]].concat();
                record
                    .map_or_else(
                        || database.remove(&key),
                        |record| database.insert(&key, seal(&key, &record)),
                    )
                    .map_err(from_sled)?;
            }
            commit(database, &live, generation)
        })
    }
}

fn delete(database: &sled::Db, keys: std::ops::Range<Vec<u8>>) -> io::Result<()> {
    database.range(keys).keys().try_for_each(|key| database.remove(key?).map(drop)).map_err(from_sled)
}
