//! Writes a history in our own CSV format.

use std::borrow::Cow;
use std::io::{self, Write};

use tidemark_features::Signal;

use crate::table::History;

/// Text that a spreadsheet will not run as a formula. No Kubernetes name needs the apostrophe.
pub fn spreadsheet_text(text: &str) -> Cow<'_, str> {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}").into() } else { text.into() }
}

/// One row for each slot and namespace: usage, requests, and any other signal that has a value.
pub fn write_csv(history: &History, output: impl Write) -> io::Result<()> {
    let mut used = [false; Signal::COUNT];
    for row in history.rows() {
        for (signal, _) in row.reading.iter() {
            used[signal as usize] = true;
        }
    }
    let signals: Vec<Signal> =
        Signal::ALL.into_iter().filter(|s| *s <= Signal::MemoryRequests || used[*s as usize]).collect();
    let mut csv = ::csv::Writer::from_writer(output);
    csv.write_record(
        ["timestamp", "namespace"].into_iter().chain(signals.iter().map(|signal| signal.name())),
    )?;
    for row in history.rows() {
        let values = signals
            .iter()
            .map(|signal| row.reading.get(*signal).map_or(String::new(), |value| value.to_string()));
        let name = spreadsheet_text(&history.namespaces()[row.namespace]).into_owned();
        csv.write_record([row.slot.to_string(), name].into_iter().chain(values))?;
    }
    csv.flush()
}
