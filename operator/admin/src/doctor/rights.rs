//! Whether the operator may do what it does.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client};
use tidemark_cluster::crd::Mode;
use tidemark_cluster::index::Index;
use tidemark_cluster::names::OPERATOR_SELECTOR;
use tidemark_cluster::review::{Action, Reviewer, User};
use tidemark_cluster::slim::Policy;

use super::finding::{Finding, fail, first_few, ok};
use crate::read::failed;

/// Group, resources, verbs, and whether they are needed only in Tidemark's namespace.
const NEEDED: [(&str, &str, &str, bool); 14] = [
    (
        "",
        "namespaces nodes pods resourcequotas limitranges replicationcontrollers events",
        "list watch",
        false,
    ),
    ("", "resourcequotas limitranges", "create patch delete", false),
    ("events.k8s.io", "events", "create patch", false),
    ("apps", "deployments replicasets statefulsets daemonsets", "list watch", false),
    ("apps", "replicasets statefulsets daemonsets", "patch", false),
    ("batch", "jobs", "list watch patch", false),
    ("autoscaling", "horizontalpodautoscalers", "list watch", false),
    ("argoproj.io", "rollouts", "list watch", false),
    ("tidemark.io", "quotapolicies nodepolicies quotaforecasts", "list watch", false),
    ("authentication.k8s.io", "tokenreviews", "create", false),
    ("authorization.k8s.io", "subjectaccessreviews", "create", false),
    (
        "admissionregistration.k8s.io",
        "mutatingwebhookconfigurations validatingwebhookconfigurations",
        "create",
        false,
    ),
    ("coordination.k8s.io", "leases", "create", true),
    ("", "secrets", "create", true),
];

/// The operator's service account, or outside a cluster whoever runs this.
async fn subject(client: &Client, namespace: &str) -> anyhow::Result<User> {
    let found = Api::<Pod>::namespaced(client.clone(), namespace)
        .list(&ListParams::default().labels(OPERATOR_SELECTOR))
        .await;
    let account = found
        .map_err(failed("looking for the operator"))?
        .into_iter()
        .find_map(|it| it.spec?.service_account_name);
    if let Some(account) = account {
        let groups = vec![
            "system:authenticated".into(),
            "system:serviceaccounts".into(),
            format!("system:serviceaccounts:{namespace}"),
        ];
        return Ok(User {
            name: format!("system:serviceaccount:{namespace}:{account}"),
            uid: None,
            groups,
            extra: Default::default(),
        });
    }
    let review = Api::all(client.clone())
        .create(&Default::default(), &SelfSubjectReview::default())
        .await
        .map_err(failed("asking who this is"))?;
    Ok(review.status.and_then(|status| status.user_info).unwrap_or_default().into())
}

pub async fn check(client: &Client, index: &Index, namespace: &str) -> anyhow::Result<Finding> {
    let user = Arc::new(subject(client, namespace).await?);
    let reviewer = Reviewer::new(client.clone(), Duration::ZERO, Duration::ZERO);
    let mut lacking = Vec::new();
    for (group, resources, verbs, own) in NEEDED {
        for (resource, verb) in
            resources.split(' ').flat_map(|resource| verbs.split(' ').map(move |verb| (resource, verb)))
        {
            let action =
                Action { verb, group, resource, namespace: own.then(|| namespace.to_owned()), name: None };
            if !reviewer.allows(&user, &action).await? {
                lacking.push(format!("{verb} {resource}"));
            }
        }
    }
    let taints = Action { verb: "patch", group: "", resource: "nodes", namespace: None, name: None };
    if index.node_policies().values().any(|rules| index.enforces_on_nodes(rules))
        && !reviewer.allows(&user, &taints).await?
    {
        lacking.push("patch nodes (see rbac.nodes)".into());
    }
    let resize = Action { verb: "patch", group: "", resource: "pods", namespace: None, name: None };
    let is_enforced = |policy: &Policy| index.mode(policy.spec.mode) == Mode::Enforce;
    if index.policies().values().any(|policy| policy.sizes_workloads() && is_enforced(policy))
        && !reviewer.allows(&user, &resize).await?
    {
        lacking.push("patch pods, to give requests back in place (see rbac.nodes)".into());
    }
    if lacking.is_empty() {
        return Ok(ok(format!("{} has what the operator needs", user.name)));
    }
    Ok(fail(
        format!("{} may not {}", user.name, first_few(&lacking)),
        "bind the chart's ClusterRole and Role to it; `helm upgrade` restores them",
    ))
}
