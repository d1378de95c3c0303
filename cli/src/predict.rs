//! `tidemark predict`

use std::fmt::Write;

use crate::table::{columns, printable};
use tidemark_features::{Resource, Slot};
use tidemark_proto::unix_millis;
use tidemark_proto::v1::{
    Horizon, PredictRequest, PredictResponse, Reason, ResourceForecast, Source, WatchRequest,
};

use crate::args::{ClientArgs, refusal};
use crate::output;

const SHOWN_DRIVERS: usize = 8;

#[derive(Clone, Copy, clap::ValueEnum)]
enum HorizonArg {
    #[value(alias = "1h")]
    Hour,
    #[value(alias = "24h")]
    Day,
}

#[derive(clap::Args)]
pub struct Args {
    namespace: String,
    /// How far to look ahead
    #[arg(long, value_enum, default_value = "hour")]
    horizon: HorizonArg,
    /// Ask this model in place of the active one
    #[arg(long, value_name = "ID")]
    model: Option<String>,
    /// Show the features that drove the bound
    #[arg(long, conflicts_with = "watch")]
    explain: bool,
    /// Keep printing the forecast whenever it changes
    #[arg(long)]
    watch: bool,
    /// Print JSON, as the HTTP API gives it
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientArgs,
}

fn explanation(resource: Resource, forecast: &ResourceForecast) -> String {
    let text = |reason: &Option<Reason>| {
        printable(reason.as_ref().map_or("", |it| if it.text.is_empty() { &it.code } else { &it.text }))
    };
    let mut lines = format!(
        "\n{resource} quota: {}\n{resource} ratio: {}\n",
        text(&forecast.quota_reason),
        text(&forecast.ratio_reason)
    );
    for (holds, warning) in [
        (forecast.warming_up, "under 24 hours of usage, so the bound is wide"),
        (forecast.stale, "usage is missing or old"),
    ] {
        if holds {
            writeln!(lines, "{resource}: {warning}").ok();
        }
    }
    if !forecast.drivers.is_empty() {
        let signed =
            |amount: f64| format!("{}{}", if amount < 0.0 { '-' } else { '+' }, resource.show(amount.abs()));
        let (shown, rest) = forecast.drivers.split_at(forecast.drivers.len().min(SHOWN_DRIVERS));
        let rest = (!rest.is_empty()).then(|| {
            vec![
                format!("{} others", rest.len()),
                signed(rest.iter().map(|driver| driver.contribution).sum()),
            ]
        });
        let rows =
            shown.iter().map(|driver| vec![driver.feature.clone(), signed(driver.contribution)]).chain(rest);
        writeln!(lines, "\n{}", columns(&[&format!("the next hour's {resource} bound"), "adds"], 1, rows))
            .ok();
    }
    lines
}

fn render(answer: &PredictResponse) -> String {
    let ahead = if answer.horizon() == Horizon::Day { "24 hours" } else { "hour" };
    let as_of = answer
        .as_of
        .as_ref()
        .map_or(String::new(), |time| format!(" after {}", Slot::containing(unix_millis(time))));
    let source = match answer.source() {
        Source::Cache => ", from the cache",
        Source::Fallback => ", as a fallback",
        _ => "",
    };
    let forecasts = || {
        Resource::ALL
            .into_iter()
            .zip([&answer.cpu, &answer.memory])
            .filter_map(|(resource, forecast)| Some((resource, forecast.as_ref()?)))
    };
    let rows = forecasts().map(|(resource, forecast)| {
        let bound = forecast.bound.map_or("-".to_owned(), |bound| resource.show(bound));
        vec![
            resource.to_string(),
            bound,
            resource.show(forecast.quota),
            format!("{:.2}", forecast.ratio),
            forecast.risk.to_string(),
        ]
    });
    let title =
        printable(&format!("{}: the {ahead}{as_of}, by {}{source}", answer.namespace, answer.model_id));
    let mut text = format!("{title}\n\n{}\n", columns(&["", "bound", "quota", "ratio", "risk"], 1, rows));
    text.extend(forecasts().map(|(resource, forecast)| explanation(resource, forecast)));
    text
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let horizon = [Horizon::Hour, Horizon::Day][args.horizon as usize].into();
    let mut client = args.client.prediction().await?;
    let model_id = args.model.unwrap_or_default();
    if !args.watch {
        let request = PredictRequest {
            namespace: args.namespace,
            model_id,
            horizon,
            explain: args.explain || !args.json,
            ..Default::default()
        };
        let mut answer = client.predict(request).await.map_err(refusal)?.into_inner();
        if !args.explain {
            for forecast in answer.cpu.iter_mut().chain(&mut answer.memory) {
                forecast.drivers.clear();
            }
        }
        return if args.json { output::print_json(&answer) } else { output::print(&render(&answer)) };
    }
    let mut answers = client
        .watch(WatchRequest { namespaces: vec![args.namespace], model_id, horizon })
        .await
        .map_err(refusal)?
        .into_inner();
    while let Some(answer) = answers.message().await.map_err(refusal)? {
        output::print(&(if args.json { serde_json::to_string(&answer)? } else { render(&answer) } + "\n"))?;
    }
    Ok(())
}
