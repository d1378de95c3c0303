//! The calls, whichever way they came. Each validates, then checks rights, then meets the rate limit.

mod admin;
pub mod answer;
mod audit;
mod observe;
mod predict;
mod savings;
pub mod tensor;
pub mod watch;

use std::time::Duration;

use tidemark_proto::v1::{DescribeTensorRequest, DescribeTensorResponse, Error};
use tonic::Status;

use crate::Handle;
use crate::access::{Sender, Session};

pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 253;
const RETRY_AFTER: &str = "retry-after-ms";

/// `place` names the field, for the message.
fn check_name(name: &str, place: impl FnOnce() -> String) -> Result<(), Status> {
    let fault = match name.len() {
        0 => "is empty",
        1..=MAX_NAME_BYTES if !name.contains(char::is_control) => return Ok(()),
        1..=MAX_NAME_BYTES => "holds a control character",
        _ => "is longer than 253 bytes",
    };
    Err(Status::invalid_argument(format!("{} {fault}", place())))
}

fn check_count(field: &str, count: usize, limit: usize) -> Result<(), Status> {
    if count > limit {
        return Err(Status::invalid_argument(format!("{field} has {count} entries; the limit is {limit}")));
    }
    Ok(())
}

fn exhausted(wait: Duration) -> Status {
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

impl Handle {
    /// Counts a call against the caller's share of the rate limit.
    pub fn limit(&self, session: &Session) -> Result<(), Status> {
        self.take_turn(session).map_err(exhausted)
    }

    pub(crate) async fn describe_tensor(
        &self,
        sender: Sender,
        _: DescribeTensorRequest,
    ) -> Result<DescribeTensorResponse, Status> {
        self.limit(&self.authenticate(&sender).await?).map(|()| tensor::describe())
    }

    fn take_turn(&self, session: &Session) -> Result<(), Duration> {
        self.limiter.take(session.key).inspect_err(|_| {
            self.metrics.rate_limited.inc();
        })
    }
}
