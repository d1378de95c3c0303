//! A sled database whose values have checksums.

use std::fs::{self, File, TryLockError};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::error::{invalid, is_damage};
use crate::files::{copy_folder, if_there, read_line_if_there, write_atomically};
use crate::keys::{checked, with_checksum};

/// In a database's folder: the number of the last commit that reached the disk. sled takes a damaged log
/// for a shorter one, and only this can tell.
const MARK: &str = "checkpointed";
/// A database that was just dropped keeps its lock until sled's own threads let go of it.
const UNLOCK_TIMEOUT: Duration = Duration::from_secs(5);
const CACHE_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Database {
    sled: sled::Db,
    /// Where the database is, if it is a copy.
    _temporary: Option<Arc<TempDir>>,
}

impl Database {
    pub fn open(folder: &Path) -> io::Result<Self> {
        wait_until_unlocked(folder);
        // sled would take a snapshot that a crash or a full disk cut short for its newest.
        remove_files(folder, |name| name.ends_with(".generating"))?;
        let config = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let sled = without_panic(|| config.open().map_err(from_sled))?;
        Ok(Self { sled, _temporary: None })
    }

    /// Opens a database even if its settings or its snapshot are damaged, which goes to `faults`. sled
    /// makes both again from its log.
    pub fn recover(folder: &Path, faults: &mut Vec<io::Error>) -> io::Result<Self> {
        match Self::open(folder) {
            Err(error) if is_damage(&error) => {
                faults.push(error);
                remove_files(folder, |name| name == "conf" || name.starts_with("snap."))?;
                Self::open(folder)
            }
            opened => opened,
        }
    }

    /// sled writes as it opens. So a database on a full disk is read from a copy in the temporary folder.
    pub fn recover_copy(folder: &Path, faults: &mut Vec<io::Error>) -> io::Result<Self> {
        let temporary = TempDir::new()?;
        copy_folder(folder, temporary.path())?;
        let Self { sled, .. } = Self::recover(temporary.path(), faults)?;
        Ok(Self { sled, _temporary: Some(Arc::new(temporary)) })
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let value = without_panic(|| self.sled.get(key).map_err(from_sled))?;
        value.map(|value| Ok(checked(key, &value)?.to_vec())).transpose()
    }

    pub fn put(&self, key: &[u8], content: &[u8]) -> io::Result<()> {
        self.sled.insert(key, with_checksum(key, content)).map(drop).map_err(from_sled)
    }

    pub fn remove(&self, key: &[u8]) -> io::Result<()> {
        self.sled.remove(key).map(drop).map_err(from_sled)
    }

    /// Gives `each` the keys with a prefix, and their content. What cannot be read goes to `faults`.
    pub fn scan(
        &self,
        prefix: &[u8],
        faults: &mut Vec<io::Error>,
        mut each: impl FnMut(&[u8], &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut entries = self.sled.scan_prefix(prefix);
        loop {
            match without_panic(|| entries.next().transpose().map_err(from_sled)) {
                Ok(Some((key, value))) => match checked(&key, &value) {
                    Ok(content) => each(&key, content)?,
                    Err(fault) => faults.push(fault),
                },
                Ok(None) => return Ok(()),
                Err(fault) => {
                    faults.push(fault);
                    return Ok(());
                }
            }
        }
    }

    /// Puts everything on the disk, and then notes that the commit `number` is there.
    pub fn commit(&self, folder: &Path, number: u64) -> io::Result<()> {
        self.sled.flush().map_err(from_sled)?;
        // sled's flush stops short of an fsync.
        File::open(folder.join("db"))?.sync_all()?;
        write_atomically(&folder.join(MARK), |file| writeln!(file, "{number}"))
    }
}

/// The number that [`Database::commit`] last noted.
pub(crate) fn committed(folder: &Path) -> io::Result<u64> {
    read_line_if_there(&folder.join(MARK))?
        .map_or(Ok(0), |text| text.parse().map_err(|_| invalid(format!("`{MARK}` is unreadable"))))
}

fn wait_until_unlocked(folder: &Path) {
    let Ok(file) = File::open(folder.join("db")) else { return };
    let started = Instant::now();
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && started.elapsed() < UNLOCK_TIMEOUT {
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn remove_files(folder: &Path, is_unwanted: impl Fn(&str) -> bool) -> io::Result<()> {
    for entry in if_there(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(&is_unwanted) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// sled may panic on files that are not its own.
fn without_panic<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(invalid("the database cannot be read")))
}

fn from_sled(error: sled::Error) -> io::Error {
    match error {
        sled::Error::Io(error) => error,
        other => invalid(other.to_string()),
    }
}
