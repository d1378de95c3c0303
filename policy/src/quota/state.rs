//! What one decision leaves to the next.

/// The quota as it stood just before a rise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rise {
    /// Unix seconds.
    pub at: i64,
    pub from: f64,
}

/// A run of time in which the quota has been too large.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lull {
    /// Unix seconds.
    pub since: i64,
    pub highest_want: f64,
}

/// The state stays the same while the namespace does, so that a quiet namespace causes no write.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// `None` before the first decision. Set it to adopt an existing quota.
    pub quota: Option<f64>,
    /// The rises of the last five minutes, oldest first.
    pub rises: Vec<Rise>,
    pub lull: Option<Lull>,
}

impl State {
    /// Forgets the recent rises and falls, and goes on from `quota`.
    pub fn restart_at(&mut self, quota: Option<f64>) {
        *self = Self { quota, ..Self::default() };
    }
}
