//! Where a Prometheus is, and what to ask it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tidemark_features::Signal;

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The address up to, and without, `/api/v1`.
    pub url: String,
    /// The file is read again for each request.
    pub bearer_token_file: Option<PathBuf>,
    /// PEM certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// The tenant is sent as `X-Scope-OrgID`.
    pub tenant: Option<String>,
    /// PromQL that gives a series for each `namespace`, in place of or beside the built-in queries.
    /// An empty query turns its signal off.
    pub queries: BTreeMap<Signal, String>,
}
