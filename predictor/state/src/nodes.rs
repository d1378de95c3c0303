//! What is remembered of nodes, beside the past evictions.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidemark_features::PerResource;
use tidemark_policy::node::heat::NodeHeat;
use tidemark_policy::node::inflation::PoolLearner;

/// The leader's view of each node's heat, by the node's name. Every replica steers by it.
pub type NodeHeatTable = BTreeMap<Arc<str>, NodeHeat>;
/// The learners of each NodePolicy's ratios, by the policy's UID.
pub type PoolLearners = BTreeMap<String, PerResource<PoolLearner>>;
