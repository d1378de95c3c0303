//! Remembers the API server's answers, and stands by a yes for a while when it gives none.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

const MAX_CACHED: usize = 10_000;
const MAX_IN_FLIGHT: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(5);
/// A caller whose last answer was a yes waits only this long for the next. With an API server that hangs, a
/// longer wait would outlast the caller's own timeout.
const SHORT_WAIT: Duration = Duration::from_millis(400);

/// There is no answer, which is neither a yes nor a no.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the access review failed: {0}")]
pub struct Unanswered(String);

/// Callers with the same question share one review.
struct SharedReview<V> {
    began: Instant,
    answer: OnceCell<V>,
}

pub struct ReviewCache<K, V> {
    reviews: Mutex<HashMap<K, Arc<SharedReview<V>>>>,
    /// Each yes that no later answer has taken back, and when it was given.
    granted: Mutex<HashMap<K, (Instant, V)>>,
    lifetime: Duration,
    grace: Duration,
    is_yes: fn(&V) -> bool,
    /// Each cache has its own, so that a flood of unknown tokens holds up no authorisation.
    in_flight: Semaphore,
}

impl<K, V> ReviewCache<K, V>
where
    K: Clone + Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    pub fn new(lifetime: Duration, grace: Duration, is_yes: fn(&V) -> bool) -> Arc<Self> {
        let in_flight = Semaphore::new(MAX_IN_FLIGHT);
        Arc::new(Self {
            reviews: Mutex::default(),
            granted: Mutex::default(),
            lifetime,
            grace,
            is_yes,
            in_flight,
        })
    }

    pub async fn get<F>(self: &Arc<Self>, key: K, ask: impl Fn() -> F) -> Result<V, Unanswered>
    where
        F: Future<Output = kube::Result<V>> + Send + 'static,
    {
        let (review, is_new) = self.current_review(&key);
        if let Some(answer) = review.answer.get() {
            return Ok(answer.clone());
        }
        let Some(last_yes) = self.last_yes(&key) else {
            return self.clone().await_answer(key, review, ask()).await;
        };
        let deadline = review.began + SHORT_WAIT;
        if is_new {
            // The review goes on without its caller, so that a slow no still takes the yes back.
            tokio::spawn(self.clone().await_answer(key.clone(), review.clone(), ask()));
        }
        if Instant::now() < deadline
            && let Ok(Ok(answer)) = timeout_at(deadline, self.clone().await_answer(key, review, ask())).await
        {
            return Ok(answer);
        }
        Ok(last_yes)
    }

    /// The review of this question that has not expired, and whether this call has begun it.
    fn current_review(&self, key: &K) -> (Arc<SharedReview<V>>, bool) {
        let is_current = |review: &SharedReview<V>| review.began.elapsed() < self.lifetime;
        let mut reviews = self.reviews.lock();
        if let Some(review) = reviews.get(key).filter(|review| is_current(review)) {
            return (review.clone(), false);
        }
        if reviews.len() >= MAX_CACHED {
            reviews.retain(|_, review| is_current(review) && review.answer.get().is_some_and(self.is_yes));
            if reviews.len() >= MAX_CACHED / 2 {
                reviews.clear();
            }
        }
        let review = Arc::new(SharedReview { began: Instant::now(), answer: OnceCell::new() });
        reviews.insert(key.clone(), review.clone());
        (review, true)
    }

    async fn await_answer(
        self: Arc<Self>,
        key: K,
        review: Arc<SharedReview<V>>,
        ask: impl Future<Output = kube::Result<V>>,
    ) -> Result<V, Unanswered> {
        let answer = review.answer.get_or_try_init(|| async {
            let _turn = self.in_flight.acquire().await;
            let answer = ask.await.map_err(|error| Unanswered(crate::errors::describe(&error)))?;
            self.remember(key, &answer);
            Ok(answer)
        });
        let late = |_| Unanswered("the API server did not answer in time".into());
        timeout(TIMEOUT, answer).await.map_err(late)?.cloned()
    }

    fn is_in_grace(&self, given: Instant) -> bool {
        !self.grace.is_zero() && given.elapsed() < self.lifetime.saturating_add(self.grace)
    }

    fn last_yes(&self, key: &K) -> Option<V> {
        let granted = self.granted.lock();
        granted.get(key).filter(|(given, _)| self.is_in_grace(*given)).map(|(_, yes)| yes.clone())
    }

    fn remember(&self, key: K, answer: &V) {
        let mut granted = self.granted.lock();
        granted.remove(&key);
        if !(self.is_yes)(answer) {
            return;
        }
        if granted.len() >= MAX_CACHED {
            granted.retain(|_, (given, _)| self.is_in_grace(*given));
        }
        if granted.len() < MAX_CACHED {
            granted.insert(key, (Instant::now(), answer.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const LIFETIME: Duration = Duration::from_secs(10);
    const GRACE: Duration = Duration::from_secs(60);

    fn cache() -> Arc<ReviewCache<usize, bool>> {
        ReviewCache::new(LIFETIME, GRACE, |allowed| *allowed)
    }

    async fn answers_after(seconds: u64, answer: bool) -> kube::Result<bool> {
        sleep(Duration::from_secs(seconds)).await;
        Ok(answer)
    }

    async fn fails() -> kube::Result<bool> {
        Err(kube::Error::LinesCodecMaxLineLengthExceeded)
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_expires_and_a_flood_of_refusals_does_not_push_it_out() {
        let cache = cache();
        assert!(cache.get(0, || async { Ok(true) }).await.unwrap());
        for key in 1..3 * MAX_CACHED {
            assert!(!cache.get(key, || async { Ok(false) }).await.unwrap());
        }
        assert!(cache.reviews.lock().len() <= MAX_CACHED);
        assert!(cache.get(0, || async { Ok(false) }).await.unwrap());
        sleep(LIFETIME).await;
        assert!(!cache.get(0, || async { Ok(false) }).await.unwrap());
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_yes_outlasts_an_outage_and_only_for_the_grace_period() {
        let cache = cache();
        cache.get(0, || async { Ok(true) }).await.unwrap();
        cache.get(1, || async { Ok(false) }).await.unwrap();
        sleep(GRACE).await;
        assert!(cache.get(0, fails).await.unwrap());
        assert!(cache.get(1, fails).await.is_err());
        assert!(cache.get(2, fails).await.is_err());
        sleep(LIFETIME).await;
        assert!(cache.get(0, fails).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_review_holds_up_no_known_caller_and_its_no_takes_the_yes_back() {
        let cache = cache();
        cache.get(0, || async { Ok(true) }).await.unwrap();
        sleep(LIFETIME).await;
        let asked = Instant::now();
        assert!(cache.get(0, || answers_after(3, false)).await.unwrap());
        assert!(cache.get(0, || answers_after(3, false)).await.unwrap());
        assert_eq!(asked.elapsed(), SHORT_WAIT);
        sleep(LIFETIME).await;
        assert!(cache.get(0, fails).await.is_err());
    }
}
