//! Notices a quota whose `status.used` disagrees with the Pods.

use tidemark_cluster::slim::Quota;
use tidemark_features::{Quantity, Resource};

use crate::totals::Totals;

/// While Pods come and go the two differ for a moment. The same difference for this long is a fault.
const LASTING_SECONDS: i64 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Miscount {
    pub resource: Resource,
    /// What the quota's status says.
    pub used: Quantity,
    /// What the Pods request.
    pub admitted: Quantity,
}

/// The present difference, and since when it has been the same.
#[derive(Debug, Default)]
pub struct MiscountWatch(Option<(Miscount, i64)>);

impl MiscountWatch {
    /// Returns the difference, once it has lasted.
    pub fn observe(&mut self, quota: Option<&Quota>, admitted: Totals, now: i64) -> Option<Miscount> {
        let difference = Resource::ALL.into_iter().find_map(|resource| {
            let used = quota?.used.requests()[resource]?;
            let admitted = Quantity::covering(resource, admitted[resource]);
            (used != admitted).then_some(Miscount { resource, used, admitted })
        });
        if difference != self.0.map(|(miscount, _)| miscount) {
            self.0 = difference.map(|miscount| (miscount, now));
        }
        self.0.filter(|(_, since)| now - since >= LASTING_SECONDS).map(|(miscount, _)| miscount)
    }
}
