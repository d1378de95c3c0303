//! What any server needs, in one place, so that every crate does it the same way.

pub mod backoff;
pub mod body;
pub mod connections;
mod injected_fault;
pub mod supervisor;
pub mod text;
pub mod versioned;
