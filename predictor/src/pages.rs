//! The status page, as pure functions of a snapshot.

use std::cmp::Reverse;
use std::sync::Arc;

use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tidemark_draw::{HeatRow, Span, Timeline, card, chart, chart_legend, heatmap, heatmap_legend, page};
use tidemark_engine::{ForecastOfResource, NamespaceForecast};
use tidemark_features::{HOUR, PerResource, Resource, Slot};
use tidemark_state::audit::AuditEntry;
use tidemark_state::chart::{CHART_HOURS, ChartHistory};
use tidemark_state::decisions::PublishedDecision;
use tidemark_state::{NamespaceEntry, Snapshot};
use tonic::{Code, Status};

const RANKED: usize = 10;
const HEATMAP_ROWS: usize = 30;

fn label(resource: Resource) -> &'static str {
    PerResource { cpu: "CPU", memory: "Memory" }[resource]
}

fn amount(resource: Resource, amount: Option<f64>) -> String {
    amount.map_or_else(|| "-".to_owned(), |amount| resource.show(amount))
}

fn first_hour(history: &ChartHistory) -> Option<Slot> {
    history.hours().next().map(|(slot, _)| slot)
}

/// The week up to `now`, or as much of it as lies after `first`, but at least six hours.
fn chart_span(first: Option<Slot>, now: Slot) -> Span {
    let start = first.map_or(i64::MIN, Slot::hour).max(now.hour() - CHART_HOURS + 1).min(now.hour() - 5);
    Span::new(Slot(start * HOUR), Slot((now.hour() + 1) * HOUR - 1), (now.hour() - start + 1) as usize)
}

fn timeline(history: &ChartHistory, span: Span) -> Timeline {
    let mut timeline = Timeline::new(span);
    for (slot, hour) in history.hours() {
        timeline.record(slot, hour.usage.get(), hour.declared.get(), hour.bound.get(), hour.quota.get());
        if let Some(error) = hour.error.get() {
            timeline.settle(slot, 1.0, 1.0 + error);
        }
    }
    timeline
}

struct NamespaceRow<'a> {
    forecast: &'a NamespaceForecast,
    entry: &'a NamespaceEntry,
    decided: PerResource<Option<PublishedDecision>>,
    now: Slot,
}

impl<'a> NamespaceRow<'a> {
    fn new((forecast, entry): (&'a NamespaceForecast, &'a NamespaceEntry), now: Slot) -> Self {
        Self { forecast, entry, decided: PerResource::from_fn(|resource| entry.figures(resource, now)), now }
    }

    fn of(&self, resource: Resource) -> Option<&'a ForecastOfResource> {
        self.forecast.resources[resource].as_ref()
    }

    fn chart(&self, resource: Resource) -> &'a ChartHistory {
        &self.entry.sections.charts[resource]
    }

    fn known(&self) -> impl Iterator<Item = &'a ForecastOfResource> {
        Resource::ALL.into_iter().filter_map(|resource| self.of(resource))
    }

    fn risk(&self) -> u8 {
        self.known().map(|known| known.risk.level()).max().unwrap_or(0)
    }

    fn missed(&self) -> f64 {
        self.known().map(|known| known.missed).fold(0.0, f64::max)
    }

    fn is_stale(&self) -> bool {
        self.known().any(|known| known.is_stale(self.now))
    }

    fn coverage(&self) -> String {
        match () {
            () if self.is_stale() => "no usage".to_owned(),
            () if !self.known().all(|known| known.warm) => "warming up".to_owned(),
            () => format!("{:.1}%", 100.0 * (1.0 - self.missed())),
        }
    }

    fn declared(&self, resource: Resource) -> Option<f64> {
        self.of(resource)?.declared
    }

    fn ratio(&self, resource: Resource) -> f64 {
        self.decided[resource].as_ref().map_or(1.0, |decided| decided.ratio)
    }

    fn freed(&self, resource: Resource) -> f64 {
        self.declared(resource).unwrap_or(0.0) * (1.0 - self.ratio(resource).recip())
    }

    fn link(&self) -> String {
        format!("namespaces/{}", utf8_percent_encode(&self.forecast.name, NON_ALPHANUMERIC))
    }

    fn name(&self) -> Markup {
        html! { td { a href=(self.link()) { (self.forecast.name) } } }
    }
}

