//! The limits on open streams.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tonic::Status;

/// A stream ends once its client has taken nothing for this long.
pub const STALL_LIMIT: Duration = Duration::from_secs(10);
/// Each holds on to a state, which is copied as the service goes on learning.
pub const MAX_BACKUPS: usize = 4;
const MAX_STREAMS: usize = 1024;
const MAX_STREAMS_EACH: usize = 32;

/// The number of open streams of each caller.
#[derive(Clone, Debug, Default)]
pub struct OpenStreams(Arc<Mutex<HashMap<u64, usize>>>);

/// A stream counts as open until this is dropped.
pub struct StreamPermit {
    streams: OpenStreams,
    caller: u64,
}

impl OpenStreams {
    pub fn open(&self, caller: u64) -> Result<StreamPermit, Status> {
        let mut open = self.0.lock();
        if open.get(&caller) >= Some(&MAX_STREAMS_EACH) || open.values().sum::<usize>() >= MAX_STREAMS {
            return Err(Status::resource_exhausted(format!(
                "a caller may watch {MAX_STREAMS_EACH} streams, and all callers {MAX_STREAMS}"
            )));
        }
        *open.entry(caller).or_default() += 1;
        Ok(StreamPermit { streams: self.clone(), caller })
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        let mut open = self.streams.0.lock();
        let left = open.remove(&self.caller).unwrap_or(1) - 1;
        if left > 0 {
            open.insert(self.caller, left);
        }
    }
}
