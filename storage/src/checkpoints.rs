//! The folder of checkpoints. Each is a file `GENERATION.gz`, in which gzip only adds a checksum.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::files::{numbered, write_atomically};

fn path(folder: &Path, generation: u64) -> PathBuf {
    folder.join(format!("{generation}.gz"))
}

pub(crate) fn read(folder: &Path, generation: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    GzDecoder::new(File::open(path(folder, generation))?).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Writes the next checkpoint. Only the newest stays beside it, so the folder never holds three.
pub(crate) fn write(folder: &Path, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut generations: Vec<u64> = numbered(folder)?;
    let newest = generations.pop().unwrap_or(0);
    for older in generations {
        fs::remove_file(path(folder, older))?;
    }
    write_atomically(&path(folder, newest.saturating_add(1)), |file| {
        let mut output = GzEncoder::new(file, Compression::none());
        content(&mut output)?;
        output.try_finish()
    })
}
