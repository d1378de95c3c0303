//! Every change of a workload's requests in a backtest, as CSV.

use std::io::{self, Write};

use tidemark_history::spreadsheet_text;

use crate::decided::Decided;

/// Keeps its first error until [`Self::finish`], so that the replay need not stop for it.
pub struct RequestWriter<W: Write> {
    csv: csv::Writer<W>,
    failure: csv::Result<()>,
}

impl<W: Write> RequestWriter<W> {
    pub fn new(output: W) -> Self {
        let mut csv = csv::Writer::from_writer(output);
        let failure = csv.write_record(["timestamp", "namespace", "workload", "resource", "request"]);
        Self { csv, failure }
    }

    pub fn write(&mut self, decided: &Decided) {
        if self.failure.is_err() || decided.changed_requests.is_empty() {
            return;
        }
        let timestamp = decided.slot.to_string();
        let namespace = spreadsheet_text(decided.namespace);
        self.failure = decided.changed_requests.iter().try_for_each(|(workload, request)| {
            let workload = spreadsheet_text(workload);
            let resource = decided.resource.name();
            self.csv.write_record([&timestamp, &*namespace, &*workload, resource, &request.to_string()])
        });
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.failure?;
        self.csv.flush()
    }
}
