//! Reads an HTTP body that the other side could make endless.

use bytes::Bytes;
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is too large")]
    TooLarge,
    #[error("the body broke off")]
    Broken(#[source] BoxError),
}

/// The whole body, if it has at most `max_bytes`. No more than that is ever held.
pub async fn read_capped(
    body: impl Body<Error: Into<BoxError>>,
    max_bytes: usize,
) -> Result<Bytes, BodyError> {
    match Limited::new(body, max_bytes).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(BodyError::TooLarge),
        Err(error) => Err(BodyError::Broken(error)),
    }
}

/// Reads up to `max_bytes` more of a body, and keeps none. A client that is still sending would miss an
/// answer that came before that.
pub async fn discard(body: impl Body<Error: Into<BoxError>> + Unpin, max_bytes: usize) {
    let mut limited = Limited::new(body, max_bytes);
    while let Some(Ok(_)) = limited.frame().await {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_body_may_reach_its_cap_and_not_pass_it() {
        assert_eq!(read_capped("four".to_owned(), 4).await.unwrap(), "four");
        assert!(matches!(read_capped("four".to_owned(), 3).await, Err(BodyError::TooLarge)));
    }
}
