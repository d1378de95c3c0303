//! The service around the engine. One thread learns and publishes immutable snapshots, another
//! writes to disk, and calls read the newest snapshot: no call waits on learning or on the disk.

pub mod access;
mod api;
pub mod attached;
pub mod audit;
mod clock;
mod guard;
mod handle;
mod learn;
pub mod metrics;
pub mod offline;
mod pages;
pub mod replica;
pub mod savings;
mod serve;

pub use crate::api::answer::{Failure, FromSnapshot, Inference, Question};
pub use crate::api::tensor;
pub use crate::clock::Clock;
pub use crate::handle::{Config, DEFAULT_CHECKPOINT_INTERVAL, DEFAULT_RATE_LIMIT, Handle, Role, start};
pub use crate::learn::command::{Attachment, Decided, Identity, Observed, Reason, Sample};
pub use crate::learn::snapshot::{Entry, Snapshot};
pub use crate::serve::{ServeError, Server, Tls, http_error, tls_provider};
