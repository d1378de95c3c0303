//! `tidemark pause` and `tidemark resume`

use k8s_openapi::api::core::v1::Namespace;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tidemark_cluster::names::PAUSED;

use crate::args::ClusterArgs;
use crate::{cluster, output};

pub async fn annotate(client: &Client, namespace: &str, value: Option<String>) -> kube::Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {PAUSED: value}}}));
    Api::<Namespace>::all(client.clone()).patch(namespace, &PatchParams::default(), &patch).await.map(drop)
}

pub async fn set(args: ClusterArgs, paused: bool) -> anyhow::Result<()> {
    let (since, namespace) =
        (paused.then(|| tidemark_cluster::crd::rfc3339(tidemark_cluster::now())), &args.tidemark_namespace);
    annotate(&args.connect().await?, namespace, since)
        .await
        .map_err(cluster::failed(format!("Tidemark's namespace {namespace} (see --tidemark-namespace)")))?;
    output::print(match paused {
        true => {
            "Paused: every policy now acts as Observe. Quotas keep their values, and running Pods their requests; see `tidemark restore`.\n"
        }
        false => "Resumed: every policy acts in its own mode again.\n",
    })
}
