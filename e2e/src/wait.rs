//! Waiting for conditions.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Long enough for a loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(100);

/// Looks until what it sees is `done`, and returns that. A failure shows the last thing seen.
#[track_caller]
pub fn within<T: Debug>(
    limit: Duration,
    what: &str,
    mut look: impl FnMut() -> T,
    done: impl Fn(&T) -> bool,
) -> T {
    let deadline = Instant::now() + limit;
    loop {
        let late = Instant::now() > deadline;
        let seen = look();
        if done(&seen) {
            return seen;
        }
        assert!(!late, "waited {limit:?} for {what}; last saw {seen:#?}");
        sleep(POLL);
    }
}

#[track_caller]
pub fn until<T: Debug>(what: &str, look: impl FnMut() -> T, done: impl Fn(&T) -> bool) -> T {
    within(PATIENCE, what, look, done)
}

#[track_caller]
pub fn succeeds<T: Debug, E: Debug>(what: &str, attempt: impl FnMut() -> Result<T, E>) -> T {
    until(what, attempt, Result::is_ok).expect(what)
}

/// Fails as soon as it sees anything but `expected`.
#[track_caller]
pub fn stays<T: Debug + PartialEq>(span: Duration, what: &str, mut look: impl FnMut() -> T, expected: T) {
    let end = Instant::now() + span;
    while Instant::now() < end {
        sleep(3 * POLL);
        assert_eq!(look(), expected, "{what}");
    }
}
