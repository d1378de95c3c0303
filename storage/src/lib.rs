//! What the service keeps on disk: its last two checkpoints, recent history, and the audit log.
//! What is in them is the caller's business; this crate keeps it whole, checked and bounded.
//!
//! A data directory holds `FORMAT`, a `lock` file, and the sled database in `store/`.

mod backup;
mod directory;
mod records;
mod store;

use std::io;
use std::path::{Path, PathBuf};

pub use crate::backup::{BackupWriter, restore};
pub use crate::store::{Damage, Opened, Reader, Store};

/// The layout of the directory, of its records and of what callers put in them. Any change to a
/// stored type needs a new version, and a migration from this one.
pub const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is in use by another tidemark process", .0.display())]
    Locked(PathBuf),
    #[error("{} has format {found}, and this tidemark reads up to format {FORMAT}; use a newer tidemark", .path.display())]
    Newer { path: PathBuf, found: u32 },
    #[error("{} holds no tidemark store", .0.display())]
    NoStore(PathBuf),
    #[error("{} is damaged: {cause}", .path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("{}: {cause}", .path.display())]
    Io { path: PathBuf, cause: io::Error },
}

impl Error {
    /// Tells data that is wrong from a disk that is full or forbidden, which says nothing of the data.
    fn at(path: &Path) -> impl Fn(io::Error) -> Error + '_ {
        use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
        move |cause| match cause.kind() {
            InvalidData | InvalidInput | UnexpectedEof => {
                Error::Damaged { path: path.into(), cause: cause.to_string() }
            }
            _ => Error::Io { path: path.into(), cause },
        }
    }
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}
