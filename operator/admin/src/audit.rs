//! Leaves word of an admin's command for the audit log.

use anyhow::Context as _;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tidemark_cluster::annotations::admin_actions::{self, AdminAction};
use tidemark_cluster::has_code;
use tidemark_cluster::names::ADMIN_ACTIONS;

use crate::read::failed;

/// The annotation is read and written this often before a conflict counts as a failure.
const ATTEMPTS: u32 = 5;

#[derive(Clone, Copy, Debug)]
pub enum Command {
    Pause,
    Release,
    Resume,
    Restore,
}

impl Command {
    fn code(self) -> &'static str {
        match self {
            Self::Pause => "Paused",
            Self::Release => "QuotasReleased",
            Self::Resume => "Resumed",
            Self::Restore => "RequestsRestored",
        }
    }
}

/// `subject` is the one namespace that the command was about, if there was one.
pub async fn record(
    client: &Client,
    own_namespace: &str,
    command: Command,
    subject: Option<&str>,
    detail: &str,
) -> anyhow::Result<()> {
    let review = Api::all(client.clone()).create(&Default::default(), &SelfSubjectReview::default()).await;
    let user =
        review.map_err(failed("asking who this is"))?.status.and_then(|status| status.user_info?.username);
    let action = AdminAction {
        unix_millis: jiff::Timestamp::now().as_millisecond(),
        actor: user.unwrap_or_default(),
        action: command.code().into(),
        namespace: subject.unwrap_or_default().into(),
        detail: detail.into(),
    };
    let api = Api::<Namespace>::all(client.clone());
    let mut attempts = 0;
    loop {
        let namespace =
            api.get(own_namespace).await.map_err(failed(format!("reading the namespace {own_namespace}")))?;
        let before = namespace.annotations().get(ADMIN_ACTIONS).map(String::as_str);
        let after = admin_actions::appended(before, action.clone()).context(ADMIN_ACTIONS)?;
        let metadata =
            json!({"resourceVersion": namespace.resource_version(), "annotations": {ADMIN_ACTIONS: after}});
        attempts += 1;
        match api
            .patch(own_namespace, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata})))
            .await
        {
            Err(error) if has_code(&error, 409) && attempts < ATTEMPTS => {}
            result => {
                return result.map(drop).map_err(failed(format!("annotating the namespace {own_namespace}")));
            }
        }
    }
}
