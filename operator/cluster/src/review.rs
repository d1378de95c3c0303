//! Asks the API server who a token belongs to, and what a user may do.

mod cache;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};

use self::cache::ReviewCache;
pub use self::cache::Unanswered;

pub const MAX_TOKEN_BYTES: usize = 16 * 1024;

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

pub struct Reviewer {
    client: Client,
    users: Arc<ReviewCache<String, Option<Arc<User>>>>,
    verdicts: Arc<ReviewCache<(Arc<User>, Action), bool>>,
}

impl Reviewer {
    /// An answer, yes or no, is reused for `lifetime`. While no review can be made, a yes holds for `grace`
    /// beyond that.
    pub fn new(client: Client, lifetime: Duration, grace: Duration) -> Self {
        Self {
            client,
            users: ReviewCache::new(lifetime, grace, Option::is_some),
            verdicts: ReviewCache::new(lifetime, grace, |allowed| *allowed),
        }
    }

    /// The owner of a bearer token, or `None` if the cluster does not accept it.
    pub async fn authenticate(&self, token: &str) -> Result<Option<Arc<User>>, Unanswered> {
        if token.is_empty() || token.len() > MAX_TOKEN_BYTES {
            return Ok(None);
        }
        let ask = || review_token(self.client.clone(), token.to_owned());
        self.users.get(token.to_owned(), ask).await
    }

    pub async fn allows(&self, user: &Arc<User>, action: &Action) -> Result<bool, Unanswered> {
        let ask = || review_action(self.client.clone(), user.clone(), action.clone());
        self.verdicts.get((user.clone(), action.clone()), ask).await
    }
}

async fn review_token(client: Client, token: String) -> kube::Result<Option<Arc<User>>> {
    let spec = TokenReviewSpec { token: Some(token), audiences: None };
    let review = TokenReview { spec, ..Default::default() };
    let status = Api::all(client).create(&PostParams::default(), &review).await?.status;
    let user = status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user);
    Ok(user.map(|user| Arc::new(user.into())))
}

async fn review_action(client: Client, user: Arc<User>, action: Action) -> kube::Result<bool> {
    let spec = SubjectAccessReviewSpec {
        user: Some(user.name.clone()),
        uid: user.uid.clone(),
        groups: Some(user.groups.clone()),
        extra: Some(user.extra.clone()),
        resource_attributes: Some(ResourceAttributes {
            verb: Some(action.verb.into()),
            group: Some(action.group.into()),
            resource: Some(action.resource.into()),
            namespace: action.namespace,
            name: action.name,
            ..Default::default()
        }),
        non_resource_attributes: None,
    };
    let review = SubjectAccessReview { spec, ..Default::default() };
    let status = Api::all(client).create(&PostParams::default(), &review).await?.status;
    Ok(status.is_some_and(|status| status.allowed))
}
