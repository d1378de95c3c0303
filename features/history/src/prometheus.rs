//! History and present usage from a server that speaks Prometheus's HTTP API.

mod config;
mod empty;
mod http;
mod queries;
mod workloads;

use std::collections::BTreeMap;

use tidemark_features::{Reading, Resource, Signal, usable};

pub use self::config::Config;
use self::empty::EmptyNamespaces;
use self::http::{Http, blocking};
pub use self::workloads::{
    ContainerSlot, ContainerSpec, UtilizationHpa, WorkloadFacts, WorkloadHistory, WorkloadId, WorkloadPages,
    WorkloadSlot, scheduled_time,
};
use crate::error::Error;
use crate::json::Series;
use crate::limits::{MAX_RANGE_DAYS, YEARS, within_years};
use crate::notes::Topic;
use crate::notes::instant;
use crate::series::{OneSeriesEach, namespace_in};
use crate::table::{Builder, History};

const STEP_SECONDS: i64 = 60;
/// A day: far below the 11,000 points that Prometheus allows, since it also limits samples loaded.
const PAGE_POINTS: i64 = 1440;
const MIN_PAGE_POINTS: i64 = 5;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ContainerId {
    pub namespace: String,
    pub pod: String,
    pub container: String,
}

/// What is in use now. Whatever is absent is unknown, not zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Current {
    /// Usage, and [`Signal::CpuThrottled`] and [`Signal::CpuPressure`], always from cAdvisor's metrics.
    pub containers: BTreeMap<ContainerId, Reading>,
    /// Throttling, and every signal that has a query in the [`Config`], except requests.
    pub namespaces: BTreeMap<String, Reading>,
    /// The server's warnings, and failures of the queries for `namespaces`.
    pub warnings: Vec<String>,
}

/// Which namespaces a history holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Namespaces {
    WithSamples,
    All,
}

#[derive(Clone)]
pub struct Client {
    http: Http,
    queries: BTreeMap<Signal, String>,
    /// The signals that [`Self::current`] asks.
    live: Vec<Signal>,
}

impl Client {
    pub fn new(config: Config) -> Result<Self, Error> {
        let queries = queries::with_overrides(&config.queries);
        let is_live = |signal: &Signal| match signal {
            Signal::CpuRequests | Signal::MemoryRequests => false,
            Signal::CpuThrottled => true,
            _ => config.queries.contains_key(signal),
        };
        let live = queries.keys().copied().filter(is_live).collect();
        Ok(Self { http: Http::new(&config)?, queries, live })
    }

    /// A sample for each whole minute from `start` to `end`, which are Unix seconds and both included. A
    /// server without any gives an error that [`Error::is_empty_history`]. While a namespace has no Pods,
    /// its usage and requests are zero. One that has none in the whole range is left out.
    pub async fn history(&self, start: i64, end: i64) -> Result<History, Error> {
        self.read_history(start, end, Namespaces::WithSamples).await
    }

    /// As [`Self::history`], for one piece of a longer range. A namespace with no Pods in the whole piece
    /// is kept, since it may have some in another.
    pub async fn piece_of_history(&self, start: i64, end: i64) -> Result<History, Error> {
        self.read_history(start, end, Namespaces::All).await
    }

    fn check_range(&self, start: i64, end: i64) -> Result<(), Error> {
        if start > end || ![start, end].iter().all(|time| within_years(time.saturating_mul(1000))) {
            return Err(self.error(format!("the range must run forwards, within {YEARS}")));
        }
        if end - start > MAX_RANGE_DAYS * 86_400 {
            return Err(self.error(format!("the range is over {MAX_RANGE_DAYS} days; shorten it")));
        }
        Ok(())
    }

    async fn read_history(&self, start: i64, end: i64, namespaces: Namespaces) -> Result<History, Error> {
        self.check_range(start, end)?;
        let mut builder = Builder::default();
        builder.notes.origin = self.http.origin.clone();
        let minutes = [(start + STEP_SECONDS - 1) / STEP_SECONDS, end / STEP_SECONDS];
        for (signal, query) in &self.queries {
            let before = builder.len();
            let mut distinct = OneSeriesEach::default();
            let add = |series: &Series, builder: &mut Builder| distinct.add(series, *signal, builder);
            let read = self.read_range(query, minutes, &mut builder, add).await;
            read.and_then(|()| distinct.finish()).map_err(|message| self.error(about(*signal, &message)))?;
            if builder.len() == before {
                builder.notes.remark(&format!("found no samples of {}", signal.name()));
            }
        }
        let asked_for = start * 1000..=end * 1000;
        builder.drop_outside(asked_for.clone(), Topic::OutsideRange);
        if builder.len() == 0 {
            let range = format!("from {} to {}", instant(start * 1000), instant(end * 1000));
            let hint = format!("check that the server scrapes the kubelets' cAdvisor, and has data {range}");
            return Err(Error::empty_history(&self.http.origin, &hint));
        }
        let empty = self.read_empty_namespaces(minutes, namespaces, &mut builder).await;
        let finish = move || {
            empty.add_zeros(&mut builder)?;
            builder.drop_outside(asked_for, Topic::OutsideRange);
            Ok(builder.finish())
        };
        blocking(finish).await.flatten().map_err(|message| self.error(message))
    }

