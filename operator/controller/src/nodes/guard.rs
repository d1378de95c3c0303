//! One round over every node: from the index and the measurements to a [`Plan`].

use std::collections::HashMap;

use k8s_openapi::api::core::v1 as core;
use tidemark_cluster::crd::NodePolicyStatus;
use tidemark_cluster::events::{Note, Subject};
use tidemark_cluster::names::TAINTS;
use tidemark_cluster::slim::Name;
use tidemark_features::Resource;
use tidemark_policy::node::heat::Level;
use tidemark_policy::node::inflation::inflate;
use tidemark_predictor::{Attachment, Snapshot};
use tidemark_proto::agent::Orders;

use super::board::Board;
use super::metrics::Figures;
use super::pools::Learners;
use super::relief::{Eviction, Ledger};
use super::survey::{Site, World, survey};
use super::taints;
use super::throttle::Throttles;

const LEDGER: &str = "nodes/evictions";
const LEARNERS: &str = "nodes/ratios";

#[derive(Default)]
pub struct Plan {
    /// The nodes whose taints differ, with the keys that they should have.
    pub taints: Vec<(Name, Vec<&'static str>)>,
    pub evictions: Vec<Eviction>,
    /// The nodes whose allocatable is not what the webhook would make it.
    pub misinflated: Vec<Name>,
    pub orders: HashMap<Name, Orders>,
    /// Those that differ.
    pub statuses: Vec<(String, NodePolicyStatus)>,
    pub notes: Vec<(Subject, Note)>,
    pub board: Board,
    pub figures: Figures,
}

#[derive(Default)]
struct Memory {
    level: Level,
    throttles: Throttles,
    stuck: Option<String>,
}

#[derive(Default)]
pub struct Guard {
    pub ledger: Ledger,
    learners: Learners,
    nodes: HashMap<Name, Memory>,
    inflates: bool,
}

fn about(site: &Site) -> Subject {
    Subject::new::<core::Node>(None, site.name, Some(&site.node.uid))
}

/// How an action reads in a node's mode.
fn worded(site: &Site, action: String) -> String {
    if site.enforced { action } else { format!("Enforce would have: {action}") }
}

fn is_misinflated(world: &World, site: &Site) -> bool {
    let ratio = world.index.node_ratio(site.name, &site.node.labels, world.now);
    Resource::ALL.into_iter().any(|r| {
        let (real, record) = (site.node.real()[r], site.node.inflation[r]);
        (record.is_some() || ratio[r] > 1.0) && {
            let wanted = inflate(r, real, record, ratio[r], world.index.bound(site.name).admitted[r]);
            wanted != record || wanted.map_or(real, |wanted| wanted.inflated) != site.node.allocatable[r]
        }
    })
}

impl Guard {
    pub fn recall(snapshot: &Snapshot, inflates: bool) -> Self {
        Self {
            ledger: snapshot.attached("", LEDGER),
            learners: snapshot.attached("", LEARNERS),
            nodes: HashMap::new(),
            inflates,
        }
    }

    pub fn attachments(&self) -> Vec<Attachment> {
        vec![Attachment::new("", LEDGER, &self.ledger), Attachment::new("", LEARNERS, &self.learners)]
    }

