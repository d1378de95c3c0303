//! Usage history from files and Prometheus, as readings in 5-minute slots.

mod table;

pub use table::{Builder, Dropped, History, NamespaceId, Row};
