//! A namespace's CPU requests under in-place resize, as if it were one container.

use tidemark_features::{Quantity, Resource, Slot};
use tidemark_policy::node::tide::{TideContainer, request};

/// A NodePolicy's default `tide.fallAfterSeconds`.
const FALL_AFTER_SLOTS: i64 = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tide {
    /// Of the declared requests.
    held: f64,
    changed: Slot,
}

impl Default for Tide {
    fn default() -> Self {
        Self { held: 1.0, changed: Slot(i64::MIN / 2) }
    }
}

impl Tide {
    /// Returns the cores that were reserved during `slot`, and then resizes toward `share` for the next.
    pub fn follow(&mut self, slot: Slot, usage: f64, declared: f64, share: Option<f64>, cap: f64) -> f64 {
        // In shares of one core, so that the steps are the same for a namespace of any size.
        let reserved = self.held * declared;
        let cores = |share: f64| Quantity::covering(Resource::Cpu, share);
        let held = share.filter(|_| declared > 0.0).map_or(1.0, |share| {
            let container = TideContainer {
                declared: cores(1.0),
                present: cores(self.held),
                floor: cores(cap.recip()),
                used: Some((usage / declared).min(1.0)),
            };
            request(&container, share, slot - self.changed >= FALL_AFTER_SLOTS).to_f64()
        });
        if held != self.held {
            *self = Self { held, changed: slot };
        }
        reserved
    }
}
