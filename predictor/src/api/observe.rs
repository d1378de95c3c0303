//! Samples from outside.

use std::pin::pin;

use futures::{Stream, StreamExt};
use tidemark_features::{Reading, Signal, Slot, usable};
use tidemark_proto::unix_millis;
use tidemark_proto::v1::{self, ObserveRequest, ObserveResponse};
use tidemark_state::{Observed, Sample, wall_millis};
use tonic::Status;

use super::errors::{check_count, check_name};
use crate::access::{RequestSender, Right};
use crate::service::Service;

const MAX_SAMPLES: usize = 10_000;
const MAX_AHEAD_MILLIS: i64 = 600_000;
const HIGHEST_TIER: u32 = 4;

/// The samples that have a usable value, in order of time, and how many values were not usable.
/// `newest` lets a history that lies in the future be continued within its last slot's reach.
fn convert(samples: Vec<v1::Sample>, wall: i64, newest: Option<Slot>) -> Result<(Vec<Sample>, u32), Status> {
    check_count("samples", samples.len(), MAX_SAMPLES)?;
    let ahead = newest.map(Slot::unix_millis).filter(|newest| *newest > wall + MAX_AHEAD_MILLIS);
    let latest = ahead.unwrap_or(wall) + MAX_AHEAD_MILLIS;
    let mut converted = Vec::new();
    let mut dropped = 0;
    for (index, sample) in samples.into_iter().enumerate() {
        let invalid = |fault: &str| Status::invalid_argument(format!("samples[{index}].{fault}"));
        check_name(&sample.namespace, || format!("samples[{index}].namespace"))?;
        let unix_millis = sample.timestamp.as_ref().map_or(wall, unix_millis);
        if unix_millis > latest {
            return Err(invalid(
                "timestamp is more than 10 minutes in the future; check the sender's clock and units",
            ));
        }
        if unix_millis < 0 {
            return Err(invalid("timestamp is before 1970"));
        }
        if sample.sla_tier > Some(HIGHEST_TIER) {
            return Err(invalid("sla_tier is over 4"));
        }
        let values = [
            (Signal::CpuUsage, sample.cpu_usage),
            (Signal::MemoryUsage, sample.memory_usage),
            (Signal::CpuRequests, sample.cpu_requests),
            (Signal::MemoryRequests, sample.memory_requests),
            (Signal::Qps, sample.qps),
            (Signal::LatencyP95, sample.latency_p95_ms),
            (Signal::SlaTier, sample.sla_tier.map(f64::from)),
            (Signal::CallDepth, sample.call_depth.map(f64::from)),
        ];
        let reading: Reading = values
            .into_iter()
            .filter_map(|(signal, value)| Some((signal, usable(value?).inspect_err(|_| dropped += 1).ok()?)))
            .collect();
        if !reading.is_empty() {
            converted.push(Sample { namespace: sample.namespace.into(), unix_millis, reading });
        }
    }
    converted.sort_by_key(|sample| sample.unix_millis);
    Ok((converted, dropped))
}

pub(crate) async fn observe_stream(
    service: &Service,
    sender: RequestSender,
    messages: impl Stream<Item = Result<ObserveRequest, Status>>,
) -> Result<ObserveResponse, Status> {
    service.authorize(&sender, Right::Observe).await?;
    let mut messages = pin!(messages.take_until(service.stopping.cancelled()));
    let mut observed = Observed::default();
    let mut dropped_values = 0_u32;
    while let Some(message) = messages.next().await {
        let (samples, dropped) = convert(message?.samples, wall_millis(), service.state.snapshot().now())?;
        // A stream may outlive its token.
        service.authorize(&sender, Right::Observe).await?;
        dropped_values = dropped_values.saturating_add(dropped);
        service.metrics.dropped_values.inc_by(dropped.into());
        observed += service.state.observe(samples).await?;
    }
    let Observed { accepted, late, over_limit } = observed;
    if service.stopping.is_cancelled() {
        return Err(Status::unavailable(format!(
            "the service is stopping, after taking {accepted} samples of this stream"
        )));
    }
    if accepted == 0 && over_limit > 0 {
        let limit = service.state.snapshot().settings().max_namespaces;
        return Err(Status::resource_exhausted(format!(
            "the limit of {limit} namespaces is reached; see --max-namespaces"
        )));
    }
    Ok(ObserveResponse { accepted, late, dropped_values, over_limit })
}
