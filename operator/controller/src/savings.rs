//! Adds each sample to the savings of the namespaces that a policy selects.

use std::time::Instant;

use tidemark_cluster::slim::Name;
use tidemark_features::PerResource;
use tidemark_predictor::savings::{Amounts, accrue};

use crate::Context;
use crate::eligibility::Split;

/// The savings go to every replica, so on a large cluster they are brought up to date less often.
const NAMESPACES_PER_SECOND: f64 = 50.0;

pub(crate) async fn run(context: Context) {
    let (mut usage, mut last) = (context.usage.subscribe(), None::<(u64, Instant)>);
    while usage.changed().await.is_ok() {
        let (measurement, plan) = (usage.borrow_and_update().clone(), context.plan.borrow().clone());
        let Some(term) = context.writable() else { continue };
        let elapsed = last.filter(|(then, _)| *then == term).map(|(_, at)| at.elapsed().as_secs_f64());
        if elapsed.is_some_and(|seconds| seconds < plan.namespaces.len() as f64 / NAMESPACES_PER_SECOND) {
            continue;
        }
        last = Some((term, Instant::now()));
        let Some(hours) = elapsed.map(|seconds| seconds / 3600.0) else { continue };
        let (snapshot, now) = (context.predictor.snapshot(), tidemark_cluster::now());
        let one = |name: &Name| {
            let (index, census) = (context.index.read(), &plan.namespaces[name].totals);
            let used = measurement.as_ref().and_then(|it| it.pods.total(name, index.namespace(name)?, now));
            let split = Split::of(&index, name, None);
            let amounts = PerResource::from_fn(|r| Amounts {
                declared: census.declared[r] + census.terminating[r],
                admitted: census.admitted[r],
                used: used.map_or(0.0, |used| used[r]),
                exempt: split.exempt[r].values().sum(),
            });
            accrue(&snapshot, name, now, hours, amounts)
        };
        context.attach(tokio::task::block_in_place(|| plan.namespaces.keys().flat_map(one).collect())).await;
    }
}
