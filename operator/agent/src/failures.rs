//! How failures are worded and logged.

/// Logs a failure when it begins, changes and ends, rather than each time.
#[derive(Default)]
pub struct FailureLog(Option<String>);

impl FailureLog {
    pub fn about(&mut self, what: &str, error: Option<&String>) {
        match error {
            _ if error == self.0.as_ref() => return,
            Some(error) => tracing::warn!("{what}: {error}"),
            None => tracing::info!("{what} works again"),
        }
        self.0 = error.cloned();
    }
}

/// The last of an error's causes, which is the one that says what happened.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
