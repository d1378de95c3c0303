//! Opening a sled database, and putting it on the disk.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::directory::{read_if_there, write_atomically};
use crate::error::invalid;
use crate::keys::{FORMAT, FORMAT_KEY, with_checksum};

/// In a database's folder: the generation of the last checkpoint that reached the disk. sled takes a
/// damaged log for a shorter one, and only this can tell.
const MARK: &str = "checkpointed";
/// A database that was just dropped keeps its lock until sled's own threads let go of it.
const UNLOCK_TIMEOUT: Duration = Duration::from_secs(5);
const CACHE_BYTES: u64 = 8 << 20;

fn wait_until_unlocked(folder: &Path) {
    let Ok(file) = File::open(folder.join("db")) else { return };
    let started = Instant::now();
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && started.elapsed() < UNLOCK_TIMEOUT {
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub(crate) fn open(folder: &Path) -> io::Result<sled::Db> {
    wait_until_unlocked(folder);
    // sled would take a snapshot that a crash or a full disk cut short for its newest, and call that damage.
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.path().extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(entry.path())?;
        }
    }
    sled::Config::new()
        .path(folder)
        .cache_capacity(CACHE_BYTES)
        .flush_every_ms(None)
        .open()
        .map_err(from_sled)
}

/// Makes an empty database in the present format.
pub(crate) fn create(folder: &Path) -> io::Result<sled::Db> {
    let database = open(folder)?;
    put(&database, FORMAT_KEY, &with_checksum(FORMAT_KEY, &FORMAT.to_be_bytes()))?;
    Ok(database)
}

pub(crate) fn put(database: &sled::Db, key: &[u8], value: &[u8]) -> io::Result<()> {
    database.insert(key, value).map(drop).map_err(from_sled)
}

pub(crate) fn delete(database: &sled::Db, keys: std::ops::Range<Vec<u8>>) -> io::Result<()> {
    database.range(keys).keys().try_for_each(|key| database.remove(key?).map(drop)).map_err(from_sled)
}

pub(crate) fn from_sled(error: sled::Error) -> io::Error {
    match error {
        sled::Error::Io(error) => error,
        other => invalid(other.to_string()),
    }
}

/// Puts everything on the disk, and then notes that `generation` is there.
pub(crate) fn commit(database: &sled::Db, folder: &Path, generation: u64) -> io::Result<()> {
    database.flush().map_err(from_sled)?;
    // sled's flush stops short of an fsync.
    File::open(folder.join("db"))?.sync_all()?;
    write_atomically(&folder.join(MARK), &format!("{generation}\n"))
}

/// The generation that [`commit`] last noted.
pub(crate) fn committed(folder: &Path) -> io::Result<u64> {
    read_if_there(&folder.join(MARK))?
        .map_or(Ok(0), |text| text.parse().map_err(|_| invalid(format!("`{MARK}` is unreadable"))))
}
