//! Each NodePolicy's nodes as a pool: its learned ratio, its pressure and its status.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidemark_cluster::crd::{Condition, Mode, NodeAttention, NodePolicyStatus, PoolRatio, rfc3339};
use tidemark_cluster::slim::NodeRules;
use tidemark_features::{PerResource, Resource, Slot};
use tidemark_policy::node::heat::Level;
use tidemark_policy::node::inflation::Learner;
use tidemark_policy::node::{load, pressure, sum};

use super::survey::{Site, World};

const MAX_ATTENTION: usize = 50;

/// By the policy's UID.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Learners(BTreeMap<String, PerResource<Learner>>);

fn ready(world: &World, rules: &NodeRules, status: &NodePolicyStatus, inflates: bool) -> Condition {
    let (holds, reason, message) = match &rules.thresholds {
        Err(error) => (false, "Invalid", format!("{error}; its nodes are left alone")),
        _ if world.index.is_paused() => (true, "Paused", "nothing is done until `tidemark resume`".into()),
        _ if status.nodes == 0 => (true, "NoNodes", "it governs no node".into()),
        _ if rules.spec.oversell.enabled && !inflates => (
            false,
            "NoWebhook",
            "overselling needs the webhook; start the operator with --webhook-url".into(),
        ),
        _ if rules.spec.mode == Mode::Observe => (true, "Observing", "deciding, but doing nothing".into()),
        _ => (true, "Enforcing", "see status.attention".into()),
    };
    Condition::new("Ready", holds, reason, message)
}

fn measured(status: &NodePolicyStatus) -> Condition {
    match status.nodes - status.measured {
        0 => Condition::new("Measured", true, "Fresh", "every node has a fresh measurement"),
        count => Condition::new(
            "Measured",
            false,
            "NoUsage",
            format!(
                "{count} nodes have no fresh measurement, from the agent or metrics.k8s.io, so their heat is unknown"
            ),
        ),
    }
}

/// Written at most twenty times in a recovery, and dropped after it.
fn pressed_at(rules: &NodeRules, status: &NodePolicyStatus, now: i64) -> Option<i64> {
    let (spec, before) = (rules.spec.cap_stepping, rules.pressed_at());
    let (recovery, share) = (i64::from(spec.recovery_seconds), f64::from(spec.hot_nodes_percent) / 100.0);
    match pressure::is_pressed((status.hot + status.critical) as usize, status.measured as usize, share) {
        _ if !spec.enabled => None,
        true => before.filter(|at| now - at < recovery / 20).or(Some(now)),
        false => before.filter(|at| now - at < recovery),
    }
}

impl Learners {
    pub fn tidy(&mut self, world: &World) {
        self.0.retain(|uid, _| world.index.node_policies().values().any(|rules| rules.uid == *uid));
    }

    fn ratio(&mut self, world: &World, rules: &NodeRules, sites: &[&Site], resource: Resource) -> PoolRatio {
        let (learner, slot) =
            (&mut self.0.entry(rules.uid.clone()).or_default()[resource], Slot::containing(world.now * 1000));
        let measured: Vec<_> = sites.iter().filter_map(|site| Some((site, site.watched?))).collect();
        // The sum over a few nodes would pass for a fall in usage.
        if !measured.is_empty() && 10 * measured.len() >= 9 * sites.len() {
            let used = sum(measured.iter().map(|(site, _)| site.gauge.used))[resource];
            let requested =
                sum(measured.iter().map(|(site, _)| load(world.index.bound(site.name).admitted)))[resource];
            let pressures =
                measured.iter().filter_map(|(site, watched)| watched.pressure(world.now, &site.limits));
            let pressure = pressures.sum::<f64>() / measured.len() as f64;
            learner.observe(
                slot,
                used,
                requested,
                pressure,
                rules.limits().hot[resource],
                rules.pool_ratio(resource),
            );
        }
        let learned = learner.decide(slot, rules.ratio_cap(resource));
        match rules.ratio(resource).fixed {
            Some(_) => PoolRatio { ratio: rules.pool_ratio(resource), reason: "Pinned".into() },
            None => PoolRatio { ratio: learned.ratio, reason: learned.reason.code().into() },
        }
    }

    /// `members` are its nodes, each with what is done to it.
    pub fn status(
        &mut self,
        world: &World,
        rules: &NodeRules,
        members: &[(&Site, &Vec<String>)],
        inflates: bool,
    ) -> NodePolicyStatus {
        let sites: Vec<&Site> = members.iter().map(|(site, _)| *site).collect();
        let count = |level| sites.iter().filter(|site| site.level == level).count() as i64;
        let mut notable: Vec<_> = members
            .iter()
            .filter(|(site, actions)| site.level != Level::Cool || !actions.is_empty())
            .collect();
        notable.sort_by_key(|(site, _)| std::cmp::Reverse(site.level));
        let attention = notable.iter().take(MAX_ATTENTION).map(|(site, actions)| NodeAttention {
            node: site.name.to_string(),
            level: site.level.name().into(),
            actions: (*actions).clone(),
        });
        let [cpu, memory] = Resource::ALL.map(|resource| Some(self.ratio(world, rules, &sites, resource)));
        let mut status = NodePolicyStatus {
            nodes: sites.len() as i64,
            measured: sites.len() as i64 - count(Level::Unknown),
            hot: count(Level::Hot),
            critical: count(Level::Critical),
            cpu,
            memory,
            attention: attention.collect(),
            ..NodePolicyStatus::default()
        };
        status.last_pressure_time = pressed_at(rules, &status, world.now).map(rfc3339);
        let conditions = [ready(world, rules, &status, inflates), measured(&status)];
        status.conditions = conditions
            .map(|it| Condition {
                observed_generation: rules.generation,
                ..it.dated(&rules.status.conditions, world.now)
            })
            .into();
        status
    }
}
