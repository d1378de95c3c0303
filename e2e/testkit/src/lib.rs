//! Real programs for tests to run against. Only ever a dev-dependency, so it panics on failure.

mod host;
mod pods;
mod prometheus;
mod victoria;

pub use host::{free_port, free_ports, program, wait_for};
pub use pods::PodSeed;
pub use prometheus::{Prometheus, Seed};
pub use victoria::VictoriaMetrics;
