//! Where a Prometheus is, and what to ask it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tidemark_features::Signal;

use super::selector::Selector;

/// A file is read again for each request.
#[derive(Clone, Debug)]
pub enum Credentials {
    Token { file: PathBuf },
    Basic { user: String, password_file: PathBuf },
}

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The address up to, and without, `/api/v1`.
    pub url: String,
    pub credentials: Option<Credentials>,
    /// PEM certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// The tenant is sent as `X-Scope-OrgID`.
    pub tenant: Option<String>,
    /// It narrows the built-in queries, and not those in `queries`.
    pub selector: Selector,
    /// PromQL that gives a series for each `namespace`, in place of or beside the built-in queries.
    /// An empty query turns its signal off.
    pub queries: BTreeMap<Signal, String>,
}
