//! What replicas say to each other, in each version of the protocol.
//!
//! A leader speaks only the present version. A follower speaks every released one, so that in an upgrade
//! a new replica can follow an old leader until it takes over.

pub mod message;
pub mod v1;
pub mod v2;
