//! Flags that several commands share.

mod client;
mod cluster;
mod history;
mod prices;
mod service;
mod settings;
mod values;

pub use self::client::{ClientArgs, refusal};
pub use self::cluster::ClusterArgs;
pub use self::history::{FileArgs, PrometheusArgs, RangeArgs};
pub use self::prices::PriceArgs;
pub use self::service::ServiceArgs;
pub use self::settings::{ForecastArgs, checked_caps, way};
pub use self::values::{WrongCall, between, duration};
