use tidemark_features::PerResource;

use super::between;

#[derive(clap::Args, Clone, Copy, Debug)]
pub struct PriceArgs {
    /// What a core-hour costs
    #[arg(long, value_name = "PRICE", default_value_t = 0.0, value_parser = between(0.0, 1e9))]
    cpu_price: f64,
    /// What a GiB-hour costs
    #[arg(long, value_name = "PRICE", default_value_t = 0.0, value_parser = between(0.0, 1e9))]
    memory_price: f64,
}

impl PriceArgs {
    pub fn prices(self) -> PerResource<f64> {
        PerResource { cpu: self.cpu_price, memory: self.memory_price }
    }
}
