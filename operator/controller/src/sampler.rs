//! Feeds the predictor: which namespaces exist, what each declares and uses, and what was decided.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tidemark_cluster::slim::Name;
use tidemark_features::{PerResource, Signal};
use tidemark_predictor::{Decided, Identity, Reason, Sample};
use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::Context;
use crate::backfill::Backfill;
use crate::totals::{self, NamespaceTotals};
use crate::usage::{Measurement, Source};

/// How soon a new, changed or deleted namespace reaches the predictor.
const TICK: Duration = Duration::from_millis(250);

struct Sampler {
    context: Context,
    source: Source,
    backfill: Backfill,
    identified: HashMap<Name, Identity>,
    due: Instant,
    /// What the log last said of the source.
    reported: Option<Result<Vec<String>, String>>,
}

fn learning(context: &Context) -> Option<u64> {
    context.writable().filter(|_| context.predictor.is_leader())
}

pub(crate) async fn run(context: Context, source: Source, installed: i64) {
    loop {
        if let Some(term) = learning(&context) {
            let mut sampler = Sampler {
                context: context.clone(),
                source: source.clone(),
                backfill: Backfill::new(installed),
                identified: HashMap::new(),
                due: Instant::now(),
                reported: None,
            };
            while context.leadership.term() == Some(term) {
                if learning(&context).is_some()
                    && let Err(status) = sampler.round().await
                {
                    tracing::warn!("learning from the cluster: {}", status.message());
                }
                sleep(TICK).await;
            }
            context.usage.send_replace(None);
        }
        sleep(TICK / 5).await;
    }
}

impl Sampler {
    async fn round(&mut self) -> Result<(), Status> {
        let mut names = self.identify().await?;
        let mut measurement = None;
        if self.due <= Instant::now() {
            self.due = Instant::now() + self.context.settings.sample_interval;
            let mut main = self.measure().await;
            if let (Source::Prometheus(server), Some(_)) = (&self.source, &main)
                && self.backfill.is_pending()
            {
                self.backfill.run(&self.context, server, &self.identified).await?;
                main = self.measure().await;
            }
            let now = tidemark_cluster::now();
            let others: Vec<_> =
                self.context.hooks.read().usage.iter().filter_map(|source| source(now)).collect();
            measurement = main.into_iter().chain(others).reduce(Measurement::filled).map(Arc::new);
            self.context.counters.usage_up.set(measurement.is_some().into());
            self.context.usage.send_replace(measurement.clone());
            names = self.identified.keys().cloned().collect();
        }
        let samples: Vec<_> = tokio::task::block_in_place(|| {
            names.into_iter().filter_map(|name| self.sample(name, measurement.as_deref())).collect()
        });
        if !samples.is_empty() {
            self.context.predictor.observe(samples).await?;
        }
        Ok(())
    }

    /// Brings the predictor's namespaces in line with the cluster's, and returns those that changed.
    async fn identify(&mut self) -> Result<Vec<Name>, Status> {
        let snapshot = self.context.predictor.snapshot();
        let (mut changed, gone) = (Vec::new(), |name: &Name| {
            self.context.index.read().namespace(name).is_none_or(|namespace| namespace.meta.is_none())
        });
        // One that was taught through the API alone has no UID, and is not the cluster's to forget.
        let learned = snapshot.forecasts().filter(|(outlook, _)| outlook.uid.is_some());
        let mut forgotten: Vec<Name> =
            learned.map(|(outlook, _)| outlook.name.clone()).filter(gone).collect();
        forgotten.extend(self.identified.extract_if(|name, _| gone(name)).map(|(name, _)| name));
        let names: Vec<Name> = self.context.index.read().namespaces().keys().cloned().collect();
        for name in names {
            let index = self.context.index.read();
            let Some(meta) = index.namespace(&name).and_then(|namespace| namespace.meta.as_ref()) else {
                continue;
            };
            let caps = index.policy_for(&name).map_or(snapshot.settings().caps, |policy| policy.ratio_caps());
            let caps = index.stepped_caps(caps, tidemark_cluster::now());
            if self.identified.get(&name).is_none_or(|known| known.uid != meta.uid || known.caps != caps) {
                changed.push(Identity { name, uid: meta.uid.clone(), caps });
            }
        }
        if !forgotten.is_empty() {
            self.context.predictor.forget(forgotten).await?;
        }
        if !changed.is_empty() {
            let refused = self.context.predictor.identify(changed.clone()).await?.over_limit;
            if refused > 0 {
                tracing::warn!(
                    "{refused} namespaces are past the limit, and get quotas from their demand alone"
                );
            }
        }
        let names = changed.iter().map(|identity| identity.name.clone()).collect();
        self.identified.extend(changed.into_iter().map(|identity| (identity.name.clone(), identity)));
        Ok(names)
    }

