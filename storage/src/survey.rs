//! Finds out what a data directory holds, and what is wrong with it. This needs no room on its disk.

use std::io;

use crate::audit::{self, AuditEntries};
use crate::database::{Database, committed};
use crate::directory::{CHECKPOINTS, DATABASE, Directory, FORMAT};
use crate::error::{invalid, is_damage};
use crate::keys::COMMIT_NUMBER;
use crate::reader::{Layout, Reader};

pub(crate) struct Survey<T> {
    pub reader: Reader,
    /// The newest checkpoint that is whole, and its generation.
    pub newest: Option<(u64, T)>,
    pub damage: Option<io::Error>,
}

/// `None` if there is no database, or if nothing can be read from it.
fn open_database(directory: &Directory, faults: &mut Vec<io::Error>) -> Option<Database> {
    let folder = directory.part(DATABASE);
    if !folder.exists() {
        if !directory.is_empty() {
            faults.push(invalid("the database is gone"));
        }
        return None;
    }
    let mut found = Vec::new();
    let opened = if directory.preserve().is_ok() {
        Database::recover(&folder, &mut found).or_else(|_| Database::recover_copy(&folder, &mut found))
    } else {
        Database::recover_copy(&folder, &mut found).or_else(|_| Database::recover(&folder, &mut found))
    };
    faults.append(&mut found);
    opened.map_err(|fault| faults.push(fault)).ok()
}

fn open_reader(directory: &Directory, faults: &mut Vec<io::Error>) -> io::Result<Reader> {
    let stated_format = directory.format().unwrap_or_else(|fault| {
        faults.push(fault);
        None
    });
    let has_files = stated_format != Some(1) && directory.part(CHECKPOINTS).exists();
    let files = Layout::Files(directory.root.clone());
    let Some(database) = open_database(directory, faults) else {
        // With the models in files, an audit log that a full disk keeps shut must not stop the service.
        if has_files {
            faults.retain(|fault| fault.kind() != io::ErrorKind::StorageFull);
        }
        return Ok(Reader { layout: files, audit: AuditEntries::new() });
    };
    if !has_files && matches!(database.get(COMMIT_NUMBER), Ok(None)) {
        let audit = audit::read(&database, 1, faults)?;
        return Ok(Reader { layout: Layout::Format1(database), audit });
    }
    if !has_files {
        faults.push(invalid("the checkpoints are gone"));
    }
    faults.extend(audit::check_whole(&database, &directory.part(DATABASE)).err());
    Ok(Reader { layout: files, audit: audit::read(&database, FORMAT, faults)? })
}

/// Fails if something keeps the store from being read that is no damage, such as a missing permission.
pub(crate) fn survey<T>(
    directory: &Directory,
    decode: impl Fn(&[u8]) -> io::Result<T>,
) -> io::Result<Survey<T>> {
    let mut faults = Vec::new();
    let reader = open_reader(directory, &mut faults)?;
    let mut newest = None;
    for generation in reader.generations(&mut faults)?.into_iter().rev() {
        match reader.checkpoint(generation).and_then(|bytes| decode(&bytes)) {
            Ok(decoded) => {
                newest = Some((generation, decoded));
                break;
            }
            Err(fault) => {
                faults.push(io::Error::new(fault.kind(), format!("checkpoint {generation}: {fault}")))
            }
        }
    }
    if matches!(reader.layout, Layout::Format1(_)) {
        let found = newest.as_ref().map_or(0, |(generation, _)| *generation);
        match committed(&directory.part(DATABASE)) {
            Ok(expected) if expected <= found => {}
            Ok(expected) => faults.push(invalid(format!("checkpoint {expected} was written and is gone"))),
            Err(fault) => faults.push(fault),
        }
    }
    faults.extend(reader.history(|_, _, _| Ok(()))?);

    let (damages, obstacles): (Vec<_>, Vec<_>) = faults.into_iter().partition(is_damage);
    match obstacles.into_iter().next() {
        Some(obstacle) => Err(obstacle),
        None => Ok(Survey { reader, newest, damage: damages.into_iter().next() }),
    }
}
