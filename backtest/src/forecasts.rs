//! Every decision of a backtest, as CSV.

use std::fmt::Write as _;
use std::io::{self, Write};

use tidemark_features::Slot;
use tidemark_history::spreadsheet_text;

use crate::decided::Decided;

/// Keeps its first error until [`Self::finish`], so that the replay need not stop for it.
pub struct ForecastWriter<W: Write> {
    csv: csv::Writer<W>,
    failure: csv::Result<()>,
    timestamp: (Option<Slot>, String),
    numbers: [String; 3],
}

impl<W: Write> ForecastWriter<W> {
    pub fn new(output: W) -> Self {
        let mut csv = csv::Writer::from_writer(output);
        let failure = csv.write_record(["timestamp", "namespace", "resource", "bound", "quota", "ratio"]);
        Self { csv, failure, timestamp: (None, String::new()), numbers: Default::default() }
    }

    pub fn write(&mut self, decided: &Decided) {
        if self.failure.is_err() {
            return;
        }
        if self.timestamp.0 != Some(decided.slot) {
            self.timestamp = (Some(decided.slot), decided.slot.to_string());
        }
        for (text, number) in
            self.numbers.iter_mut().zip([decided.bound, Some(decided.quota), Some(decided.ratio)])
        {
            text.clear();
            // Every digit is kept, so that a scorer outside sees the same misses as ours.
            let _ = number.map(|number| write!(text, "{number}"));
        }
        let [bound, quota, ratio] = &self.numbers;
        let namespace = spreadsheet_text(decided.namespace);
        self.failure = self.csv.write_record([
            &self.timestamp.1,
            &*namespace,
            decided.resource.name(),
            bound,
            quota,
            ratio,
        ]);
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.failure?;
        self.csv.flush()
    }
}
