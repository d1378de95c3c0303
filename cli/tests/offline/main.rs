//! The commands that need neither a cluster nor a service.

mod backtest;
#[path = "../common/mod.rs"]
mod common;
mod preview;
