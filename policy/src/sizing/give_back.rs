//! What a running Pod gets back once its workload has suffered.

use tidemark_features::Resource;

use super::size::{SizeReason, WorkloadSizing};
use crate::pod::{PodResources, Role};

/// The Pod as it is `present`, with each request of this resource raised to its size where distress or a
/// kill has raised that. None goes above what is `declared`. `now` is in Unix seconds.
pub fn given_back(
    present: &PodResources,
    declared: &PodResources,
    resource: Resource,
    sizing: &WorkloadSizing,
    now: i64,
) -> PodResources {
    let sizing = WorkloadSizing { has_started: true, ..*sizing };
    let mut after = present.clone();
    for (container, original) in after.containers.iter_mut().zip(&declared.containers) {
        // An init container has ended, and cannot be resized.
        let Some(declared) = original.resources.requests[resource].filter(|_| container.role != Role::Init)
        else {
            continue;
        };
        let size = sizing.size(&container.name, resource, declared, now);
        if matches!(size.reason, SizeReason::Distress | SizeReason::Killed) {
            let request = &mut container.resources.requests[resource];
            *request = (*request).max(Some(size.quantity(resource).min(declared)));
        }
    }
    after
}
