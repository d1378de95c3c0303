//! The parts of a data directory, and how a draft takes their place.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::error::{StoreError, invalid};
use crate::files::{copy_folder, read_line_if_there, remove_folder, write_atomically};

/// The version of the data directory and of a backup: which files, keys and records there are. What is
/// inside a record has versions of its own, so this changes seldom.
pub const FORMAT: u32 = 2;
const FORMAT_PREFIX: &str = "tidemark-store ";

pub(crate) const DATABASE: &str = "store";
pub(crate) const CHECKPOINTS: &str = "checkpoints";
pub(crate) const HISTORY: &str = "history";
/// A swap moves them in this order. The checkpoints are last, since they tell format 2 from format 1.
pub(crate) const PARTS: [&str; 3] = [DATABASE, HISTORY, CHECKPOINTS];

/// A data directory, locked for as long as this lives.
#[derive(Debug)]
pub(crate) struct Directory {
    pub root: PathBuf,
    _lock: File,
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
        directory.recover().map_err(io)?;
        Ok(directory)
    }

    fn recover(&self) -> io::Result<()> {
        let ready_of_format_1 = self.root.join("store.ready");
        if ready_of_format_1.exists() {
            self.discard(&self.unopened())?;
            self.discard(&self.part(DATABASE))?;
            fs::rename(ready_of_format_1, self.part(DATABASE))?;
        }
        if self.ready().exists() {
            let replaces_everything = self.ready().join(CHECKPOINTS).exists();
            self.finish_swap(replaces_everything.then_some("replaced"))?;
        }
        remove_folder(&self.draft())
    }

    pub fn exists(root: &Path) -> bool {
        root.join("FORMAT").exists()
    }

    pub fn format(&self) -> io::Result<Option<u32>> {
        let parse = |text: String| text.strip_prefix(FORMAT_PREFIX)?.parse().ok();
        let text = read_line_if_there(&self.root.join("FORMAT"))?;
        text.map(|text| parse(text).ok_or_else(|| invalid("`FORMAT` is unreadable"))).transpose()
    }

    pub fn part(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn is_empty(&self) -> bool {
        !PARTS.iter().any(|name| self.part(name).exists())
    }

    /// Where the next parts are built.
    pub fn draft(&self) -> PathBuf {
        self.root.join("store.draft")
    }

    fn ready(&self) -> PathBuf {
        self.root.join("parts.ready")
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
        let copied = copy_folder(&self.part(DATABASE), &self.draft())
            .and_then(|()| fs::rename(self.draft(), self.unopened()));
        if copied.is_err() {
            remove_folder(&self.draft()).ok();
        }
        copied
    }

    /// Deletes a folder in a way that never leaves half of it under its name.
    pub fn discard(&self, folder: &Path) -> io::Result<()> {
        let trash = self.root.join("store.trash");
        remove_folder(&trash)?;
        if folder.exists() {
            fs::rename(folder, &trash)?;
        }
        remove_folder(&trash)
    }

    /// Puts the parts of the finished draft in place. From the first rename on, a crash ends the same way.
    ///
    /// With a `label`, the old parts are kept in a folder whose name starts with it, which is returned.
    pub fn swap(&self, label: Option<&str>) -> io::Result<Option<PathBuf>> {
        // The format goes first, so that an older release never opens half of a swap.
        write_atomically(&self.root.join("FORMAT"), |file| writeln!(file, "{FORMAT_PREFIX}{FORMAT}"))?;
        fs::rename(self.draft(), self.ready())?;
        self.finish_swap(label)
    }

    fn finish_swap(&self, label: Option<&str>) -> io::Result<Option<PathBuf>> {
        let aside = label.filter(|_| !self.is_empty()).map(|label| self.unused_name(label));
        for name in PARTS.into_iter().filter(|name| self.ready().join(name).exists()) {
            if let Some(aside) = &aside {
                self.set_aside(name, aside)?;
            }
            if name == DATABASE {
                self.discard(&self.unopened())?;
            }
            self.discard(&self.part(name))?;
            fs::rename(self.ready().join(name), self.part(name))?;
        }
        remove_folder(&self.ready())?;
        File::open(&self.root)?.sync_all()?;
        Ok(aside)
    }

    /// The database's files go into `aside` itself, as they were before sled opened them.
    fn set_aside(&self, name: &str, aside: &Path) -> io::Result<()> {
        if name == DATABASE && self.unopened().exists() {
            fs::rename(self.unopened(), aside)
        } else if !self.part(name).exists() {
            Ok(())
        } else if name == DATABASE {
            fs::rename(self.part(name), aside)
        } else {
            fs::create_dir_all(aside)?;
            fs::rename(self.part(name), aside.join(name))
        }
    }

    fn unused_name(&self, label: &str) -> PathBuf {
        let stem = format!("{label}-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
        let mut path = self.root.join(&stem);
        let mut copies = 1;
        while path.exists() {
            copies += 1;
            path = self.root.join(format!("{stem}-{copies}"));
        }
        path
    }
}
