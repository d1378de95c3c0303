//! Learns a namespace again from what its windows hold, without some of that.
//!
//! The windows have the last day by the slot, and the rest of the week as each hour's peak. So what is
//! learned again is a little coarser than before, and on the high side.

use std::ops::RangeInclusive;

use tidemark_features::{HOUR, Reading, Resource, Signal, Slot, WEEK, Windows};

use crate::shared_models::SharedModels;
use crate::tenant::Tenant;

/// A slot's value as well as the windows know it. An hour's peak may be the very value to forget.
fn remembered(windows: &Windows, slot: Slot, forgotten: &RangeInclusive<Slot>) -> Option<f64> {
    if let Some(value) = windows.slots.get(slot.0) {
        return Some(value.into());
    }
    let hour = slot.hour();
    let is_known_by_slot = windows.slots.max(hour * HOUR..=(hour + 1) * HOUR - 1).is_some();
    let is_in_doubt = (forgotten.start().hour()..=forgotten.end().hour()).contains(&hour);
    if is_known_by_slot || is_in_doubt {
        return None;
    }
    windows.hours.get(hour).map(f64::from)
}

pub(crate) fn without_span(
    tenant: &Tenant,
    forgotten: &RangeInclusive<Slot>,
    shared: &SharedModels,
) -> Tenant {
    let blank = Tenant::new(tenant.name().clone(), shared.registry.len());
    let mut relearned = Tenant { uid: tenant.uid.clone(), caps: tenant.caps, ..blank };
    // On this copy every slot is long past, so it teaches nothing that namespaces share.
    let far_ahead = Some(Slot(i64::MAX / 2));
    let mut shared = SharedModels { round: far_ahead, now: far_ahead, ..shared.clone() };

    let last = tenant.closed.unwrap_or_default();
    for slot in (last.0 - WEEK..=last.0).map(Slot).filter(|slot| !forgotten.contains(slot)) {
        let mut reading = Reading::default();
        for (resource, state) in tenant.resources.iter() {
            for (signal, series) in
                [(Signal::usage(resource), &state.usage), (Signal::requests(resource), &state.demand)]
            {
                if let Some(value) = remembered(series.windows(), slot, forgotten) {
                    reading.set(signal, value);
                }
            }
        }
        if !reading.is_empty() {
            relearned.step(&mut shared, slot, &reading).ok();
        }
    }
    for resource in Resource::ALL {
        // Distress is no sample, and stays.
        relearned.resources[resource].ratio_state.withheld = tenant.resources[resource].ratio_state.withheld;
    }
    relearned.open = tenant.open.clone().filter(|open| !forgotten.contains(&open.slot));
    relearned
}
