//! Checks that a cluster is fit for Tidemark, and says how to fix what is not.

mod finding;
mod install;
mod quotas;
mod rights;
mod safety;

use kube::Client;
use tidemark_history::prometheus;

pub use self::finding::{Finding, Grade};
pub use self::install::bundle_expiry;
use crate::read;

/// Runs every check, and returns each one's name and finding. A check that cannot run is a warning.
/// `namespace` is Tidemark's own.
pub async fn examine(
    client: &Client,
    namespace: &str,
    prometheus: Option<prometheus::Client>,
) -> anyhow::Result<Vec<(&'static str, Finding)>> {
    let mut index = read::index(client, namespace).await?;
    // If the operator's Pods cannot be read, the check of its rights says so.
    index.set_read_only(rights::is_read_only(client, namespace).await.unwrap_or(false));
    let checks = [
        ("version", install::version(client).await),
        ("crds", Ok(install::crds(client).await)),
        ("operator", install::operator(client, &index, namespace).await),
        ("rights", rights::check(client, &index, namespace).await),
        ("usage", install::usage(client, &index, prometheus).await),
        ("webhook", install::webhook(client, &index).await),
        ("certificates", install::certificates(client).await),
        ("raising", quotas::raising(client, &index).await),
        ("counts", Ok(quotas::counts(&index))),
        ("eviction", safety::eviction_thresholds(client, &index).await),
        ("gitops", safety::gitops(client, &index).await),
        ("shortfall", Ok(safety::shortfall(&index))),
    ];
    let not_checked = |error| finding::warn(format!("not checked: {error:#}"), "run this as a cluster admin");
    Ok(checks.into_iter().map(|(name, result)| (name, result.unwrap_or_else(not_checked))).collect())
}
