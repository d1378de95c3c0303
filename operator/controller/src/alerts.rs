//! Alerts. What fires follows from the QuotaForecasts alone, so it is the same whichever replica judged
//! an edit, and nothing here is on the path of an admission.

mod config;
pub(crate) mod dispatch;
mod outbox;
mod rules;
mod wire;

pub use config::{AlertsConfig, Receiver};
pub use outbox::Outbox;
pub use rules::firing;
pub use wire::{AlertSender, Deliveries};
