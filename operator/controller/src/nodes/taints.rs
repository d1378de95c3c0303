//! Which of Tidemark's taints each node should have.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Taint;
use tidemark_cluster::names::{TAINT_CRITICAL, TAINT_HOT, TAINT_RELIEVING};
use tidemark_policy::node::heat::Level;
use tidemark_policy::node::steering::{self, Door};

use super::survey::Site;

pub fn taint(key: &str) -> Taint {
    let effect = if key == TAINT_HOT { "PreferNoSchedule" } else { "NoSchedule" };
    Taint { key: key.into(), effect: effect.into(), ..Taint::default() }
}

pub fn relieving() -> Taint {
    taint(TAINT_RELIEVING)
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Group<'a> {
    Pool(&'a str),
    /// The nodes with the same other taints, which take the same Pods.
    Tainted(Vec<(&'a str, Option<&'a str>)>),
}

/// The keys for each site, in any mode. `held` says whether relief keeps a node closed.
pub fn wanted(sites: &[Site], held: impl Fn(&Site) -> bool) -> Vec<Vec<&'static str>> {
    let level = |site: &Site| match site
        .valid_rules()
        .is_some_and(|it| it.spec.steering.enabled && it.spec.steering.taints)
    {
        true => steering::level(site.level, &site.gauge, site.placed, &site.limits),
        false => Level::Unknown,
    };
    let mut pools = HashMap::<&str, usize>::new();
    for rules in sites.iter().filter(|site| site.is_schedulable()).filter_map(|site| site.rules) {
        *pools.entry(&rules.name).or_default() += 1;
    }
    let doors = sites.iter().map(|site| {
        let mut barriers: Vec<_> =
            site.node.foreign_barriers().map(|it| (it.key.as_str(), it.value.as_deref())).collect();
        barriers.sort_unstable();
        let pool = site.rules.map(|rules| rules.name.as_str()).filter(|name| pools.get(name) > Some(&1));
        let groups = pool.map(Group::Pool).into_iter().chain([Group::Tainted(barriers)]);
        // A node that is shut for another reason is no way in for its groups.
        let groups = groups.filter(|_| site.is_schedulable() && !held(site)).collect();
        Door { groups, close: level(site) == Level::Critical, heat: site.gauge.heat() }
    });
    let mut doors: Vec<_> = doors.collect();
    steering::keep_one_open(&mut doors);
    let keys = |(site, door): (&Site, &Door<Group>)| {
        let all = [
            (level(site) >= Level::Hot, TAINT_HOT),
            (door.close, TAINT_CRITICAL),
            (held(site), TAINT_RELIEVING),
        ];
        all.into_iter().filter_map(|(wanted, key)| wanted.then_some(key)).collect()
    };
    sites.iter().zip(&doors).map(keys).collect()
}
