//! The waits between the attempts at something that keeps failing.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Waits that double from a first one up to a longest one, and never run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    doublings: usize,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, doublings: 0 }
    }

    pub fn next_wait(&mut self) -> Duration {
        let waits = ExponentialBuilder::new().with_min_delay(self.first).with_max_delay(self.longest);
        let wait = waits.without_max_times().build().nth(self.doublings).unwrap_or(self.longest);
        if wait < self.longest {
            self.doublings += 1;
        }
        wait
    }

    /// Starts again from the first wait, as after a success.
    pub fn reset(&mut self) {
        self.doublings = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_longest_and_start_again_after_a_reset() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        let waits: Vec<u64> = (0..1000).map(|_| backoff.next_wait().as_secs()).collect();
        assert_eq!(waits[..4], [1, 2, 4, 5]);
        assert_eq!(waits[999], 5);
        backoff.reset();
        assert_eq!(backoff.next_wait(), Duration::from_secs(1));
    }
}
