//! The caps on one node's Pods, from round to round.

use std::collections::BTreeMap;

use tidemark_policy::node::Load;
use tidemark_policy::node::heat::Level;
use tidemark_policy::node::throttle::{self, Caps};
use tidemark_proto::agent::{Orders, Throttle};

use super::survey::{Site, World};

#[derive(Debug, Default)]
pub struct Throttles {
    /// By UID, with the cores that the Pod wanted when it was capped.
    caps: BTreeMap<String, (Caps, f64)>,
    since: i64,
    revised: i64,
}

impl Throttles {
    /// Returns the Pods that are newly capped, by their position among the guests.
    pub fn revise(&mut self, world: &World, site: &Site) -> Vec<(usize, Caps)> {
        let by_agent = site.watched.is_some_and(|watched| watched.sighting.by_agent);
        let Some(rules) = site.valid_rules().filter(|rules| rules.spec.throttle.enabled && by_agent) else {
            self.caps.clear();
            return Vec::new();
        };
        let spec = &rules.spec.throttle;
        let due = if self.caps.is_empty() {
            site.level >= Level::Hot
        } else {
            world.now - self.revised >= spec.grace_seconds.into()
        };
        if !due {
            return Vec::new();
        }
        let mut gauge = site.gauge;
        let residents = site.guests.iter().map(|guest| {
            let mut resident = site.resident(world, rules, guest);
            if let Some((caps, wanted)) = self.caps.get(&*guest.pod.uid) {
                let demand = throttle::demand(resident.used.cpu, caps.cpu, *wanted);
                gauge = gauge.plus(Load { cpu: demand - resident.used.cpu, memory: 0.0 });
                resident.used.cpu = demand;
            }
            resident
        });
        let residents: Vec<_> = residents.collect();
        let caps = throttle::caps(&gauge, &site.limits, &residents, f64::from(spec.floor_percent) / 100.0);
        let (before, mut new) = (std::mem::take(&mut self.caps), Vec::new());
        for (position, caps) in caps.into_iter().enumerate().filter(|(_, caps)| *caps != Caps::default()) {
            let uid = &*site.guests[position].pod.uid;
            new.extend((!before.contains_key(uid)).then_some((position, caps)));
            self.caps.insert(uid.into(), (caps, residents[position].used.cpu));
        }
        self.since = if before.is_empty() { world.now } else { self.since };
        self.revised = world.now;
        new
    }

    pub fn count(&self) -> usize {
        self.caps.len()
    }

    /// Whether the caps still have time to work, before relief evicts.
    pub fn is_in_grace(&self, grace: u32, now: i64) -> bool {
        !self.caps.is_empty() && now - self.since < grace.into()
    }

    pub fn orders(&self) -> Orders {
        let order = |(uid, (caps, _)): (&String, &(Caps, f64))| Throttle {
            pod_uid: uid.clone(),
            cpu_cores: caps.cpu,
            memory_high_bytes: caps.memory,
        };
        Orders { throttles: self.caps.iter().map(order).collect() }
    }
}
