//! What stands between callers and a model when there are too many calls, or the model fails.

pub mod breaker;
pub mod cache;
pub mod limiter;
pub mod streams;
