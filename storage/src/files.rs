//! Files that are whole or absent, whenever the power fails.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// Replaces a file by what `content` writes. A write that fails takes up no room.
pub(crate) fn write_atomically(
    path: &Path,
    content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    // The folder has one name for this, so a crash leaves one draft at most.
    let draft = path.with_file_name("draft.tmp");
    let write = || {
        let mut output = BufWriter::new(File::create(&draft)?);
        content(&mut output)?;
        output.into_inner()?.sync_all()?;
        fs::rename(&draft, path)
    };
    if let Err(error) = write() {
        fs::remove_file(&draft).ok();
        return Err(error);
    }
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

/// Turns the error for a missing file into `None`.
pub(crate) fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub(crate) fn read_line_if_there(path: &Path) -> io::Result<Option<String>> {
    Ok(if_there(fs::read(path))?.map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned()))
}

/// The numbers of a folder's files that are named `NUMBER.gz`, in rising order.
pub(crate) fn numbered<T: std::str::FromStr + Ord>(folder: &Path) -> io::Result<Vec<T>> {
    let mut numbers = Vec::new();
    for entry in if_there(fs::read_dir(folder))?.into_iter().flatten() {
        let name = entry?.file_name();
        if let Some(number) = name.to_str().and_then(|name| name.strip_suffix(".gz")?.parse().ok()) {
            numbers.push(number);
        }
    }
    numbers.sort();
    Ok(numbers)
}

pub(crate) fn remove_folder(folder: &Path) -> io::Result<()> {
    if_there(fs::remove_dir_all(folder)).map(drop)
}

pub(crate) fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_folder(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}

/// The bytes in a folder and all below it.
pub(crate) fn folder_size(folder: &Path) -> io::Result<u64> {
    let mut size = 0;
    for entry in if_there(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        // sled deletes its files from threads of its own.
        let Some(metadata) = if_there(entry.metadata())? else { continue };
        size += if metadata.is_dir() { folder_size(&entry.path())? } else { metadata.len() };
    }
    Ok(size)
}
