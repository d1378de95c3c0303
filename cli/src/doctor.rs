//! `tidemark doctor`

mod install;
mod rights;
mod safety;

use serde::Serialize;
use tidemark_backtest::table::printable;

use crate::args::{ClusterArgs, PrometheusArgs};
use crate::{cluster, output};

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Print JSON in place of the list
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    prometheus: PrometheusArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Ok,
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
struct Finding {
    grade: Grade,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

fn ok(message: impl Into<String>) -> Finding {
    Finding { grade: Grade::Ok, message: message.into(), fix: None }
}

fn warn(message: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { grade: Grade::Warn, message: message.into(), fix: Some(fix.into()) }
}

fn fail(message: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { grade: Grade::Fail, ..warn(message, fix) }
}

/// The first few names.
fn some(names: &[String]) -> String {
    let more = if names.len() > 5 { format!(" and {} more", names.len() - 5) } else { String::new() };
    names[..names.len().min(5)].join(", ") + &more
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (client, namespace) = (args.cluster.connect().await?, args.cluster.tidemark_namespace.as_str());
    let index = cluster::read(&client, namespace).await?;
    let checks = [
        ("version", install::version(&client).await),
        (
            "crds",
            Ok(cluster::require_crds(&client).await.map_or_else(
                |error| fail(error.to_string(), "install the chart, or the CRDs alone"),
                |()| ok("installed"),
            )),
        ),
        ("operator", install::operator(&client, &index, namespace).await),
        ("rights", rights::check(&client, &index, namespace).await),
        ("usage", install::usage(&client, &index, args.prometheus.client()?).await),
        ("webhook", install::webhook(&client, &index).await),
        ("certificates", install::certificates(&client).await),
        ("eviction", safety::eviction_thresholds(&client, &index).await),
        ("gitops", safety::gitops(&client, &index).await),
        ("shortfall", Ok(safety::shortfall(&index))),
    ];
    let findings = checks.map(|(name, found)| {
        (
            name,
            found.unwrap_or_else(|error| {
                warn(format!("not checked: {error:#}"), "run this as a cluster admin")
            }),
        )
    });
    if args.json {
        output::print_json(
            &findings
                .iter()
                .map(|(name, finding)| (name, finding))
                .collect::<std::collections::BTreeMap<_, _>>(),
        )?;
    }
    for (name, finding) in findings.iter().filter(|_| !args.json) {
        let fix = finding
            .fix
            .as_ref()
            .map_or_else(String::new, |fix| format!("{:19}fix: {}\n", "", printable(fix)));
        output::print(&format!(
            "{:5} {name:13}{}\n{fix}",
            ["ok", "warn", "FAIL"][finding.grade as usize],
            printable(&finding.message)
        ))?;
    }
    let failures = findings.iter().filter(|(_, finding)| finding.grade == Grade::Fail).count();
    anyhow::ensure!(failures == 0, "{failures} of {} checks failed", findings.len());
    Ok(())
}
