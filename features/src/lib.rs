//! From raw samples to what a model reads: filter, convert, aggregate into slots, then windows and
//! features. Values in, values out; a missing sample stays missing at every stage.

mod aggregate;
mod quantity;
mod resource;
mod signal;
mod slot;

pub use aggregate::{Aggregator, MAX_VALUE, Unusable, usable};
pub use quantity::{Quantity, QuantityError};
pub use resource::{GIB, MIB, PerResource, Resource};
pub use signal::{Reading, Signal};
pub use slot::{DAY, HOUR, SLOT_MILLIS, SLOT_SECONDS, Slot, WEEK};
