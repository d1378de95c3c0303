//! `tidemark backtest`

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::table::printable;
use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use tidemark_backtest::{Backtest, ForecastWriter, report};
use tidemark_engine::Settings;
use tidemark_history::History;

use crate::args::{FileArgs, PrometheusArgs, RangeArgs, SettingsArgs, WrongCall};
use crate::backtest_table;
use crate::output::{self, OutputFile};

#[derive(clap::Args)]
pub struct Args {
    /// History as CSV or Prometheus JSON, plain or gzipped; - is standard input
    #[arg(value_name = "FILE", required_unless_present = "prometheus", conflicts_with = "prometheus")]
    files: Vec<PathBuf>,
    /// Write every slot's bound, quota and ratio to this CSV file
    #[arg(long, value_name = "OUT.csv")]
    forecasts: Option<PathBuf>,
    /// Write a self-contained HTML report
    #[arg(long, value_name = "OUT.html")]
    report: Option<PathBuf>,
    /// Print JSON in place of the tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    reading: FileArgs,
    #[command(flatten)]
    prometheus: PrometheusArgs,
    #[command(flatten)]
    range: RangeArgs,
}

/// Refuses an output that would replace an input, or the other output.
fn check_outputs(args: &Args) -> Result<(), WrongCall> {
    let resolved = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    let unnamed = |path: &PathBuf| Some(PathBuf::from(path.to_str()?.split_once('=')?.1));
    let inputs = args.files.iter().cloned().chain(args.files.iter().filter_map(unnamed));
    let mut taken: Vec<PathBuf> = inputs.filter_map(|path| resolved(&path)).collect();
    for path in args.forecasts.iter().chain(&args.report).filter(|path| !path.starts_with("/dev")) {
        if resolved(path).is_some_and(|path| taken.contains(&path)) {
            return Err(WrongCall(format!(
                "{} is named twice, and writing it would destroy it; choose another name",
                path.display()
            )));
        }
        taken.extend(resolved(path));
    }
    Ok(())
}

/// Replays a history under a progress bar, which shows only on a terminal.
pub fn replay(
    history: &History,
    settings: Settings,
    forecasts: Option<OutputFile>,
) -> anyhow::Result<Backtest> {
    let (first, last) = history.span().context("the history holds no sample")?;
    let bar = ProgressBar::new((last - first) as u64)
        .with_style(ProgressStyle::with_template("replaying {wide_bar} {percent}% {eta}")?);
    let mut writer = forecasts
        .as_ref()
        .map(|output| ForecastWriter::new(BufWriter::with_capacity(1 << 16, output.file())));
    let mut shown = first;
    let backtest = tidemark_backtest::run(history, settings, |decided| {
        if let Some(writer) = &mut writer {
            writer.write(decided);
        }
        if decided.slot != shown {
            shown = decided.slot;
            bar.set_position((shown - first) as u64);
        }
    });
    bar.finish_and_clear();
    let written = writer.map_or(Ok(()), ForecastWriter::finish);
    if let Some(output) = forecasts {
        output.finish(written)?;
    }
    backtest.context("the history holds no sample")
}

pub fn write_report(backtest: &Backtest, output: Option<OutputFile>) -> anyhow::Result<()> {
    output
        .map_or(Ok(()), |output| output.write(|mut file| file.write_all(report::render(backtest).as_bytes())))
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    check_outputs(&args)?;
    let spinner = ProgressBar::new_spinner().with_message("reading");
    spinner.enable_steady_tick(Duration::from_millis(100));
    let history = match args.prometheus.client()? {
        Some(client) => args.range.read(&client).await,
        None => args.reading.read(&args.files),
    };
    spinner.finish_and_clear();
    let history = history?;
    for note in history.notes() {
        output::tell(&format!("note: {}", printable(&note)));
    }

    let [forecasts, report] =
        [&args.forecasts, &args.report].map(|path| path.as_deref().map(OutputFile::create).transpose());
    let forecasts = forecasts?;
    let report = report?;
    let backtest = replay(&history, args.settings.settings(), forecasts)?;
    write_report(&backtest, report)?;
    if args.json { output::print_json(&backtest) } else { output::print(&backtest_table::render(&backtest)) }
}
