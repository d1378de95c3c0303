//! Makes Predict answer with the quota and ratio of the plan, which know the policy and the budget.

use std::sync::Arc;

use tidemark_plumbing::supervisor::while_waiting;
use tidemark_state::decisions::{Decisions, Explanation, PublishedDecision};
use tidemark_state::sections::{NamespaceSection, SectionUpdate};

use crate::context::Context;

pub(crate) async fn run(context: Context) {
    let mut plans = context.plan.subscribe();
    while while_waiting(plans.changed()).await.is_ok() {
        let plan = plans.borrow_and_update().clone();
        if context.writable().is_none() {
            continue;
        }
        let snapshot = context.state.snapshot();
        let updates = snapshot.forecasts().filter_map(|(forecast, entry)| {
            let planned =
                plan.namespaces.get(&forecast.name).filter(|it| forecast.uid.as_ref() == Some(&it.uid));
            let decisions = Decisions::from_fn(|resource| {
                let quota = planned?.decisions[resource].as_ref()?;
                let (ratio, ratio_reason) = planned?.ratios[resource].clone();
                Some(PublishedDecision {
                    quota: quota.quota.to_f64(),
                    quota_reason: Explanation { text: quota.message(), ..quota.reason.into() },
                    ratio,
                    ratio_reason,
                })
            });
            if decisions == *entry.sections.decisions {
                return None;
            }
            Some(SectionUpdate::Namespace(
                forecast.name.clone(),
                NamespaceSection::Decisions(Arc::new(decisions)),
            ))
        });
        context.set_sections(&snapshot, updates.collect()).await;
    }
}
