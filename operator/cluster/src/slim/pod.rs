//! A Pod in about 250 bytes: what its siblings have in common is shared with them.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use tidemark_features::PerResource;
use tidemark_plumbing::versioned::Unreadable;

use super::meta::{Name, Owner, count, ours, seconds};
use super::placement::Placement;
use super::pod_parts::{Shape, Traits};
use super::pool::Pool;
use super::resources::{charged, container_statuses, pod_resources};
use crate::annotations::{original_requests, tide};
use crate::names;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Pending,
    Running,
    /// Succeeded or failed.
    Finished,
}

/// How far an in-place resize has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resize {
    InProgress,
    /// The kubelet has no room now, and will try again.
    Deferred,
    Infeasible,
}

impl Resize {
    fn of(condition: &core::PodCondition) -> Option<Self> {
        match (condition.type_.as_str(), condition.reason.as_deref()) {
            ("PodResizePending", Some("Infeasible")) => Some(Self::Infeasible),
            ("PodResizePending", _) => Some(Self::Deferred),
            ("PodResizeInProgress", _) => Some(Self::InProgress),
            _ => None,
        }
    }
}

/// Times are Unix seconds.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub uid: Box<str>,
    pub shape: Arc<Shape>,
    pub traits: Arc<Traits>,
    pub node: Option<Name>,
    pub phase: Phase,
    pub created: i64,
    /// When it was given its node.
    pub bound_at: i64,
    pub resize: Option<Resize>,
    /// For a terminating Pod, when a quota stops charging it even if it is still there.
    pub charged_until: Option<i64>,
    pub unschedulable_since: Option<i64>,
    /// The resources of which the scheduler found too little on a node that the Pod could otherwise have.
    pub lacks: PerResource<bool>,
    pub restarts: u32,
    pub last_oom_kill: Option<i64>,
}

impl Pod {
    pub fn new(pod: &core::Pod, pool: &mut Pool) -> Self {
        let meta = &pod.metadata;
        let no_spec = Default::default();
        let no_status = Default::default();
        let spec = pod.spec.as_ref().unwrap_or(&no_spec);
        let status = pod.status.as_ref().unwrap_or(&no_status);

        let resources = pool.resources.intern(pod_resources(spec));
        let claimed = original_requests::read(meta);
        let mut newer_format = matches!(claimed, Err(Unreadable::Newer(_)));
        let original = pool.resources.intern(claimed.unwrap_or_default().original(&resources));
        let shape = Shape {
            declared: original.requests(),
            admitted: charged(&resources, status),
            limits: resources.limits(),
            qos: resources.qos(),
            spec: resources,
            original,
        };
        let mut annotations = ours(meta.annotations.as_ref());
        annotations.remove(names::ORIGINAL_REQUESTS);
        if let Some(json) = annotations.get(names::TIDE) {
            newer_format |= matches!(tide::decode(json), Err(Unreadable::Newer(_)));
        }
        let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
        let mut resize_policies = containers.flat_map(|container| container.resize_policy.iter().flatten());
        let traits = Traits {
            owner: Owner::of(meta),
            priority: spec.priority.unwrap_or(0),
            mirror: meta
                .annotations
                .as_ref()
                .is_some_and(|all| all.contains_key("kubernetes.io/config.mirror")),
            local_storage: spec
                .volumes
                .iter()
                .flatten()
                .any(|v| v.empty_dir.is_some() || v.host_path.is_some()),
            placement: Placement::new(pod),
            resize_restarts: resize_policies
                .any(|it| it.resource_name == "cpu" && it.restart_policy != "NotRequired"),
            newer_format,
            labels: ours(meta.labels.as_ref()),
            annotations,
        };

        let created = seconds(meta.creation_timestamp.as_ref()).unwrap_or(0);
        let unschedulable = status.conditions.iter().flatten().find(|condition| {
            condition.type_ == "PodScheduled" && condition.reason.as_deref() == Some("Unschedulable")
        });
        let scheduled =
            status.conditions.iter().flatten().find(|condition| condition.type_ == "PodScheduled");
        let endings = container_statuses(status)
            .flat_map(|container| [&container.state, &container.last_state])
            .filter_map(|state| state.as_ref()?.terminated.as_ref());
        Self {
            uid: meta.uid.as_deref().unwrap_or_default().into(),
            shape: pool.shapes.intern(shape),
            traits: pool.traits.intern(traits),
            node: spec
                .node_name
                .as_deref()
                .filter(|node| !node.is_empty())
                .map(|node| pool.names.intern(node)),
            phase: match status.phase.as_deref() {
                Some("Succeeded" | "Failed") => Phase::Finished,
                Some("Running" | "Unknown") => Phase::Running,
                _ => Phase::Pending,
            },
            created,
            bound_at: scheduled.and_then(|it| seconds(it.last_transition_time.as_ref())).unwrap_or(created),
            resize: status.conditions.iter().flatten().filter_map(Resize::of).max(),
            charged_until: seconds(meta.deletion_timestamp.as_ref())
                .map(|at| at.saturating_add(meta.deletion_grace_period_seconds.unwrap_or(0))),
            unschedulable_since: unschedulable
                .filter(|_| spec.node_name.is_none())
                .map(|condition| seconds(condition.last_transition_time.as_ref()).unwrap_or(created)),
            // The scheduler gives its causes in no other form than this message.
            lacks: PerResource::from_fn(|resource| {
                let message = unschedulable.and_then(|condition| condition.message.as_deref());
                message.is_some_and(|message| message.contains(&format!("Insufficient {resource}")))
            }),
            restarts: container_statuses(status)
                .map(|c| count(Some(c.restart_count)))
                .fold(0, u32::saturating_add),
            last_oom_kill: endings
                .filter(|ending| ending.reason.as_deref() == Some("OOMKilled"))
                .filter_map(|ending| seconds(ending.finished_at.as_ref()))
                .max(),
        }
    }

    pub fn is_terminating(&self) -> bool {
        self.charged_until.is_some()
    }

    /// Whether a quota counts this Pod.
    pub fn is_charged(&self, now: i64) -> bool {
        self.phase != Phase::Finished && self.charged_until.is_none_or(|until| now <= until)
    }

    /// Whether its owner counts this Pod as a replica.
    pub fn is_active(&self) -> bool {
        self.phase != Phase::Finished && !self.is_terminating()
    }
}
