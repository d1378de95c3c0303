//! `tidemark status`

use crate::table::{columns, printable};
use anyhow::Context;
use kube::{Api, Client};
use serde_json::json;
use tidemark_admin::read;
use tidemark_cluster::crd::{QuotaForecast, QuotaForecastStatus};
use tidemark_cluster::names::TIDEMARK;
use tidemark_features::{PerResource, Resource};
use tidemark_policy::ratio::Reason;

use crate::args::ClusterArgs;
use crate::output;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Explain this namespace, which needs only the right to read its QuotaForecast
    namespace: Option<String>,
    /// Print JSON in place of the tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

fn cell(value: &Option<String>) -> String {
    value.clone().unwrap_or_else(|| "-".to_owned())
}

fn ratio(status: &QuotaForecastStatus, resource: Resource) -> String {
    cell(&status.of(resource).ratio.map(|ratio| format!("{ratio:.2}")))
}

fn public(status: &QuotaForecastStatus) -> QuotaForecastStatus {
    QuotaForecastStatus { state: None, ..status.clone() }
}

fn explain(name: &str, status: &QuotaForecastStatus) -> String {
    let row = |r: Resource| {
        let of = status.of(r);
        vec![
            r.to_string(),
            cell(&of.demand),
            cell(&of.admitted),
            cell(&of.bound),
            cell(&of.want),
            cell(&of.quota),
            cell(&of.safe_limit),
            ratio(status, r),
        ]
    };
    let table = columns(
        &["", "demand", "admitted", "bound", "want", "quota", "safe limit", "ratio"],
        1,
        Resource::ALL.map(row),
    );
    let mut lines = Vec::new();
    for (resource, of) in Resource::ALL.map(|resource| (resource, status.of(resource))) {
        lines.extend(of.message.as_ref().map(|message| format!("{resource} quota: {message}")));
        let why = Reason::ALL.into_iter().find(|reason| of.ratio_reason.as_deref() == Some(reason.code()));
        lines.push(format!(
            "{resource} ratio: {}",
            why.map_or_else(
                || "pinned by the policy or the namespace's label".to_owned(),
                |why| why.to_string()
            )
        ));
        lines.extend(of.oversell.as_ref().map(|split| {
            let exempt: String = split
                .exempt
                .iter()
                .map(|(reason, amount)| format!("; {amount} exempt as {reason}"))
                .collect();
            format!("{resource} requests: {}% may be shrunk{exempt}", split.eligible_percent)
        }));
    }
    lines.push(String::new());
    lines.extend(status.conditions.iter().map(|it| format!("{} is {}: {}", it.kind, it.status, it.message)));
    lines.extend(status.edits.iter().map(|(outcome, edit)| {
        format!("Edit {outcome} at {}, by {}: {}", edit.time, edit.editor, edit.message)
    }));
    let lines: String = lines.iter().map(|line| printable(line) + "\n").collect();
    format!(
        "{name}: {:?} under the QuotaPolicy {}, at risk {}\n\n{table}\n\n{lines}",
        status.mode,
        cell(&status.policy),
        status.risk
    )
}

async fn one(client: Client, name: &str, json: bool) -> anyhow::Result<()> {
    let forecast = Api::<QuotaForecast>::namespaced(client, name)
        .get_opt(TIDEMARK)
        .await
        .map_err(read::failed("reading the QuotaForecast"))?;
    let status = forecast.and_then(|forecast| forecast.status);
    let status = status.with_context(|| format!("the namespace {name:?} has no QuotaForecast; does a QuotaPolicy select it, and is the operator running?"))?;
    if json { output::print_json(&public(&status)) } else { output::print(&explain(name, &status)) }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.cluster.connect().await?;
    read::require_crds(&client).await?;
    if let Some(name) = &args.namespace {
        return one(client, name, args.json).await;
    }
    let index = read::index(&client, &args.cluster.tidemark_namespace).await?;
    let all = || index.namespaces().iter().filter_map(|(name, namespace)| Some((name, namespace.decided()?)));
    if args.json {
        let namespaces: std::collections::BTreeMap<_, _> =
            all().map(|(name, status)| (name, public(status))).collect();
        let shortfall = index.shortfall();
        let shortfall = PerResource::from_fn(|resource| shortfall[resource].to_f64());
        return output::print_json(
            &json!({"paused": index.is_paused(), "shortfall": shortfall, "namespaces": namespaces}),
        );
    }
    let rows = all().map(|(name, status)| {
        let of = |r: Resource| {
            vec![
                cell(&status.of(r).demand),
                cell(&status.of(r).quota),
                cell(&status.of(r).reason),
                ratio(status, r),
            ]
        };
        [
            vec![name.to_string(), format!("{:?}", status.mode), status.risk.to_string()],
            of(Resource::Cpu),
            of(Resource::Memory),
        ]
        .concat()
    });
    let header = [
        "namespace",
        "mode",
        "risk",
        "CPU demand",
        "quota",
        "why",
        "ratio",
        "memory demand",
        "quota",
        "why",
        "ratio",
    ];
    let table = if all().next().is_some() {
        columns(&header, 2, rows)
    } else {
        "No namespace has a QuotaForecast. Apply a QuotaPolicy that selects some.".to_owned()
    };
    let shortfall = read::shortfall(&index).map_or_else(
        || "none; every Pod would fit at its declared requests".to_owned(),
        |short| format!("{short} would not fit without Tidemark"),
    );
    let paused =
        if index.is_paused() { "Paused: nothing is enforced until `tidemark resume`.\n" } else { "" };
    output::print(&format!("{table}\n\nShortfall: {shortfall}.\n{paused}"))
}
