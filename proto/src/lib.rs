//! The wire contract, generated from the files under `tidemark/`.

pub use pbjson_types::Timestamp;

/// The public API, with proto JSON through serde.
#[allow(clippy::all, reason = "generated")]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/tidemark.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/tidemark.v1.serde.rs"));
}

/// What each node's agent and the operator say to each other.
#[allow(clippy::all, reason = "generated")]
pub mod agent {
    include!(concat!(env!("OUT_DIR"), "/tidemark.agent.v1.rs"));
}

/// What replicas say to each other.
#[allow(clippy::all, reason = "generated")]
pub mod replica {
    include!(concat!(env!("OUT_DIR"), "/tidemark.replica.v1.rs"));
}

/// The key of the metadata in which the answer to `Backup` says, in UTF-8, what the backup lacks.
pub const BACKUP_LACKS: &str = "tidemark-backup-lacks-bin";

/// The public API's descriptors, for server reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

pub fn timestamp(unix_millis: i64) -> Timestamp {
    Timestamp {
        seconds: unix_millis.div_euclid(1000),
        nanos: unix_millis.rem_euclid(1000) as i32 * 1_000_000,
    }
}

pub fn unix_millis(timestamp: &Timestamp) -> i64 {
    timestamp.seconds.saturating_mul(1000).saturating_add(i64::from(timestamp.nanos) / 1_000_000)
}
