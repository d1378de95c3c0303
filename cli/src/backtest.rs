//! `tidemark backtest`

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::table::printable;
use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use tidemark_backtest::{Backtest, ForecastWriter, Options, RequestWriter, report};
use tidemark_features::{GIB, PerResource, Quantity};
use tidemark_history::History;
use tidemark_history::prometheus::WorkloadHistory;
use tidemark_policy::way::Way;

use crate::args::{FileArgs, ForecastArgs, PrometheusArgs, RangeArgs, WrongCall, between, checked_caps, way};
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
    /// Write every change of a workload's requests to this CSV file
    #[arg(long, value_name = "OUT.csv")]
    requests: Option<PathBuf>,
    /// Write a self-contained HTML report
    #[arg(long, value_name = "OUT.html")]
    report: Option<PathBuf>,
    /// Print JSON in place of the tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    oversell: OversellArgs,
    #[command(flatten)]
    forecast: ForecastArgs,
    #[command(flatten)]
    reading: FileArgs,
    #[command(flatten)]
    prometheus: PrometheusArgs,
    #[command(flatten)]
    range: RangeArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Overselling")]
struct OversellArgs {
    /// namespace gives each namespace one ratio; workload sizes each workload by its own history
    #[arg(long, value_name = "WAY", default_value = "namespace", value_parser = way)]
    oversell_by: Way,
    /// The highest CPU ratio: up to 3 by namespace, and 100 by workload [default: 2, or 10 by workload]
    #[arg(long, value_name = "RATIO")]
    cpu_cap: Option<f64>,
    /// The highest memory ratio: up to 1.3 by namespace, and 4 by workload [default: 1]
    #[arg(long, value_name = "RATIO")]
    memory_cap: Option<f64>,
    /// The cores of the nodes on which overload is scored
    #[arg(long, value_name = "CORES", default_value_t = 32.0, value_parser = between(1.0, 4096.0))]
    node_cpu: f64,
    /// Their memory
    #[arg(long, value_name = "QUANTITY", default_value = "128Gi", value_parser = node_memory)]
    node_memory: f64,
}

fn node_memory(text: &str) -> Result<f64, String> {
    let bytes = text.parse::<Quantity>().ok().map(Quantity::to_f64);
    bytes.filter(|bytes| *bytes >= GIB).ok_or_else(|| "it must be 1Gi or more, such as 64Gi".to_owned())
}

fn options(args: &Args) -> Result<Options, WrongCall> {
    let OversellArgs { oversell_by: way, cpu_cap, memory_cap, node_cpu, node_memory } = args.oversell;
    let given = PerResource { cpu: cpu_cap, memory: memory_cap };
    let caps = PerResource::from_fn(|resource| given[resource].unwrap_or(way.default_caps()[resource]));
    let settings = args.forecast.settings(checked_caps(way, caps)?);
    Ok(Options { settings, way, node_size: PerResource { cpu: node_cpu, memory: node_memory } })
}

/// Refuses an output that would replace an input, or another output.
fn check_outputs(args: &Args) -> Result<(), WrongCall> {
    let resolved = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    let unnamed = |path: &PathBuf| Some(PathBuf::from(path.to_str()?.split_once('=')?.1));
    let inputs = args.files.iter().cloned().chain(args.files.iter().filter_map(unnamed));
    let mut taken: Vec<PathBuf> = inputs.filter_map(|path| resolved(&path)).collect();
    let outputs = [&args.forecasts, &args.requests, &args.report].into_iter().flatten();
    for path in outputs.filter(|path| !path.starts_with("/dev")) {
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
    measured: &WorkloadHistory,
    options: Options,
    forecasts: Option<OutputFile>,
    requests: Option<OutputFile>,
) -> anyhow::Result<Backtest> {
    let (first, last) = history.span().context("the history holds no sample")?;
    let bar = ProgressBar::new((last - first) as u64)
        .with_style(ProgressStyle::with_template("replaying {wide_bar} {percent}% {eta}")?);
    let buffered = |output| BufWriter::with_capacity(1 << 16, OutputFile::file(output));
    let mut forecast_writer = forecasts.as_ref().map(buffered).map(ForecastWriter::new);
    let mut request_writer = requests.as_ref().map(buffered).map(RequestWriter::new);
    let mut shown = first;
    let backtest = tidemark_backtest::run_with_workloads(history, measured, options, |decided| {
        if let Some(writer) = &mut forecast_writer {
            writer.write(decided);
        }
        if let Some(writer) = &mut request_writer {
            writer.write(decided);
        }
        if decided.slot != shown {
            shown = decided.slot;
            bar.set_position((shown - first) as u64);
        }
    });
    bar.finish_and_clear();
    let forecasts_written = forecast_writer.map_or(Ok(()), ForecastWriter::finish);
    let requests_written = request_writer.map_or(Ok(()), RequestWriter::finish);
    for (output, written) in [(forecasts, forecasts_written), (requests, requests_written)] {
        if let Some(output) = output {
            output.finish(written)?;
        }
    }
    backtest.context("the history holds no sample")
}

pub fn write_report(backtest: &Backtest, output: Option<OutputFile>) -> anyhow::Result<()> {
    output
        .map_or(Ok(()), |output| output.write(|mut file| file.write_all(report::render(backtest).as_bytes())))
}

/// The history, and from Prometheus its workloads too.
async fn read(args: &Args, way: Way) -> anyhow::Result<(History, WorkloadHistory)> {
    let Some(client) = args.prometheus.client()? else {
        return Ok((args.reading.read(&args.files)?, WorkloadHistory::default()));
    };
    let (start, end) = args.range.range();
    let history = client.history(start, end).await?;
    let measured = match client.workloads(start, end).await {
        Ok(measured) => measured,
        // The forecasts, quotas and ratios stand without them.
        Err(error) if way == Way::ByNamespace => {
            let note = format!("The workloads' floors and exemptions are left out: {error}");
            WorkloadHistory { notes: [note].into(), ..WorkloadHistory::default() }
        }
        Err(error) => return Err(error.into()),
    };
    Ok((history, measured))
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    check_outputs(&args)?;
    let options = options(&args)?;
    let spinner = ProgressBar::new_spinner().with_message("reading");
    spinner.enable_steady_tick(Duration::from_millis(100));
    let read = read(&args, options.way).await;
    spinner.finish_and_clear();
    let (history, measured) = read?;
    for note in history.notes().iter().chain(&measured.notes) {
        output::tell(&format!("note: {}", printable(note)));
    }

    let create = |path: &Option<PathBuf>| path.as_deref().map(OutputFile::create).transpose();
    let report = create(&args.report)?;
    let backtest = replay(&history, &measured, options, create(&args.forecasts)?, create(&args.requests)?)?;
    write_report(&backtest, report)?;
    if args.json { output::print_json(&backtest) } else { output::print(&backtest_table::render(&backtest)) }
}
