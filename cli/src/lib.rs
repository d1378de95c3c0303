//! Arguments and wiring. Each command is a module with its `Args` and a `run`.

mod args;
mod backtest;
mod demo;
mod model;
mod output;
mod predict;
mod process;
mod serve;
mod store;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

#[derive(Parser)]
#[command(
    name = "tidemark",
    version,
    about,
    after_help = "Start with `tidemark demo`, then `tidemark backtest` on your own history."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How to write the log. RUST_LOG sets its level
    #[arg(long, global = true, value_enum, default_value_t, value_name = "FORMAT", help_heading = "Logging")]
    log_format: process::LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Learn simulated tenants, print their quotas and ratios, and serve them
    Demo(demo::Args),
    /// Show what Tidemark would have done with a history
    Backtest(backtest::Args),
    /// Serve forecasts without a cluster
    Serve(serve::Args),
    /// Ask a running service for a namespace's forecast
    Predict(predict::Args),
    /// Compare, add, promote and roll back a running service's models
    Model(model::Args),
    /// Back up, restore and export a data directory
    Store(store::Args),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo(args) => demo::run(args).await,
        Command::Backtest(args) => backtest::run(args).await,
        Command::Serve(args) => serve::run(args).await,
        Command::Predict(args) => predict::run(args).await,
        Command::Model(args) => model::run(args).await,
        Command::Store(args) => store::run(args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tidemark", &mut script);
            output::print(&String::from_utf8_lossy(&script))
        }
    }
}

/// Exits with 0 when done, 1 on a failure and 2 on a wrong call.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    process::start_logging(cli.log_format);
    let ran = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let ran = runtime.block_on(run(cli.command));
        runtime.shutdown_background();
        ran
    });
    match ran {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::ReaderGone>() => ExitCode::SUCCESS,
        Err(error) => {
            output::tell(&format!("error: {error:#}"));
            ExitCode::from(if error.is::<args::WrongCall>() { 2 } else { 1 })
        }
    }
}
