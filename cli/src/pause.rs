//! `tidemark pause` and `tidemark resume`

use tidemark_admin::pause;
use tidemark_admin::read::failed;
use tidemark_cluster::crd::rfc3339;

use crate::args::ClusterArgs;
use crate::output;

fn own_namespace(args: &ClusterArgs) -> String {
    format!("Tidemark's namespace {} (see --tidemark-namespace)", args.tidemark_namespace)
}

pub async fn pause(args: ClusterArgs) -> anyhow::Result<()> {
    let client = args.connect().await?;
    let since = rfc3339(tidemark_cluster::now());
    pause::pause(&client, &args.tidemark_namespace, &since).await.map_err(failed(own_namespace(&args)))?;
    output::print(
        "Paused: every policy now acts as Observe. Quotas keep their values, and running Pods their \
         requests; see `tidemark restore`.\n",
    )
}

pub async fn resume(args: ClusterArgs) -> anyhow::Result<()> {
    let client = args.connect().await?;
    pause::resume(&client, &args.tidemark_namespace).await.map_err(failed(own_namespace(&args)))?;
    output::print("Resumed: every policy acts in its own mode again.\n")
}
