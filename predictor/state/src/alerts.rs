//! The alerts that a receiver has been told of, or is still owed. They are kept so that a new leader
//! repeats nothing, and resolves what is open.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The names are those of the alerts file, and of what receivers are sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    #[default]
    Warning,
    /// Somebody should be paged.
    Critical,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Alert {
    pub name: String,
    pub namespace: String,
    pub severity: Severity,
    /// The namespace's label `tidemark.io/contact`.
    pub contact: Option<String>,
    pub summary: String,
}

impl Alert {
    /// Two alerts with the same key are the same alert.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

/// Times are Unix seconds.
#[derive(Clone, Debug, PartialEq)]
pub struct OpenAlert {
    pub alert: Alert,
    pub started: i64,
    pub ended: Option<i64>,
    /// Whether the receiver has been told that it fires.
    pub delivered: bool,
}

/// One receiver's alerts, by [`Alert::key`].
pub type OpenAlerts = BTreeMap<String, OpenAlert>;
