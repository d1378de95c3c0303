//! The API's access rules, in the cluster's own terms: a token is checked by TokenReview, and each
//! right is an RBAC rule, checked by SubjectAccessReview.

use std::sync::Arc;

use async_trait::async_trait;
use tidemark_cluster::names::TIDEMARK;
use tidemark_cluster::review::{Action, Reviewer, Unanswered, User};
use tidemark_predictor::access::{Access, Caller, Right};
use tonic::Status;

pub const GROUP: &str = "tidemark.io";

pub struct ClusterAccess(pub Arc<Reviewer>);

/// Only `quotaforecasts` are objects. RBAC takes rules on the other names all the same.
fn rule(right: Right) -> Action {
    let (verb, resource, namespace) = match right {
        Right::Read(namespace) => ("get", "quotaforecasts", Some(namespace)),
        Right::ReadAll => ("list", "quotaforecasts", None),
        Right::Observe => ("create", "samples", None),
        Right::ManageModels => ("update", "models", None),
        Right::Backup => ("get", "backups", None),
    };
    // To a SubjectAccessReview an empty namespace is every namespace, which is the safe reading.
    let name = namespace.map(|_| TIDEMARK.to_owned());
    Action { verb, group: GROUP, resource, namespace: namespace.map(Into::into), name }
}

/// A tenant can make any number of service accounts, so those of one namespace count as one.
fn tenant(user: &str) -> &str {
    match user.rsplit_once(':') {
        Some((namespace, _)) if user.starts_with("system:serviceaccount:") => namespace,
        _ => user,
    }
}

fn unavailable(error: Unanswered) -> Status {
    Status::unavailable(error.to_string())
}

#[async_trait]
impl Access for ClusterAccess {
    async fn authenticate(&self, token: &str) -> Result<Caller, Status> {
        let user = self.0.authenticate(token).await.map_err(unavailable)?;
        let user = user.ok_or_else(|| Status::unauthenticated("the cluster does not accept this token"))?;
        Ok(Caller { name: user.name.clone(), tenant: tenant(&user.name).to_owned(), identity: user })
    }

    async fn authorize(&self, caller: &Caller, right: Right<'_>) -> Result<(), Status> {
        let user = caller.identity.clone().downcast::<User>();
        let user = user.map_err(|_| Status::internal("a caller from elsewhere"))?;
        let rule = rule(right);
        if self.0.allows(&user, &rule).await.map_err(unavailable)? {
            return Ok(());
        }
        let scope = rule
            .namespace
            .map_or_else(|| "across the cluster".into(), |it| format!("in the namespace {it:?}"));
        Err(Status::permission_denied(format!(
            "{} may not {} {}.{GROUP} {scope}",
            user.name, rule.verb, rule.resource
        )))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_service_accounts_of_a_namespace_are_one_tenant() {
        let users = ["system:serviceaccount:shop:a", "system:serviceaccount:shop:b", "oidc:ann"];
        assert_eq!(
            users.map(super::tenant),
            ["system:serviceaccount:shop", "system:serviceaccount:shop", "oidc:ann"]
        );
    }
}
