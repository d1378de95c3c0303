use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tidemark_cluster::names::DEFAULT_NAMESPACE;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server ends any request after a minute, so a longer silence is a dead connection.
const READ_TIMEOUT: Duration = Duration::from_secs(65);

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// In place of $KUBECONFIG, ~/.kube/config or the Pod's service account
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A context of the kubeconfig, in place of the current one
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace in which Tidemark runs
    #[arg(long, value_name = "NAME", env = "TIDEMARK_NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    pub tidemark_namespace: String,
}

impl ClusterArgs {
    /// A client whose API server has answered once.
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match &self.kubeconfig {
            Some(file) => Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?,
            None if self.context.is_some() => Config::from_kubeconfig(&options).await?,
            None => Config::infer().await.map_err(|error| {
                anyhow!("found no cluster; set KUBECONFIG or pass --kubeconfig ({error})")
            })?,
        };
        // Every caller has its own way to try again, and a disruption budget's 429 is an answer.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.read_timeout = Some(READ_TIMEOUT);
        let url = config.cluster_url.to_string();
        let client = Client::try_from(config).context("cannot use the kubeconfig")?;
        client
            .apiserver_version()
            .await
            .map_err(|error| anyhow!("{url}: {}", tidemark_cluster::describe(&error)))?;
        Ok(client)
    }
}