fn errors(rows: &[&NamespaceRow], resource: Resource, now: Slot) -> Markup {
    let mut worst: Vec<_> = rows
        .iter()
        .filter_map(|row| Some((row.of(resource).filter(|it| it.usage.is_some())?.missed, row)))
        .collect();
    worst.sort_by(|a, b| b.0.total_cmp(&a.0));
    let all = worst.len();
    worst.truncate(HEATMAP_ROWS);
    let span = chart_span(worst.iter().filter_map(|(_, row)| first_hour(row.chart(resource))).min(), now);
    let timelines: Vec<_> = worst.iter().map(|(_, row)| timeline(row.chart(resource), span)).collect();
    let cells = worst.iter().zip(&timelines).map(|((_, row), timeline)| HeatRow {
        name: &row.forecast.name,
        link: row.link(),
        timeline,
    });
    html! {
        @if all > 0 {
            h3 { (label(resource)) @if all > worst.len() { ": the " (worst.len()) " of " (all) " namespaces that missed most today" } }
            (heatmap(span, &cells.collect::<Vec<_>>(), &format!("{} forecast error by namespace and time", label(resource))))
        }
    }
}

fn rankings(rows: &[&NamespaceRow]) -> Markup {
    let mut by_risk = rows.to_vec();
    let mut by_savings = rows.to_vec();
    by_risk.sort_by_key(|row| Reverse((row.risk(), (row.missed() * 1e6) as u32)));
    by_savings.sort_by_key(|row| Reverse(Resource::ALL.map(|resource| (row.freed(resource) * 1e3) as u64)));
    html! {
        div.pair {
            section #risk {
                h2 { "Most at risk" }
                table {
                    thead { tr { th { "namespace" } th { "risk" } th { "coverage, last day" } } }
                    @for row in by_risk.iter().take(RANKED) { tr { (row.name()) td.bad[row.risk() >= 2] { (row.risk()) } td { (row.coverage()) } } }
                }
            }
            section #savings {
                h2 { "Most to save" }
                table {
                    thead { tr { th { "namespace" } th { "CPU ratio" } th { "cores freed" } th { "memory freed" } } }
                    @for row in by_savings.iter().take(RANKED) {
                        tr { (row.name()) td { (format!("{:.2}", row.ratio(Resource::Cpu))) } @for r in Resource::ALL { td { (r.show(row.freed(r))) } } }
                    }
                }
            }
        }
    }
}

fn listing(rows: &[&NamespaceRow]) -> Markup {
    const COLUMNS: [&str; 5] = ["usage", "bound", "declared", "quota", "ratio"];
    html! {
        div.scroll #all { table {
            thead {
                tr { th {} th {} @for resource in Resource::ALL { th colspan=(COLUMNS.len()) { (label(resource)) } } }
                tr { th { "namespace" } th { "risk" } @for column in [COLUMNS, COLUMNS].concat() { th { (column) } } }
            }
            @for row in rows { tr {
                (row.name())
                td.bad[row.risk() >= 2] { (row.risk()) }
                @for r in Resource::ALL {
                    td { (amount(r, row.of(r).filter(|it| !it.is_stale(row.now)).and_then(|it| it.usage))) }
                    td { (amount(r, row.of(r).and_then(|it| it.usage_bound))) }
                    td { (amount(r, row.declared(r))) }
                    td { (amount(r, row.decided[r].as_ref().map(|it| it.quota))) }
                    td { (format!("{:.2}", row.ratio(r))) }
                }
            } }
        } }
    }
}

