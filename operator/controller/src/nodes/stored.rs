//! The node state that is stored with the model, so that every replica has it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tidemark_cluster::slim::Name;
use tidemark_policy::node::heat::NodeHeat;
use tidemark_predictor::{Handle, attached};

pub const EVICTIONS: &str = "nodes/evictions";
pub const LEARNERS: &str = "nodes/ratios";
pub const HEATS: &str = "nodes/board";

type Heats = Arc<BTreeMap<Name, NodeHeat>>;

/// Decodes each version of the nodes' heats once.
pub struct BoardReader {
    predictor: Handle,
    last: Mutex<(Arc<[u8]>, Heats)>,
}

impl BoardReader {
    pub fn new(predictor: Handle) -> Self {
        Self { predictor, last: Mutex::default() }
    }

    pub fn get(&self) -> Heats {
        let snapshot = self.predictor.snapshot();
        let mut last = self.last.lock();
        if let Some(bytes) = snapshot.attachment("", HEATS).filter(|bytes| !Arc::ptr_eq(bytes, &last.0)) {
            *last = (bytes.clone(), Arc::new(attached::decode(bytes).unwrap_or_default()));
        }
        last.1.clone()
    }
}
