//! Work on a data directory that no service has open.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tidemark_history::{Builder, History};
use tidemark_storage::{BackupWriter, Error, Opened, Reader, Store};

use crate::audit::Record;
use crate::learn::journal::read_rows;
use crate::learn::state::{Changes, State, unreadable};
use crate::{Clock, Snapshot};

pub(crate) fn write_backup(
    output: impl Write,
    state: &State,
    store: Option<&Reader>,
    records: &[Arc<Record>],
) -> io::Result<()> {
    let mut backup = BackupWriter::new(output, |output| state.encode(output))?;
    store.map(|reader| backup.add_logs(reader)).transpose()?;
    for record in records {
        backup.add_audit(&record.id().to_be_bytes(), &postcard::to_stdvec(record).map_err(unreadable)?)?;
    }
    backup.finish()?.flush()
}

/// A store with at least one checkpoint.
pub struct Stored {
    reader: Reader,
    state: State,
    _store: Store,
}

impl Stored {
    pub fn open(data: &Path) -> Result<Self, Error> {
        let Opened { mut store, checkpoint, damage } = Store::open_existing(data, State::decode)?;
        if let Some(damage) = damage {
            tracing::error!(
                "the store is damaged ({}); it is kept in {}",
                damage.cause,
                damage.set_aside.display()
            );
        }
        let state = checkpoint.ok_or_else(|| Error::NoStore(data.into()))?;
        Ok(Self { reader: store.reader()?, state, _store: store })
    }

    pub fn back_up(&self, output: impl Write) -> io::Result<()> {
        write_backup(output, &self.state, Some(&self.reader), &[])
    }

    pub fn history(&self) -> io::Result<History> {
        let mut builder = Builder::default();
        self.reader.history(|name, rows| {
            let namespace = builder.namespace(name);
            read_rows(rows, |slot, reading| {
                reading
                    .iter()
                    .for_each(|(signal, value)| builder.add(slot.unix_millis(), namespace, signal, value))
            })
        })?;
        Ok(builder.finish())
    }
}

/// Makes a backup the store of `data`. Returns its number of namespaces, and where the store that
/// was there has gone.
pub fn restore(file: &Path, data: &Path) -> Result<(usize, Option<PathBuf>), Error> {
    tidemark_storage::restore(file, data, State::decode)
        .map(|(state, replaced)| (state.engine.tenants().len(), replaced))
}

/// What a service would answer from after loading a checkpoint.
pub fn forecasts(checkpoint: &[u8]) -> io::Result<Snapshot> {
    let mut changes = Changes { everything: true, ..Changes::default() };
    Ok(Snapshot::default().next(&State::decode(checkpoint)?, &mut changes, &Clock::manual()))
}
