//! The errors that all calls have in common, and the checks that give them.

use std::time::Duration;

use tidemark_proto::v1::Error;
use tonic::Status;

pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 253;
const RETRY_AFTER: &str = "retry-after-ms";

/// `place` names the field, for the message.
pub fn check_name(name: &str, place: impl FnOnce() -> String) -> Result<(), Status> {
    let fault = match name.len() {
        0 => "is empty",
        1..=MAX_NAME_BYTES if !name.contains(char::is_control) => return Ok(()),
        1..=MAX_NAME_BYTES => "holds a control character",
        _ => "is longer than 253 bytes",
    };
    Err(Status::invalid_argument(format!("{} {fault}", place())))
}

pub fn check_count(field: &str, count: usize, limit: usize) -> Result<(), Status> {
    if count > limit {
        return Err(Status::invalid_argument(format!("{field} has {count} entries; the limit is {limit}")));
    }
    Ok(())
}

pub fn rate_limited(wait: Duration) -> Status {
    let millis = wait.as_millis() as u64 + 1;
    let mut status = Status::resource_exhausted(format!("past the rate limit; try again in {millis} ms"));
    status.metadata_mut().insert(RETRY_AFTER, millis.into());
    status
}

pub fn error_message(status: &Status) -> Error {
    let retry_after_ms =
        status.metadata().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Error { code: status.code().into(), message: status.message().to_owned(), retry_after_ms }
}
