//! The files around the database, and how one database takes another's place.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::error::{StoreError, invalid};
use crate::keys::FORMAT;

const FORMAT_PREFIX: &str = "tidemark-store ";

/// A data directory, locked for as long as this lives.
#[derive(Debug)]
pub(crate) struct Directory {
    pub root: PathBuf,
    _lock: File,
}

pub(crate) fn write_atomically(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_extension("tmp");
    let mut file = File::create(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

pub(crate) fn read_if_there(path: &Path) -> io::Result<Option<String>> {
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
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}

impl Directory {
    /// Locks it, refuses a newer format, and finishes a swap that a crash cut short.
    pub fn lock(root: &Path) -> Result<Self, StoreError> {
        let io = |cause: io::Error| StoreError::Io { path: root.into(), cause };
        fs::create_dir_all(root).map_err(io)?;
        let lock = File::options().create(true).append(true).open(root.join("lock")).map_err(io)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::Locked(root.into()),
            TryLockError::Error(cause) => io(cause),
        })?;
        let directory = Self { root: root.into(), _lock: lock };
        if let Some(found) = directory.format().ok().flatten().filter(|found| *found > FORMAT) {
            return Err(StoreError::Newer { path: root.into(), found, known: FORMAT });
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
        // The format goes first, so that an older release never finishes this swap.
        self.write_format()?;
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
