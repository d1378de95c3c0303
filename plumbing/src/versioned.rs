//! Reads JSON that Tidemark stored in an object or a file, by its version.

use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    /// A later release wrote the value. It must be kept as it is, since that release may come back.
    #[error("it has format version {0}, which a newer Tidemark wrote")]
    Newer(u32),
    /// No Tidemark wrote the value, so it may be replaced.
    #[error("it is damaged")]
    Damaged,
}

/// Reads the version first, since a newer value may have any other fields.
pub fn decode<T: DeserializeOwned>(json: &str, known_version: u32) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version } = serde_json::from_str(json).map_err(|_| Unreadable::Damaged)?;
    if version > known_version {
        return Err(Unreadable::Newer(version));
    }
    if version < known_version {
        return Err(Unreadable::Damaged);
    }
    serde_json::from_str(json).map_err(|_| Unreadable::Damaged)
}
