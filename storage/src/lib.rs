//! What the service keeps on disk: its last two checkpoints, recent history, and the audit log.
//! This crate defines the stored records and their migrations, and keeps them whole, checked and bounded.
//!
//! A data directory holds `FORMAT`, a `lock` file, and the sled database in `store/`. A checkpoint is a
//! sequence of [`records::Record`]s, each after its length: first the cluster's, then each namespace's.

mod backup;
mod database;
mod directory;
mod error;
pub mod format1;
mod keys;
mod reader;
pub mod records;
mod section;
mod store;

pub use crate::backup::{BackupWriter, restore};
pub use crate::error::{StoreError, Unreadable};
pub use crate::keys::FORMAT;
pub use crate::reader::Reader;
pub use crate::section::Versioned;
pub use crate::store::{Damage, Opened, Store};
