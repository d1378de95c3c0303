//! Whether an OOM kill was the node's doing. Kubernetes reports both kinds as `OOMKilled`.

/// A container that was last seen at this share of its limit is taken to have reached it.
const NEAR_LIMIT: f64 = 0.8;

/// What is known of one container that was killed for lack of memory. Amounts are bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct KillFacts {
    pub limit: Option<f64>,
    /// The most that it was seen to use lately.
    pub used: Option<f64>,
    /// Whether its node has been short of memory lately. `None` if the node is not measured.
    pub node_was_short: Option<bool>,
}

/// A kill at the container's own limit would have come with any request. In doubt, it is the node's.
pub fn is_kill_by_node(facts: &KillFacts) -> bool {
    let Some(limit) = facts.limit else { return true };
    let was_near_limit = facts.used.is_some_and(|used| used >= NEAR_LIMIT * limit);
    !was_near_limit && facts.node_was_short != Some(false)
}
