//! The stored form of another part's state, kept as an [`Attachment`]: a version byte, then postcard.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Attachment, Snapshot};

const VERSION: u8 = 1;

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![VERSION]).unwrap_or_default()
}

/// `None` for another version, or for damage.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes.strip_prefix(&[VERSION])?).ok()
}

impl Attachment {
    pub fn new(namespace: impl Into<Arc<str>>, key: &str, value: &impl Serialize) -> Self {
        Self { namespace: namespace.into(), key: key.to_owned(), bytes: encode(value) }
    }
}

impl Snapshot {
    /// What [`Attachment::new`] stored, or the default.
    pub fn attached<T: DeserializeOwned + Default>(&self, namespace: &str, key: &str) -> T {
        self.attachment(namespace, key).and_then(|bytes| decode(bytes)).unwrap_or_default()
    }

    /// Whether attaching this would change anything.
    pub fn lacks(&self, attachment: &Attachment) -> bool {
        self.attachment(&attachment.namespace, &attachment.key).is_none_or(|held| **held != *attachment.bytes)
    }
}