    pub fn plan(&mut self, world: &World) -> Plan {
        let (sites, mut plan) = (survey(world), Plan::default());
        self.nodes.retain(|name, _| world.index.nodes().contains_key(name));
        self.ledger.tidy(world, &sites);
        self.learners.tidy(world);

        // The hottest come first, since evictions are rationed.
        let mut order: Vec<usize> = (0..sites.len()).collect();
        order.sort_by(|a, b| {
            (sites[*b].level.cmp(&sites[*a].level))
                .then(sites[*b].gauge.heat().total_cmp(&sites[*a].gauge.heat()))
        });
        let mut actions = vec![Vec::new(); sites.len()];
        for position in order {
            actions[position] = self.tend(world, &sites, &sites[position], &mut plan);
        }

        let wanted = taints::wanted(&sites, |site| self.ledger.holds(site, world.now));
        for ((site, mut keys), actions) in sites.iter().zip(wanted).zip(&mut actions) {
            actions.extend(keys.iter().map(|key| worded(site, format!("tainted {key}"))));
            keys.retain(|_| site.enforced);
            if TAINTS.iter().any(|key| keys.contains(key) != site.node.taint(key).is_some()) {
                plan.taints.push((site.name.clone(), keys));
            }
            plan.misinflated
                .extend((self.inflates && is_misinflated(world, site)).then(|| site.name.clone()));
            plan.board.0.extend(site.rules.and_then(|_| Some((site.name.clone(), site.posting(world)?))));
            plan.figures.add(site, plan.orders.get(site.name).map_or(0, |orders| orders.throttles.len()));
        }
        for rules in world.index.node_policies().values() {
            let members: Vec<_> = sites
                .iter()
                .zip(&actions)
                .filter(|(site, _)| site.rules.is_some_and(|it| it.name == rules.name))
                .collect();
            let status = self.learners.status(world, rules, &members, self.inflates);
            plan.statuses.extend((status != rules.status).then(|| (rules.name.clone(), status)));
        }
        plan.figures.ceiling = world.index.stepped_caps(tidemark_policy::ratio::HIGHEST_CAPS, world.now);
        plan
    }

    /// Throttles and relieves one node, and returns what is being done to it.
    fn tend(&mut self, world: &World, sites: &[Site], site: &Site, plan: &mut Plan) -> Vec<String> {
        let (memory, mut actions) = (self.nodes.entry(site.name.clone()).or_default(), Vec::new());
        let before = std::mem::replace(&mut memory.level, site.level);
        let capped = memory.throttles.revise(world, site);
        let Some(rules) = site.valid_rules() else { return actions };
        let note = match site.level {
            level if level == before => None,
            Level::Critical => Some(Note::warning("NodeCritical", site.gauge.to_string())),
            Level::Hot => Some(Note::warning("NodeHot", site.gauge.to_string())),
            Level::Cool => (before >= Level::Hot).then(|| Note::normal("NodeCool", site.gauge.to_string())),
            Level::Unknown => Some(Note::warning(
                "NodeUnmeasured",
                "no fresh measurement, so nothing is done about its heat",
            )),
        };
        plan.notes.extend(note.map(|note| (about(site), note)));

        for (position, caps) in capped.into_iter().filter(|_| site.enforced) {
            let guest = site.guests[position];
            let parts: Vec<_> =
                caps.iter().filter_map(|(r, cap)| Some(format!("{} of {r}", r.show((*cap)?)))).collect();
            let message = format!(
                "held to {}, while the node {} is {} ({})",
                parts.join(" and "),
                site.name,
                site.level.name(),
                site.gauge
            );
            plan.notes.push((
                Subject::new::<core::Pod>(Some(guest.namespace_name), guest.name, Some(&guest.pod.uid)),
                Note::warning("Throttled", message),
            ));
        }
        if memory.throttles.count() > 0 {
            actions.push(worded(site, format!("throttled {} Pods", memory.throttles.count())));
            let error = site
                .watched
                .map(|watched| &watched.sighting.throttle_error)
                .filter(|error| !error.is_empty());
            actions.extend(error.map(|error| format!("the agent cannot throttle: {error}")));
            plan.orders.extend(site.enforced.then(|| (site.name.clone(), memory.throttles.orders())));
        }

        let waits = site.level != Level::Critical
            && memory.throttles.is_in_grace(rules.spec.throttle.grace_seconds, world.now);
        let relief = if rules.spec.relief.enabled && !waits {
            self.ledger.relieve(world, sites, site, rules)
        } else {
            Ok(None)
        };
        let stuck = relief.as_ref().err().cloned();
        plan.evictions.extend(relief.ok().flatten());
        if let Some(why) = stuck.as_ref().filter(|why| memory.stuck.as_ref() != Some(why)) {
            plan.notes.push((about(site), Note::warning("ReliefStuck", why)));
        }
        actions.extend(stuck.clone());
        memory.stuck = stuck;
        actions
    }
}