    async fn measure(&mut self) -> Option<Measurement> {
        let answer = self.source.measure(&self.context.client, tidemark_cluster::now()).await;
        let report = answer.as_ref().map(|(_, warnings)| warnings.clone()).map_err(Clone::clone);
        if self.reported.as_ref() != Some(&report) {
            let source = self.source.name();
            match &report {
                Ok(warnings) if warnings.is_empty() => tracing::info!("reading usage from {source}"),
                Ok(warnings) => tracing::warn!("reading usage from {source}: {}", warnings.join("; ")),
                Err(error) => tracing::warn!(
                    "no usage from {source}: {error}. Without usage, quotas follow demand and do not fall"
                ),
            }
            self.reported = Some(report);
        }
        answer.ok().map(|(measurement, _)| measurement)
    }

    fn sample(&self, name: Name, measurement: Option<&Measurement>) -> Option<Sample> {
        let Context { index, plan, hooks, settings, .. } = &self.context;
        let lines = plan.borrow().namespaces.get(&name).map(|planned| planned.decisions).unwrap_or_default();
        let (now, hooks, index) = (jiff::Timestamp::now(), hooks.read(), index.read());
        let namespace = index.namespace(&name)?;
        // It may have been deleted and made again while the source was answering.
        namespace
            .meta
            .as_ref()
            .filter(|meta| self.identified.get(&name).is_some_and(|it| it.uid == meta.uid))?;
        let census =
            NamespaceTotals::of(namespace, now.as_second(), settings.unschedulable_after.as_secs() as i64);
        let wall = PerResource::from_fn(|resource| Some(lines[resource]?.wall));
        let mut reading = totals::reading(namespace, &census, wall, now.as_second());
        if let Some(measurement) = measurement {
            for (resource, used) in
                measurement.pods.total(&name, namespace, now.as_second()).iter().flat_map(|it| it.iter())
            {
                reading.set(Signal::usage(resource), *used);
            }
            for (signal, value) in measurement.namespaces.get(&*name).iter().flat_map(|it| it.iter()) {
                reading.set(signal, value);
            }
        }
        hooks.sample.iter().for_each(|hook| hook(&index, &name, measurement, &mut reading));
        let reading =
            reading.iter().map(|(signal, value)| (signal, value.min(tidemark_features::MAX_VALUE))).collect();
        Some(Sample { namespace: name, unix_millis: now.as_millisecond(), reading })
    }
}

/// Makes Predict answer with the quota and ratio that the plan holds, which know the policy and the budget.
pub(crate) async fn share_decisions(context: Context) {
    let mut plans = context.plan.subscribe();
    while plans.changed().await.is_ok() {
        let (plan, snapshot) = (plans.borrow_and_update().clone(), context.predictor.snapshot());
        if learning(&context).is_none() {
            continue;
        }
        let changed = snapshot.forecasts().filter_map(|(outlook, entry)| {
            let planned =
                plan.namespaces.get(&outlook.name).filter(|it| outlook.uid.as_ref() == Some(&it.uid));
            let decided = PerResource::from_fn(|resource| {
                let (line, (ratio, ratio_reason)) =
                    (planned?.decisions[resource]?, planned?.ratios[resource].clone());
                let quota_reason = Reason { code: line.reason.code().into(), text: line.reason.to_string() };
                Some(Decided { quota: line.quota.to_f64(), quota_reason, ratio, ratio_reason })
            });
            let same = decided.iter().all(|(resource, decided)| decided.as_ref() == entry.decided(resource));
            (!same).then(|| (outlook.name.clone(), decided))
        });
        let changed: Vec<_> = changed.collect();
        if !changed.is_empty()
            && let Err(status) = context.predictor.decide(changed).await
        {
            tracing::warn!("publishing the decisions: {}", status.message());
        }
    }
}
