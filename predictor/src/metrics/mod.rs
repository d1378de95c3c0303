//! Prometheus metrics. Every label takes its values from a fixed list, the registry or the
//! namespaces, each of which has a limit; nothing that a caller sends becomes a label otherwise.

mod collect;

use std::time::Instant;

use parking_lot::RwLock;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tidemark_proto::v1::Source;
use tonic::{Code, Status};

pub use self::collect::gauges;
use crate::{Handle, Observed};

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// In the order of [`Code`].
const CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

pub(crate) struct Metrics {
    service: RwLock<Registry>,
    /// What names a namespace.
    tenants: RwLock<Registry>,
    requests: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram, fn() -> Histogram>,
    /// By the model, the cache and the fallback.
    answers: [Counter; 3],
    /// Accepted, late and over the limit.
    samples: [Counter; 3],
    dropped: Counter,
    pub rate_limited: Counter,
    pub store_failures: Counter,
    pub store_damaged: Gauge,
    pub store_bytes: Gauge,
    pub checkpoint_time: Gauge,
}

fn counters<const N: usize>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    label: &'static str,
    values: [&'static str; N],
) -> [Counter; N] {
    let family = Family::<Labels<1>, Counter>::default();
    registry.register(name, help, family.clone());
    values.map(|value| family.get_or_create(&[(label, value)]).clone())
}

fn registered<M: prometheus_client::registry::Metric + Clone>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    metric: M,
) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Self {
        let mut service = Registry::default();
        let r = &mut service;
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(1e-5, 4.0, 10));
        let metrics = Self {
            requests: registered(
                r,
                "tidemark_requests",
                "Calls over gRPC and HTTP, by their gRPC status",
                Family::default(),
            ),
            durations: registered(
                r,
                "tidemark_request_duration_seconds",
                "Time in the handler; for a stream, until it starts",
                Family::new_with_constructor(buckets),
            ),
            answers: counters(
                r,
                "tidemark_answers",
                "Forecasts given, by where they came from",
                "source",
                ["model", "cache", "fallback"],
            ),
            samples: counters(
                r,
                "tidemark_samples",
                "Samples, by what became of them",
                "outcome",
                ["accepted", "late", "over_limit"],
            ),
            dropped: registered(
                r,
                "tidemark_dropped_values",
                "Values sent to Observe that were NaN, infinite, negative or too large",
                Counter::default(),
            ),
            rate_limited: registered(
                r,
                "tidemark_rate_limited",
                "Calls past the rate limit",
                Counter::default(),
            ),
            store_failures: registered(
                r,
                "tidemark_store_failures",
                "Writes to the store that failed",
                Counter::default(),
            ),
            store_damaged: registered(
                r,
                "tidemark_store_damaged",
                "1 if a damaged store was set aside at the start",
                Gauge::default(),
            ),
            store_bytes: registered(
                r,
                "tidemark_store_bytes",
                "The store's size on disk at the last checkpoint",
                Gauge::default(),
            ),
            checkpoint_time: registered(
                r,
                "tidemark_checkpoint_timestamp_seconds",
                "When the last checkpoint was written; 0 before the first",
                Gauge::default(),
            ),
            tenants: RwLock::default(),
            service: RwLock::new(service),
        };
        metrics.requests.get_or_create(&[("method", "Predict"), ("code", "OK")]).inc_by(0);
        drop(metrics.durations.get_or_create(&[("method", "Predict")]));
        metrics
    }

    pub fn count_answer(&self, source: Source) {
        self.answers.get((source as usize).wrapping_sub(1)).map(Counter::inc);
    }

    pub fn count_samples(&self, Observed { accepted, late, over_limit }: Observed) {
        for (counter, count) in self.samples.iter().zip([accepted, late, over_limit]) {
            counter.inc_by(count.into());
        }
    }

    pub fn count_dropped(&self, values: u32) {
        self.dropped.inc_by(values.into());
    }
}

impl Handle {
    /// Adds metrics that name no namespace.
    pub fn register(&self, collector: Box<dyn Collector>) {
        self.metrics.service.write().register_collector(collector);
    }

    /// Adds metrics that only a scraper with the right to read all namespaces gets.
    pub fn register_tenant_metrics(&self, collector: Box<dyn Collector>) {
        self.metrics.tenants.write().register_collector(collector);
    }

    /// Counts, times and traces a call.
    pub async fn measured<T>(
        &self,
        method: &'static str,
        call: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        let start = Instant::now();
        let result = call.await;
        let (seconds, code) = (
            start.elapsed().as_secs_f64(),
            CODES[result.as_ref().map_or_else(Status::code, |_| Code::Ok) as usize],
        );
        self.metrics.requests.get_or_create(&[("method", method), ("code", code)]).inc();
        self.metrics.durations.get_or_create(&[("method", method)]).observe(seconds);
        tracing::debug!(method, code, seconds, error = result.as_ref().err().map(Status::message), "call");
        result
    }

    /// In the OpenMetrics text format.
    pub(crate) fn scrape(&self, with_tenants: bool) -> Result<String, std::fmt::Error> {
        let (mut text, mut own) = (String::new(), Registry::default());
        own.register_collector(Box::new(collect::Service(self.clone())));
        encode_registry(&mut text, &self.metrics.service.read())?;
        if with_tenants {
            own.register_collector(Box::new(collect::Tenants(self.snapshot(), self.now(&self.snapshot()))));
            encode_registry(&mut text, &self.metrics.tenants.read())?;
        }
        encode_registry(&mut text, &own)?;
        encode_eof(&mut text).map(|()| text)
    }
}
