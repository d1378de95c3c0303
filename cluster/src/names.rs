//! The names that Tidemark gives to objects, labels and annotations. All are public interfaces.

/// Of the QuotaForecast, ResourceQuota, LimitRange and Lease, and of the field manager.
pub const TIDEMARK: &str = "tidemark";
pub const PREFIX: &str = "tidemark.io/";
/// Label with the value [`TIDEMARK`], on every object that Tidemark made.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// Annotation on an adopted quota: its CPU and memory requests before adoption, as JSON.
pub const ORIGINAL_HARD: &str = "tidemark.io/original-hard";
/// Annotation on a shrunk Pod: the requests that its owner declared.
pub const ORIGINAL_REQUESTS: &str = "tidemark.io/original-requests";
/// Annotation on a workload, changed to make its controller try again at once.
pub const WOKEN_AT: &str = "tidemark.io/woken-at";
/// Annotation on the Lease: where followers reach the leader.
pub const PEER_ADDRESS: &str = "tidemark.io/peer-address";
/// No policy selects these.
pub const SYSTEM_NAMESPACES: [&str; 3] = ["kube-system", "kube-public", "kube-node-lease"];
