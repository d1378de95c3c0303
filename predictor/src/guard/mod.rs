//! What stands between callers and a model.

pub mod breaker;
pub mod cache;
pub mod limiter;
