//! Any file is refused, or gives only values that may be learned from.
#![no_main]

use std::sync::LazyLock;

use tempfile::NamedTempFile;
use tidemark_features::{Signal, usable};
use tidemark_history::{ReadOptions, read_files};

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().expect("a temporary file"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    std::fs::write(FILE.path(), bytes).expect("room for the file");
    for column in [None, Some(Signal::CpuUsage)] {
        if let Ok(history) =
            read_files(&[FILE.path().into()], &ReadOptions { column, ..ReadOptions::default() })
        {
            assert!(history.rows().all(|row| row.reading.iter().all(|(_, value)| usable(value).is_ok())));
            drop(history.notes());
        }
    }
});
