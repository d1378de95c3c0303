//! `tidemark simulate`

use std::path::PathBuf;

use indicatif::{ProgressBar, ProgressStyle};
use tidemark_backtest::simulate::{Scenario, World, compare};
use tidemark_backtest::table::printable;
use tidemark_backtest::tenants;
use tidemark_features::{DAY, PerResource};
use tidemark_policy::ratio::{DEFAULT_CAPS, HIGHEST_CAPS};

use crate::args::{FileArgs, between};
use crate::output;

const TENANTS: usize = 15;
const DAYS: i64 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// History to drive the tenants, as for `backtest` [default: 15 simulated tenants for 10 days]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// steady, burst, node-failure, jitter or runaway. Repeatable [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    scenario: Vec<Scenario>,
    /// How many seeds to run, up to 20
    #[arg(long, value_name = "COUNT", default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..=20))]
    seeds: u64,
    /// How many nodes to share the capacity among, up to 200
    #[arg(long, value_name = "COUNT", default_value_t = 12, value_parser = clap::value_parser!(u8).range(2..=200))]
    nodes: u8,
    /// The mean declared requests as a multiple of the capacity. Over 1, more work is queued than fits
    #[arg(long, value_name = "MULTIPLE", default_value_t = 1.5, value_parser = between(0.1, 5.0))]
    load: f64,
    /// The highest CPU ratio, 1 to 3
    #[arg(long, value_name = "RATIO", default_value_t = DEFAULT_CAPS.cpu, value_parser = between(1.0, HIGHEST_CAPS.cpu))]
    cpu_cap: f64,
    /// The highest memory ratio, 1 to 1.3
    #[arg(long, value_name = "RATIO", default_value_t = HIGHEST_CAPS.memory, value_parser = between(1.0, HIGHEST_CAPS.memory))]
    memory_cap: f64,
    /// Print JSON in place of the tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: FileArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let history = if args.files.is_empty() {
        tenants::history(1, TENANTS, DAYS * DAY)
    } else {
        args.reading.read(&args.files)?
    };
    history.notes().iter().for_each(|note| output::tell(&format!("note: {}", printable(note))));
    let world = World::new(&history, args.nodes.into(), args.load).map_err(anyhow::Error::msg)?;
    let chosen = |scenario: &Scenario| args.scenario.is_empty() || args.scenario.contains(scenario);
    let scenarios: Vec<_> = Scenario::ALL.into_iter().filter(chosen).collect();

    let bar = ProgressBar::new(scenarios.len() as u64)
        .with_style(ProgressStyle::with_template("simulating {wide_bar} {pos}/{len}")?);
    bar.tick();
    let caps = PerResource { cpu: args.cpu_cap, memory: args.memory_cap };
    let comparison = compare(&world, &scenarios, args.seeds, caps, || bar.inc(1));
    bar.finish_and_clear();
    if args.json { output::print_json(&comparison) } else { output::print(&comparison.to_string()) }
}
