//! What any program needs, each as one call into a library, so that every crate does it the same way.

pub mod backoff;
pub mod body;
mod injected_fault;
pub mod supervisor;
pub mod text;
pub mod versioned;
