//! Stops and starts all enforcement, by an annotation on Tidemark's own namespace.

use k8s_openapi::api::core::v1::Namespace;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tidemark_cluster::names::PAUSED;

async fn annotate(client: &Client, namespace: &str, value: Option<&str>) -> kube::Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {PAUSED: value}}}));
    Api::<Namespace>::all(client.clone()).patch(namespace, &PatchParams::default(), &patch).await?;
    Ok(())
}

/// Makes every policy act as Observe. `note` is the annotation's value, which only people read.
pub async fn pause(client: &Client, namespace: &str, note: &str) -> kube::Result<()> {
    annotate(client, namespace, Some(note)).await
}

pub async fn resume(client: &Client, namespace: &str) -> kube::Result<()> {
    annotate(client, namespace, None).await
}
