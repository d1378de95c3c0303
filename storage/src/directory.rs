//! The files around the database, and how one database takes another's place.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{Error, FORMAT, invalid};

const FORMAT_PREFIX: &str = "tidemark-store ";
/// In a database's folder: the generation of the last checkpoint that reached the disk. sled takes a
/// damaged log for a shorter one, and only this can tell.
const MARK: &str = "checkpointed";

/// A data directory, locked for as long as this lives.
#[derive(Debug)]
pub(crate) struct Directory {
    pub root: PathBuf,
    _lock: File,
}

fn write_atomically(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_extension("tmp");
    let mut file = File::create(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

fn read_if_there(path: &Path) -> io::Result<Option<String>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => Ok(Some(String::from_utf8_lossy(&bytes?).trim().to_owned())),
    }
}

pub(crate) fn remove(folder: &Path) -> io::Result<()> {
    if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) }
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name()))?,
            false => drop(fs::copy(entry.path(), to.join(entry.file_name()))?),
        }
    }
    Ok(())
}

pub(crate) fn open_database(folder: &Path) -> io::Result<sled::Db> {
    // sled would take a snapshot that a crash or a full disk cut short for its newest, and call that damage.
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    files
        .filter(|file| file.extension().is_some_and(|it| it == "generating"))
        .try_for_each(fs::remove_file)?;
    let config = sled::Config::new().path(folder).cache_capacity(8 << 20).flush_every_ms(None);
    // A database that was just dropped keeps its lock until sled's own threads let go of it.
    for _ in 0..250 {
        match config.open() {
            Err(error) if error.to_string().contains("could not acquire lock") => {
                std::thread::sleep(Duration::from_millis(20))
            }
            opened => return opened.map_err(from_sled),
        }
    }
    config.open().map_err(from_sled)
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

pub(crate) fn committed(folder: &Path) -> io::Result<u64> {
    read_if_there(&folder.join(MARK))?
        .map_or(Ok(0), |text| text.parse().map_err(|_| invalid(format!("`{MARK}` is unreadable"))))
}

impl Directory {
    /// Locks it, refuses a newer format, and finishes a swap that a crash cut short.
    pub fn lock(root: &Path) -> Result<Self, Error> {
        let io = |cause: io::Error| Error::Io { path: root.into(), cause };
        fs::create_dir_all(root).map_err(io)?;
        let lock = File::options().create(true).append(true).open(root.join("lock")).map_err(io)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(root.into()),
            TryLockError::Error(cause) => io(cause),
        })?;
        let directory = Self { root: root.into(), _lock: lock };
        if let Some(found) = directory.format().ok().flatten().filter(|found| *found > FORMAT) {
            return Err(Error::Newer { path: root.into(), found });
        }
        if directory.ready().exists() {
            directory.finish_swap().map_err(io)?;
        }
        remove(&directory.draft()).map_err(io)?;
        Ok(directory)
    }

    pub fn exists(root: &Path) -> bool {
        root.join("FORMAT").exists()
    }

    pub fn format(&self) -> io::Result<Option<u32>> {
        let parse = |text: String| text.strip_prefix(FORMAT_PREFIX)?.parse().ok();
        let text = read_if_there(&self.root.join("FORMAT"))?;
        text.map(|text| parse(text).ok_or_else(|| invalid("`FORMAT` is unreadable"))).transpose()
    }

    pub fn write_format(&self) -> io::Result<()> {
        write_atomically(&self.root.join("FORMAT"), &format!("{FORMAT_PREFIX}{FORMAT}\n"))
    }

    pub fn live(&self) -> PathBuf {
        self.root.join("store")
    }

    /// Where the next database is built.
    pub fn draft(&self) -> PathBuf {
        self.root.join("store.draft")
    }

    fn ready(&self) -> PathBuf {
        self.root.join("store.ready")
    }

    pub fn unopened(&self) -> PathBuf {
        self.root.join("store.unopened")
    }

    /// Copies the database before sled opens it, because sled repairs by erasing. A copy that a
    /// crash left behind is older than any repair, and stays.
    pub fn preserve(&self) -> io::Result<()> {
        if self.unopened().exists() {
            return Ok(());
        }
        let copied =
            copy(&self.live(), &self.draft()).and_then(|()| fs::rename(self.draft(), self.unopened()));
        copied.inspect_err(|_| drop(remove(&self.draft())))
    }

    /// Deletes a folder in a way that never leaves half of it under its name.
    pub fn discard(&self, folder: &Path) -> io::Result<()> {
        let trash = self.root.join("store.trash");
        remove(&trash)?;
        if folder.exists() {
            fs::rename(folder, &trash)?;
        }
        remove(&trash)
    }

    /// Moves `folder` to a new name that starts with `label`.
    pub fn set_aside(&self, folder: &Path, label: &str) -> io::Result<PathBuf> {
        let stem = format!("{label}-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
        let (mut aside, mut copies) = (self.root.join(&stem), 1);
        while aside.exists() {
            copies += 1;
            aside = self.root.join(format!("{stem}-{copies}"));
        }
        fs::rename(folder, &aside)?;
        Ok(aside)
    }

    /// Makes the finished draft the live database. From the first rename on, a crash ends the same way.
    pub fn swap(&self) -> io::Result<()> {
        fs::rename(self.draft(), self.ready())?;
        self.finish_swap()
    }

    fn finish_swap(&self) -> io::Result<()> {
        self.discard(&self.unopened())?;
        self.discard(&self.live())?;
        self.write_format()?;
        fs::rename(self.ready(), self.live())?;
        File::open(&self.root)?.sync_all()
    }
}
