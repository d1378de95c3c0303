//! The unfinished Pods of each node, so that a webhook need not look through the whole cluster.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use crate::slim::{Name, Phase, Pod, Shape};

#[derive(Clone, Debug)]
pub(super) struct BoundPod {
    /// A hash of the Pod's namespace and name.
    key_hash: u64,
    pub bound_at: i64,
    pub shape: Arc<Shape>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct PodsByNode(HashMap<Name, Arc<Vec<BoundPod>>>);

impl PodsByNode {
    pub fn on(&self, node: &str) -> &[BoundPod] {
        self.0.get(node).map_or(&[], |pods| pods.as_slice())
    }

    /// Takes a Pod off its `old_node`, and puts it on the node that it has now, if it has one.
    pub fn rebind(&mut self, key: (&str, &str), old_node: Option<&Name>, pod: Option<&Pod>) {
        let key_hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
        if let Some(node) = old_node
            && let Some(pods) = self.0.get_mut(node)
        {
            Arc::make_mut(pods).retain(|bound| bound.key_hash != key_hash);
            if pods.is_empty() {
                self.0.remove(node);
            }
        }
        if let Some(pod) = pod.filter(|pod| pod.phase != Phase::Finished)
            && let Some(node) = &pod.node
        {
            let bound = BoundPod { key_hash, bound_at: pod.bound_at, shape: pod.shape.clone() };
            Arc::make_mut(self.0.entry(node.clone()).or_default()).push(bound);
        }
    }
}
