//! Metrics that are read off the snapshot at each scrape.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use tidemark_engine::{ForecastOfResource, Role, Tally};
use tidemark_features::{Resource, Slot, layout};
use tidemark_model::drift::FeatureDrift;
use tidemark_proto::v1::BreakerState;

use crate::{Entry, Handle, Snapshot};

/// Writes one gauge, with a row for each set of label values.
pub fn gauges<'a, const N: usize>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    labels: [&'static str; N],
    rows: impl IntoIterator<Item = ([&'a str; N], f64)>,
) -> fmt::Result {
    let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    rows.into_iter().try_for_each(|(values, value)| match N {
        0 => metric.encode_gauge(&value),
        _ => metric
            .encode_family(&std::array::from_fn::<_, N, _>(|i| (labels[i], values[i])))?
            .encode_gauge(&value),
    })
}

pub struct Service(pub Handle);

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Service")
    }
}

impl Collector for Service {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (handle, snapshot, e) = (&self.0, self.0.snapshot(), &mut encoder);
        gauges(e, "tidemark_build_info", "Always 1.", ["version"], [([env!("CARGO_PKG_VERSION")], 1.0)])?;
        for (name, help, value) in [
            ("tidemark_leader", "1 on the replica that leads.", f64::from(handle.is_leader())),
            ("tidemark_namespaces", "Namespaces that the model knows.", snapshot.names().count() as f64),
            (
                "tidemark_rate_limit",
                "Calls a second that this replica takes; 0 is no limit.",
                handle.limiter.rate(),
            ),
            (
                "tidemark_quantile",
                "The share of slots in which a bound should hold.",
                snapshot.settings().quantile,
            ),
        ] {
            gauges(e, name, help, [], [([], value)])?;
        }

        let models = || snapshot.models.iter().map(|model| (&*model.info.id, model));
        let role = |role: Role| match role {
            Role::Active => "active",
            Role::Canary { .. } => "canary",
            Role::Shadow => "shadow",
        };
        gauges(
            e,
            "tidemark_model_info",
            "Always 1.",
            ["model", "kind", "role"],
            models().map(|(id, m)| ([id, m.info.spec.kind.name(), role(m.info.role)], 1.0)),
        )?;
        let level = |state: BreakerState| match state {
            BreakerState::Open => 2.0,
            BreakerState::HalfOpen => 1.0,
            _ => 0.0,
        };
        gauges(
            e,
            "tidemark_breaker_state",
            "0 closed, 1 half open, 2 open.",
            ["model"],
            models().map(|(id, m)| ([id], level(m.breaker.state()))),
        )?;
        let mut rollbacks = e.encode_descriptor(
            "tidemark_model_rollbacks",
            "Times that a model's weights went back to the last good ones.",
            None,
            MetricType::Counter,
        )?;
        for (id, model) in models() {
            rollbacks
                .encode_family(&[("model", id)])?
                .encode_counter::<prometheus_client::encoding::NoLabelSet, _, u64>(
                    &model.info.rollbacks,
                    None,
                )?;
        }
        let scores = |score: fn(&Tally) -> Option<f64>| {
            models().flat_map(move |(id, m)| {
                m.info
                    .tally
                    .iter()
                    .filter_map(move |(resource, tally)| Some(([id, resource.name()], score(tally)?)))
            })
        };
        gauges(
            e,
            "tidemark_model_coverage",
            "The share of slots in which a model's bound held, fading over a week.",
            ["model", "resource"],
            scores(Tally::coverage),
        )?;
        gauges(
            e,
            "tidemark_model_loss",
            "A model's pinball loss as a share of the daily peak, fading over a week.",
            ["model", "resource"],
            scores(Tally::loss),
        )?;

        let drift = |value: fn(&FeatureDrift) -> f64| {
            snapshot.drift.iter().flat_map(move |(resource, all)| {
                layout().zip(all).map(move |((name, _), drift)| ([resource.name(), name], value(drift)))
            })
        };
        gauges(
            e,
            "tidemark_feature_drift",
            "KL divergence of a feature's last day from its last week, in nats.",
            ["resource", "feature"],
            drift(|drift| drift.divergence),
        )?;
        gauges(
            e,
            "tidemark_feature_null_rate",
            "The share of the last day's samples that lacked a feature.",
            ["resource", "feature"],
            drift(|drift| drift.null_rate),
        )
    }
}

#[derive(Debug)]
pub struct Tenants(pub Arc<Snapshot>, pub Slot);

impl Collector for Tenants {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Self(snapshot, now) = self;
        let mut all: Vec<_> = snapshot.forecasts().collect();
        all.sort_by_key(|(outlook, _)| &outlook.name);
        let mut each =
            |name: &str, help: &str, value: &dyn Fn(&Entry, Resource, &ForecastOfResource) -> Option<f64>| {
                let rows = all.iter().flat_map(|(outlook, entry)| {
                    outlook.resources.iter().filter_map(|(resource, known)| {
                        Some(([&*outlook.name, resource.name()], value(entry, resource, known.as_ref()?)?))
                    })
                });
                gauges(&mut encoder, name, help, ["namespace", "resource"], rows)
            };
        let fresh = |known: &ForecastOfResource, value: Option<f64>| value.filter(|_| !known.is_stale(*now));
        each(
            "tidemark_usage",
            "Usage in the newest slot, in cores or bytes; absent while stale.",
            &|_, _, known| fresh(known, known.usage),
        )?;
        each("tidemark_bound", "The bound on the next hour's peak of usage.", &|_, _, known| {
            known.usage_bound
        })?;
        each(
            "tidemark_quota",
            "The quota that was decided, whether or not it is enforced.",
            &|entry, resource, _| Some(entry.figures(resource, *now)?.quota),
        )?;
        each("tidemark_ratio", "The oversell ratio that was decided.", &|entry, resource, _| {
            Some(entry.figures(resource, *now)?.ratio)
        })?;
        each(
            "tidemark_coverage",
            "The share of the last 24 hours' slots in which the bound held; absent in the first day.",
            &|_, _, known| known.warm.then_some(1.0 - known.missed),
        )?;
        each(
            "tidemark_forecast_error",
            "(usage - bound) / bound, for the last closed slot and the lowest bound that spoke of it; over 0 is a miss.",
            &|entry, resource, known| fresh(known, entry.trail(resource).error),
        )?;
        each("tidemark_risk_level", "0 to 3, by how often the bound was missed.", &|_, _, known| {
            Some(known.risk.level().into())
        })?;
        each("tidemark_usage_stale", "1 while usage is missing or old.", &|_, _, known| {
            Some(known.is_stale(*now).into())
        })
    }
}
