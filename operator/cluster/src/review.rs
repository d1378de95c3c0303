//! Asks the API server who a token belongs to, and what a user may do.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};

pub const MAX_TOKEN_BYTES: usize = 16 * 1024;
const MAX_CACHED: usize = 10_000;
const MAX_IN_FLIGHT: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct User {
    pub name: String,
    pub uid: Option<String>,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

impl From<UserInfo> for User {
    fn from(info: UserInfo) -> Self {
        Self {
            name: info.username.unwrap_or_default(),
            uid: info.uid,
            groups: info.groups.unwrap_or_default(),
            extra: info.extra.unwrap_or_default(),
        }
    }
}

/// What RBAC calls a rule, for one object. No namespace means all of them, and no name likewise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Action {
    pub verb: &'static str,
    pub group: &'static str,
    pub resource: &'static str,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

/// There is no answer, which is neither a yes nor a no.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the access review failed: {0}")]
pub struct Unanswered(String);

type Answer<V> = Arc<OnceCell<V>>;

/// Remembers answers for a while. Callers with the same question share one request.
struct Cache<K, V> {
    answers: Mutex<HashMap<K, (Instant, Answer<V>)>>,
    lifetime: Duration,
    /// Each cache has its own, so that a flood of unknown tokens holds up no authorisation.
    in_flight: Semaphore,
}

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    fn new(lifetime: Duration) -> Self {
        Self { answers: Mutex::default(), lifetime, in_flight: Semaphore::new(MAX_IN_FLIGHT) }
    }

    fn slot(&self, key: K, now: Instant, worth_keeping: impl Fn(&V) -> bool) -> Answer<V> {
        let mut answers = self.answers.lock();
        if let Some((_, answer)) = answers.get(&key).filter(|(expires, _)| now < *expires) {
            return answer.clone();
        }
        if answers.len() >= MAX_CACHED {
            answers.retain(|_, (expires, answer)| now < *expires && answer.get().is_some_and(&worth_keeping));
            if answers.len() >= MAX_CACHED / 2 {
                answers.clear();
            }
        }
        let answer = Answer::default();
        answers.insert(key, (now + self.lifetime, answer.clone()));
        answer
    }

    async fn get(
        &self,
        key: K,
        worth_keeping: impl Fn(&V) -> bool,
        ask: impl Future<Output = kube::Result<V>>,
    ) -> Result<V, Unanswered> {
        let slot = self.slot(key, Instant::now(), worth_keeping);
        let answer = slot.get_or_try_init(|| async {
            let _turn = self.in_flight.acquire().await;
            ask.await.map_err(|error| Unanswered(crate::errors::describe(&error)))
        });
        let late = |_| Unanswered("the API server did not answer in time".into());
        tokio::time::timeout(TIMEOUT, answer).await.map_err(late)?.cloned()
    }
}

pub struct Reviewer {
    client: Client,
    users: Cache<String, Option<Arc<User>>>,
    verdicts: Cache<(Arc<User>, Action), bool>,
}

impl Reviewer {
    /// An answer, yes or no, is reused for `lifetime`. A failure is not.
    pub fn new(client: Client, lifetime: Duration) -> Self {
        Self { client, users: Cache::new(lifetime), verdicts: Cache::new(lifetime) }
    }

    /// The owner of a bearer token, or `None` if the cluster does not accept it.
    pub async fn authenticate(&self, token: &str) -> Result<Option<Arc<User>>, Unanswered> {
        if token.is_empty() || token.len() > MAX_TOKEN_BYTES {
            return Ok(None);
        }
        let ask = async {
            let spec = TokenReviewSpec { token: Some(token.to_owned()), audiences: None };
            let review = TokenReview { spec, ..Default::default() };
            let status = Api::all(self.client.clone()).create(&PostParams::default(), &review).await?.status;
            let user =
                status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user);
            Ok(user.map(|user| Arc::new(user.into())))
        };
        self.users.get(token.to_owned(), Option::is_some, ask).await
    }

    pub async fn allows(&self, user: &Arc<User>, action: &Action) -> Result<bool, Unanswered> {
        let ask = async {
            let spec = SubjectAccessReviewSpec {
                user: Some(user.name.clone()),
                uid: user.uid.clone(),
                groups: Some(user.groups.clone()),
                extra: Some(user.extra.clone()),
                resource_attributes: Some(ResourceAttributes {
                    verb: Some(action.verb.into()),
                    group: Some(action.group.into()),
                    resource: Some(action.resource.into()),
                    namespace: action.namespace.clone(),
                    name: action.name.clone(),
                    ..Default::default()
                }),
                non_resource_attributes: None,
            };
            let review = SubjectAccessReview { spec, ..Default::default() };
            let status = Api::all(self.client.clone()).create(&PostParams::default(), &review).await?.status;
            Ok(status.is_some_and(|status| status.allowed))
        };
        self.verdicts.get((user.clone(), action.clone()), |allowed| *allowed, ask).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_expires_and_a_flood_of_refusals_does_not_push_it_out() {
        let cache = Cache::<usize, bool>::new(Duration::from_secs(10));
        let start = Instant::now();
        let slot = |key, second| cache.slot(key, start + Duration::from_secs(second), |allowed| *allowed);
        slot(0, 0).set(true).unwrap();
        for key in 1..3 * MAX_CACHED {
            slot(key, 1).set(false).unwrap();
        }
        assert!(cache.answers.lock().len() <= MAX_CACHED);
        assert_eq!(slot(0, 9).get(), Some(&true));
        assert_eq!(slot(0, 10).get(), None);
    }
}
