//! The state that is learned, the thread that changes it, and the one that saves it.

pub mod command;
pub mod disk;
pub mod journal;
pub mod learner;
pub mod snapshot;
pub mod state;
pub mod trail;
