//! Everything that Tidemark reads from a cluster: its own resource types, a slim index fed by watches,
//! usage, leadership, and who may do what.

pub mod crd;
pub mod events;
mod guard;
pub mod index;
pub mod lease;
pub mod names;
pub mod oversell;
pub mod review;
pub mod slim;
pub mod usage;
pub mod watch;

/// Unix seconds, the unit of every time in the index.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// An error in one line. The client's own text for a refusal repeats the whole response.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("{} ({})", status.message.trim(), status.code),
        other => {
            let causes = std::iter::successors(Some(other as &dyn std::error::Error), |error| error.source());
            causes.last().map_or_else(String::new, |root| format!("cannot reach the API server: {root}"))
        }
    }
}

/// Whether the API server answered with this HTTP status.
pub fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}