pub fn overview(snapshot: &Snapshot, now: Slot) -> String {
    let all: Vec<NamespaceRow> = snapshot.forecasts().map(|pair| NamespaceRow::new(pair, now)).collect();
    let mut rows: Vec<&NamespaceRow> = all.iter().collect();
    rows.sort_by_key(|row| &row.forecast.name);
    let scored: Vec<f64> = rows
        .iter()
        .flat_map(|row| row.known())
        .filter(|it| it.warm && !it.is_stale(now))
        .map(|it| it.missed)
        .collect();
    let coverage = match scored.len() {
        0 => "-".to_owned(),
        count => format!("{:.1}%", 100.0 * (1.0 - scored.iter().sum::<f64>() / count as f64)),
    };
    let count = |which: fn(&NamespaceRow) -> bool| rows.iter().filter(|row| which(row)).count();
    let body = html! {
        h1 { "Tidemark" }
        div.soft { (rows.len()) " namespaces, as of " (now) }
        @if rows.is_empty() {
            div.verdict.warn { p { "Nothing has been learned yet." } p { "Namespaces appear here with their first sample." } }
        } @else {
            div.cards style="margin-top:18px" {
                (card(&coverage, &format!("of the last day's bounds held; the aim is {:.1}%", 100.0 * snapshot.settings().quantile)))
                (card(&count(|row| row.risk() >= 2).to_string(), &format!("at risk 2 or 3; {} without usage", count(|row| row.is_stale()))))
                @for r in Resource::ALL {
                    @let sum = |of: &dyn Fn(&NamespaceRow) -> f64| r.show(rows.iter().map(|row| of(row)).sum());
                    (card(&sum(&|row| row.freed(r)), &format!("{} freed at most, of {} declared", PerResource { cpu: "cores", memory: "memory" }[r], sum(&|row| row.declared(r).unwrap_or(0.0)))))
                }
            }
            (rankings(&rows))
            p.soft { "Freed is what today's ratios would take off the declared requests, were every Pod shrunk." }
            h2 { "Forecast error" }
            p.soft { "Each cell is the worst forecast of an hour. Blank is a gap. Times are UTC." }
            (heatmap_legend())
            @for resource in Resource::ALL { (errors(&rows, resource, now)) }
            h2 { "All namespaces" }
            (listing(&rows))
        }
    };
    page("Tidemark", body)
}

fn resource_section(row: &NamespaceRow, resource: Resource) -> Option<Markup> {
    let known = row.of(resource)?;
    let decided = row.decided[resource].as_ref()?;
    let history = row.chart(resource);
    let timeline = timeline(history, chart_span(first_hour(history), row.now));
    Some(html! {
        section {
            h2 { (label(resource)) }
            figure {
                (chart(&timeline, resource, &format!("{} of {} against its bound and quota", label(resource), row.forecast.name)))
                figcaption {
                    "Bound " b { (amount(resource, known.usage_bound)) } ". "
                    "Quota " b { (resource.show(decided.quota)) } " (" (decided.quota_reason.text) "). "
                    "Ratio " b { (format!("{:.2}", decided.ratio)) } " (" (decided.ratio_reason.text) ")."
                }
            }
            table {
                thead { tr { th { "decided" } th { "quota" } th.text { "why" } th { "ratio" } th.text { "why" } } }
                @for past in history.decisions.iter().rev() {
                    tr { td { (past.slot) } td { (resource.show(past.quota)) } td.text { (past.quota_reason) } td { (format!("{:.2}", past.ratio)) } td.text { (past.ratio_reason) } }
                }
            }
        }
    })
}

/// `None` for a namespace with no sample.
pub fn namespace(snapshot: &Snapshot, name: &str, now: Slot, records: &[Arc<AuditEntry>]) -> Option<String> {
    let row = NamespaceRow::new((snapshot.forecast(name)?, snapshot.entry(name)?), now);
    let body = html! {
        a href=".." { "All namespaces" }
        h1 style="overflow-wrap:anywhere" { (name) }
        div.soft { "Risk " (row.risk()) ". Coverage in the last day: " (row.coverage()) ". By " (snapshot.model_id(row.forecast)) ", as of " (now) "." }
        (chart_legend())
        div.pair { @for section in Resource::ALL.into_iter().filter_map(|resource| resource_section(&row, resource)) { (section) } }
        @if !records.is_empty() {
            h2 { "Audit log" }
            table { @for record in records {
                tr { td { (jiff::Timestamp::from_second(record.unix_millis / 1000).unwrap_or_default()) } td.text { (record.actor) } td.text { (record.action) } td.text { (record.detail) } }
            } }
        }
    };
    Some(page(&format!("{name} · Tidemark"), body))
}

pub fn refusal(status: &Status) -> String {
    let body = html! {
        h1 { "Tidemark" }
        div.verdict.warn {
            p { (status.message()) }
            @if status.code() == Code::Unauthenticated { p { "In a browser, give a Kubernetes token as the password, with any user name." } }
            @if status.code() == Code::PermissionDenied { p { "A tenant's own page is at /namespaces/NAME." } }
        }
    };
    page("Tidemark", body)
}
