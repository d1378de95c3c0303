//! `tidemark audit`

use std::time::Duration;

use crate::table::columns;
use tidemark_proto::timestamp;
use tidemark_proto::v1::{AuditRecord, ListAuditRequest};

use crate::args::{ClientArgs, duration, refusal};
use crate::output;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Only this namespace's records, which is all that a tenant may read
    namespace: Option<String>,
    /// Only records younger than this, such as 24h
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    since: Option<Duration>,
    /// The most records to show, of the newest
    #[arg(long, value_name = "COUNT", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let since =
        args.since.map(|age| timestamp(jiff::Timestamp::now().as_millisecond() - age.as_millis() as i64));
    let mut request =
        ListAuditRequest { namespace: args.namespace.unwrap_or_default(), since, ..Default::default() };
    let mut client = args.client.prediction().await?;
    let mut records = Vec::<AuditRecord>::new();
    loop {
        request.page_size = args.limit - records.len() as u32;
        let page = client.list_audit(request.clone()).await.map_err(refusal)?.into_inner();
        records.extend(page.records);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() || records.len() >= args.limit as usize {
            break;
        }
    }
    records.reverse();
    if args.json {
        return output::print_json(&records);
    }
    let row = |record: AuditRecord| {
        let time = tidemark_cluster::crd::rfc3339(record.time.map_or(0, |time| time.seconds));
        vec![time, record.namespace, record.actor, record.action, record.detail]
    };
    output::print(
        &(columns(&["time", "namespace", "actor", "action", "detail"], 5, records.into_iter().map(row))
            + "\n"),
    )
}
