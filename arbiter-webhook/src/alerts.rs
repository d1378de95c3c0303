//! Alerts. What fires follows from the QuotaForecasts alone, so it is the same whichever replica judged
//! an edit, and nothing here is on the path of an admission.

mod config;
mod dispatch;
mod outbox;
mod rules;
mod wire;

pub use config::{Config, Receiver};
pub use dispatch::dispatch;
pub use outbox::Outbox;
pub use rules::firing;
use serde::{Deserialize, Serialize};
pub use wire::Sender;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    #[default]
    Warning,
    /// A page.
    Critical,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// With the namespace, what makes two alerts the same one.
    pub name: String,
    pub namespace: String,
    pub severity: Severity,
    /// The namespace's label `tidemark.io/contact`.
    pub contact: Option<String>,
    pub summary: String,
}
