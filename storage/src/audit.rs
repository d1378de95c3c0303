//! The audit log in its database.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use prost::Message;

use crate::database::{Database, committed};
use crate::error::invalid;
use crate::keys::{self, AUDIT, COMMIT_NUMBER};
use crate::records::Section;

/// The entries by their ids.
pub(crate) type AuditEntries = BTreeMap<Vec<u8>, Section>;

pub(crate) fn read(
    database: &Database,
    format: u32,
    faults: &mut Vec<io::Error>,
) -> io::Result<AuditEntries> {
    let mut entries = AuditEntries::new();
    database.scan(&[AUDIT], faults, |key, content| {
        entries.insert(key[1..].to_vec(), keys::log_section(format, content)?);
        Ok(())
    })?;
    Ok(entries)
}

fn commit_number(database: &Database) -> io::Result<u64> {
    let Some(content) = database.get(COMMIT_NUMBER)? else { return Ok(0) };
    Ok(u64::from_be_bytes(content.try_into().map_err(|_| invalid("the commit number is unreadable"))?))
}

/// Fails if the database lacks something that had reached the disk.
pub(crate) fn check_whole(database: &Database, folder: &Path) -> io::Result<()> {
    if commit_number(database)? < committed(folder)?.max(1) {
        return Err(invalid("a part of the audit log was written and is gone"));
    }
    Ok(())
}

/// Adds the entries that have a section and deletes those that have none, durably.
pub(crate) fn update(
    database: &Database,
    folder: &Path,
    changes: impl IntoIterator<Item = (Vec<u8>, Option<Section>)>,
) -> io::Result<()> {
    for (id, entry) in changes {
        let key = keys::audit_key(&id);
        match entry {
            Some(entry) => database.put(&key, &entry.encode_to_vec())?,
            None => database.remove(&key)?,
        }
    }
    let number = commit_number(database)? + 1;
    database.put(COMMIT_NUMBER, &number.to_be_bytes())?;
    database.commit(folder, number)
}

/// Makes a database with these entries, and closes it.
pub(crate) fn create(folder: &Path, entries: AuditEntries) -> io::Result<()> {
    update(&Database::open(folder)?, folder, entries.into_iter().map(|(id, entry)| (id, Some(entry))))
}
