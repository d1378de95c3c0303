//! A backtest against unpacking the same file.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tidemark_e2e::Scratch;
use tidemark_features::DAY;
use tidemark_history::History;

use crate::common::{stdout, tidemark};
use crate::{quantile, timed};

/// The file's, or one of the same size from simulated tenants.
pub fn history(file: Option<&Path>) -> History {
    match file {
        Some(file) => tidemark_history::read_files(&[file.into()], &Default::default()).unwrap(),
        None => tidemark_backtest::tenants::history(1, 40, 30 * DAY),
    }
}

pub fn run(file: Option<PathBuf>) {
    let (scratch, mut text) = (Scratch::default(), Vec::new());
    tidemark_history::write_csv(&history(file.as_deref()), &mut text).unwrap();
    let text = String::from_utf8(text).unwrap();
    let packed = |copies: usize| {
        let (header, rows) = text.split_once('\n').unwrap();
        let copied = rows
            .lines()
            .flat_map(|row| (0..copies).map(move |copy| row.replacen(',', &format!(",c{copy}-"), 1) + "\n"));
        let plain =
            scratch.write(&format!("{copies}.csv"), format!("{header}\n{}", copied.collect::<String>()));
        stdout(Command::new("gzip").arg(&plain));
        plain.with_extension("csv.gz")
    };
    let (file, tenfold) = (file.unwrap_or_else(|| packed(1)), packed(10));
    let time = |command: &mut Command| {
        timed(|| assert!(command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success()))
    };
    let (mut gzip, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..11 {
        gzip.push(time(Command::new("gzip").arg("-dc").arg(&file)));
        ours.push(time(tidemark(["backtest"]).arg(&file)));
    }
    let mut large = [(); 3].map(|()| time(tidemark(["backtest"]).arg(&tenfold)));
    let [gzip, ours, large] = [&mut gzip[..], &mut ours, &mut large].map(|times| quantile(times, 0.5));
    println!("{} rows in {} bytes; medians", text.lines().count() - 1, fs::metadata(file).unwrap().len());
    println!("gzip -dc {gzip:.3} s, backtest {ours:.3} s: {:.1} times", ours / gzip);
    println!("ten times the rows {large:.2} s: {:.1} times as long", large / ours);
}
