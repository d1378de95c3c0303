use tidemark_engine::Settings;
use tidemark_features::PerResource;
use tidemark_model::DEFAULT_QUANTILE;
use tidemark_policy::ratio::{DEFAULT_CAPS, DEFAULT_SQUEEZE_RATE, HIGHEST_CAPS};

use super::values::between;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Forecast")]
pub struct SettingsArgs {
    /// The share of slots in which a bound should hold. A stored model keeps its own
    #[arg(long, value_name = "SHARE", default_value_t = DEFAULT_QUANTILE, value_parser = between(0.5, 0.9999))]
    quantile: f64,
    /// The highest CPU ratio where no policy sets one, 1 to 3
    #[arg(long, value_name = "RATIO", default_value_t = DEFAULT_CAPS.cpu, value_parser = between(1.0, HIGHEST_CAPS.cpu))]
    cpu_cap: f64,
    /// The highest memory ratio where no policy sets one, 1 to 1.3
    #[arg(long, value_name = "RATIO", default_value_t = DEFAULT_CAPS.memory, value_parser = between(1.0, HIGHEST_CAPS.memory))]
    memory_cap: f64,
    /// The share of slots in which usage may pass the shrunk requests
    #[arg(long, value_name = "SHARE", default_value_t = DEFAULT_SQUEEZE_RATE, value_parser = between(0.0, 0.1))]
    squeeze_rate: f64,
}

impl SettingsArgs {
    pub fn settings(&self) -> Settings {
        let caps = PerResource { cpu: self.cpu_cap, memory: self.memory_cap };
        Settings { quantile: self.quantile, caps, squeeze_rate: self.squeeze_rate, ..Settings::default() }
    }
}
