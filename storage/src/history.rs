//! The folder of history. Each hour is a file `HOUR.gz` of batches, and each batch a gzip member.
//!
//! Taking one namespace's rows out would mean writing every file anew. So an erasure is only noted, in
//! `erasures.gz`. Its rows are never read again, and leave the disk with their hours.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use prost::Message;

use crate::files::{if_there, numbered, write_atomically};
use crate::records::{Erasure, Erasures, History, HistoryBatch, Record, Section};

const ERASURES: &str = "erasures.gz";

fn hour_path(folder: &Path, hour: i64) -> PathBuf {
    folder.join(format!("{hour}.gz"))
}

/// A missing file is an empty one.
fn unzip(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(file) = if_there(File::open(path))? {
        MultiGzDecoder::new(file).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn zip(bytes: &[u8], output: &mut dyn io::Write) -> io::Result<()> {
    let mut zipped = GzEncoder::new(output, Compression::fast());
    io::Write::write_all(&mut zipped, bytes)?;
    zipped.try_finish()
}

fn read_erasures(folder: &Path) -> io::Result<Erasures> {
    Ok(Erasures::decode(unzip(&folder.join(ERASURES))?.as_slice())?)
}

/// Adds records to an hour, all of them or none.
pub(crate) fn append(folder: &Path, hour: i64, records: Vec<Record>) -> io::Result<()> {
    let batch = HistoryBatch { erasures_seen: read_erasures(folder)?.last_number, records };
    let path = hour_path(folder, hour);
    let earlier = if_there(fs::read(&path))?.unwrap_or_default();
    write_atomically(&path, |file| {
        file.write_all(&earlier)?;
        zip(&batch.encode_length_delimited_to_vec(), file)
    })
}

/// Erases those of the rows so far that have one of these namespaces and a slot in its span.
pub(crate) fn erase<'a>(
    folder: &Path,
    spans: impl IntoIterator<Item = (&'a str, RangeInclusive<i64>)>,
) -> io::Result<()> {
    let hours: Vec<i64> = numbered(folder)?;
    let (Some(&first_hour), Some(&last_hour)) = (hours.first(), hours.last()) else { return Ok(()) };
    let mut all = read_erasures(folder)?;
    all.erasures.retain(|erasure| erasure.last_hour >= first_hour);
    all.last_number += 1;
    for (namespace, slots) in spans {
        all.erasures.push(Erasure {
            number: all.last_number,
            namespace: namespace.to_owned(),
            first_slot: *slots.start(),
            last_slot: *slots.end(),
            last_hour,
        });
    }
    write_atomically(&folder.join(ERASURES), |file| zip(&all.encode_to_vec(), file))
}

pub(crate) fn keep_only(folder: &Path, hours: RangeInclusive<i64>) -> io::Result<()> {
    for hour in numbered(folder)? {
        if !hours.contains(&hour) {
            fs::remove_file(hour_path(folder, hour))?;
        }
    }
    Ok(())
}

fn read_hour(folder: &Path, hour: i64) -> io::Result<Vec<HistoryBatch>> {
    let bytes = unzip(&hour_path(folder, hour))?;
    let mut rest = bytes.as_slice();
    let mut batches = Vec::new();
    while !rest.is_empty() {
        batches.push(HistoryBatch::decode_length_delimited(&mut rest)?);
    }
    Ok(batches)
}

/// What erasures leave of a section. One that this release cannot read goes whole.
fn after_erasing(section: Section, erasures: &[&Erasure]) -> Option<Section> {
    if erasures.is_empty() {
        return Some(section);
    }
    let mut history: History = section.read().ok()?;
    for erasure in erasures {
        history.rows.retain(|row| !(erasure.first_slot..=erasure.last_slot).contains(&row.slot));
    }
    (!history.rows.is_empty()).then(|| Section::new(section.name, &history))
}

fn in_file(name: &str, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("history/{name}: {error}"))
}

/// Gives `each` every section with its namespace and hour, oldest first. A file that cannot be read
/// goes to `faults`.
pub(crate) fn read(
    folder: &Path,
    faults: &mut Vec<io::Error>,
    mut each: impl FnMut(&str, i64, Section) -> io::Result<()>,
) -> io::Result<()> {
    let all = read_erasures(folder).unwrap_or_else(|error| {
        faults.push(in_file(ERASURES, &error));
        Erasures::default()
    });
    let mut by_namespace: HashMap<&str, Vec<&Erasure>> = HashMap::new();
    for erasure in &all.erasures {
        by_namespace.entry(&erasure.namespace).or_default().push(erasure);
    }
    for hour in numbered(folder)? {
        let batches = read_hour(folder, hour).unwrap_or_else(|error| {
            faults.push(in_file(&format!("{hour}.gz"), &error));
            Vec::new()
        });
        for batch in batches {
            for record in batch.records {
                let mut erasures = by_namespace.get(record.namespace.as_str()).cloned().unwrap_or_default();
                erasures.retain(|erasure| erasure.number > batch.erasures_seen);
                for section in record.sections {
                    if let Some(section) = after_erasing(section, &erasures) {
                        each(&record.namespace, hour, section)?;
                    }
                }
            }
        }
    }
    Ok(())
}
