//! The leader's view of the nodes' heat, which every replica steers by.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidemark_cluster::index::Index;
use tidemark_cluster::slim::Name;
use tidemark_policy::node::heat::{Gauge, Level, Thresholds};
use tidemark_policy::node::steering;
use tidemark_predictor::{Attachment, Handle, attached};

const KEY: &str = "nodes/board";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Posting {
    pub measured_at: i64,
    pub level: Level,
    pub gauge: Gauge,
    /// With each Pod at its namespace's bound on the next hour.
    pub forecast: Gauge,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Board(pub(super) BTreeMap<Name, Posting>);

/// A node as steering sees it, with the Pods just placed.
#[derive(Clone, Copy, Debug)]
pub struct Steered {
    pub level: Level,
    pub gauge: Gauge,
    pub forecast: Gauge,
    pub limits: Thresholds,
}

impl Board {
    pub(super) fn attachment(&self) -> Attachment {
        Attachment::new("", KEY, self)
    }

    /// `None` unless steering is enforced on the node and its measurement is fresh.
    pub fn steered(&self, index: &Index, name: &str, now: i64) -> Option<Steered> {
        let rules = index.node_policy_for(&index.nodes().get(name)?.labels)?;
        let limits =
            (rules.spec.steering.enabled && index.enforces_on_nodes(rules)).then(|| rules.limits())?;
        let posting = self.0.get(name).filter(|posting| now - posting.measured_at <= limits.stale_after)?;
        let placed = index.just_placed(name, posting.measured_at, &limits);
        Some(Steered {
            level: steering::level(posting.level, &posting.gauge, placed, &limits),
            gauge: posting.gauge.plus(placed),
            forecast: posting.forecast.plus(placed),
            limits,
        })
    }
}

/// Decodes each version of the board once.
pub struct BoardReader {
    predictor: Handle,
    last: Mutex<(Arc<[u8]>, Arc<Board>)>,
}

impl BoardReader {
    pub fn new(predictor: Handle) -> Self {
        Self { predictor, last: Mutex::default() }
    }

    pub fn get(&self) -> Arc<Board> {
        let (snapshot, mut last) = (self.predictor.snapshot(), self.last.lock());
        if let Some(bytes) = snapshot.attachment("", KEY).filter(|bytes| !Arc::ptr_eq(bytes, &last.0)) {
            *last = (bytes.clone(), Arc::new(attached::decode(bytes).unwrap_or_default()));
        }
        last.1.clone()
    }
}