    /// If this fails the history is still true, though with more gaps, so a failure is only noted.
    async fn read_empty_namespaces(
        &self,
        minutes: [i64; 2],
        namespaces: Namespaces,
        builder: &mut Builder,
    ) -> EmptyNamespaces {
        let mut empty = EmptyNamespaces::default();
        let add = |series: &Series, builder: &mut Builder| {
            let has_samples = namespace_in(&series.metric).is_some_and(|name| builder.has_namespace(name));
            if has_samples || namespaces == Namespaces::All { empty.add(series, builder) } else { Ok(()) }
        };
        if let Err(message) = self.read_range(&queries::empty_namespaces(), minutes, builder, add).await {
            builder
                .notes
                .remark(&format!("times without Pods stay gaps, since asking for them failed: {message}"));
            return EmptyNamespaces::default();
        }
        empty
    }

    /// Asks a page at a time, and passes each series of each page to `add`.
    async fn read_range(
        &self,
        query: &str,
        [mut minute, last]: [i64; 2],
        builder: &mut Builder,
        mut add: impl FnMut(&Series, &mut Builder) -> Result<(), String>,
    ) -> Result<(), String> {
        let mut page = PAGE_POINTS;
        while minute <= last {
            let points = page.min(last - minute + 1);
            let [start, end, step] = [minute, minute + points - 1, 1].map(|m| (m * STEP_SECONDS).to_string());
            let parameters = [("query", query), ("start", &start), ("end", &end), ("step", &step)];
            let answer = match self.http.get("query_range", &parameters).await {
                Ok(answer) => answer,
                Err(failure) if failure.too_much && points > MIN_PAGE_POINTS => {
                    page = points / 2;
                    continue;
                }
                Err(failure) => return Err(failure.message),
            };
            for warning in &answer.warnings {
                builder.notes.remark(warning);
            }
            for series in &answer.series {
                add(series, builder)?;
            }
            minute += points;
        }
        Ok(())
    }

    /// Fails only if usage cannot be read: a broken query for latency must not blind the operator.
    pub async fn current(&self) -> Result<Current, Error> {
        let mut current = Current::default();
        for resource in Resource::ALL {
            let signal = Signal::usage(resource);
            let read = self.read_containers(signal, &queries::container_usage(resource), &mut current).await;
            read.map_err(|message| self.error(about(signal, &message)))?;
        }
        for (signal, query) in queries::container_distress() {
            if let Err(message) = self.read_containers(signal, &query, &mut current).await {
                current.warnings.push(about(signal, &message));
            }
        }
        for signal in &self.live {
            if let Err(message) = self.read_now(*signal, &mut current).await {
                current.warnings.push(about(*signal, &message));
            }
        }
        Ok(current)
    }

    async fn read_containers(
        &self,
        signal: Signal,
        query: &str,
        current: &mut Current,
    ) -> Result<(), String> {
        let answer = self.http.get("query", &[("query", query)]).await.map_err(|failure| failure.message)?;
        current.warnings.extend(answer.warnings);
        for mut series in answer.series {
            let labels = ["namespace", "pod", "container"].map(|label| series.metric.remove(label));
            if let ([Some(namespace), Some(pod), Some(container)], Some(value)) = (labels, latest(&series)) {
                let id = ContainerId { namespace, pod, container };
                current.containers.entry(id).or_default().set(signal, value);
            }
        }
        Ok(())
    }

    async fn read_now(&self, signal: Signal, current: &mut Current) -> Result<(), String> {
        let answer =
            self.http.get("query", &[("query", &self.queries[&signal])]).await.map_err(|f| f.message)?;
        current.warnings.extend(answer.warnings);
        let mut distinct = OneSeriesEach::default();
        let mut names = Builder::default();
        for series in &answer.series {
            distinct.namespace(&series.metric, &mut names)?;
        }
        distinct.finish()?;
        for series in &answer.series {
            if let (Some(namespace), Some(value)) = (namespace_in(&series.metric), latest(series)) {
                let reading = current.namespaces.entry(namespace.clone()).or_default();
                reading.set(signal, reading.get(signal).map_or(value, |copy| copy.max(value)));
            }
        }
        Ok(())
    }

    fn error(&self, message: String) -> Error {
        Error::new(&self.http.origin, message)
    }
}

fn about(signal: Signal, message: &str) -> String {
    format!("asking for {}: {message}", signal.name())
}

fn latest(series: &Series) -> Option<f64> {
    usable(series.points().last()?.value).ok()
}
