//! Chooses evictions, and remembers them, so that nothing is evicted twice over or moved back.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use tidemark_cluster::events::Subject;
use tidemark_cluster::names::{TAINT_CRITICAL, TAINT_RELIEVING};
use tidemark_cluster::slim::{Name, NodeRules};
use tidemark_features::Resource;
use tidemark_policy::node::heat::Level;
use tidemark_policy::node::relief::{self, Cause, Haven, Source, Spared, Verdict};
use tidemark_policy::node::{Load, load, sum};

use super::survey::{Guest, Site, World};

/// For how long after a Pod has gone its node's figures may still hold its load.
const LAG_SECONDS: i64 = 20;
/// When a refused eviction is tried again.
const RETRY_SECONDS: i64 = 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Move {
    uid: String,
    workload: String,
    policy: String,
    from: Name,
    to: Option<Name>,
    enforced: bool,
    at: i64,
    /// When the Pod was last seen on its node.
    seen: i64,
    used: Load,
    arriving: Load,
    requests: Load,
}

#[derive(Clone, Debug)]
pub struct Eviction {
    pub namespace: Name,
    pub pod: Name,
    pub uid: String,
    pub node: Name,
    pub enforced: bool,
    pub reason: String,
    pub workload: Option<Subject>,
    /// The namespace and name of the waiting Pod that it makes way for.
    pub yields_to: Option<(Name, Name)>,
}

/// The moves are stored, so that a new leader keeps the holds, the rate limits and the cooldowns.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    moves: Vec<Move>,
    #[serde(skip)]
    refused: HashMap<String, (i64, Spared)>,
}

/// Whether the scheduler could put the Pod on `to`, as far as can be told.
fn may_land(world: &World, guest: &Guest, from: Option<&Site>, to: &Site) -> bool {
    let placement = &guest.pod.traits.placement;
    let siblings = || {
        let others = guest.namespace.pods.values().filter(|it| {
            it.is_active() && it.uid != guest.pod.uid && it.traits.owner == guest.pod.traits.owner
        });
        others.filter_map(|it| world.index.nodes().get(it.node.as_ref()?))
    };
    !placement.special
        && placement.admits(to.name, to.node)
        && placement
            .within
            .iter()
            .all(|key| from.is_some_and(|from| from.node.labels.get(key) == to.node.labels.get(key)))
        && placement
            .apart
            .iter()
            .all(|key| siblings().all(|node| node.labels.get(key) != to.node.labels.get(key)))
}

fn is_closed(site: &Site) -> bool {
    [TAINT_CRITICAL, TAINT_RELIEVING].iter().any(|key| site.node.taint(key).is_some())
}

/// The highest Pod that would fit this node, and waits only because of Tidemark's taints.
fn waiting<'a>(world: &World<'a>, site: &Site) -> Option<Guest<'a>> {
    let free = site.free(world.index);
    let pending = Guest::all(world.index).filter(|guest| {
        guest.pod.unschedulable_since.is_some()
            && guest.pod.is_active()
            && !guest.pod.traits.placement.never_preempts
            && Resource::ALL.into_iter().all(|r| guest.pod.shape.admitted[r].to_f64() <= free[r])
            && may_land(world, guest, None, site)
    });
    pending.max_by_key(|guest| guest.pod.traits.priority)
}

fn stuck(reasons: &[Spared]) -> String {
    let mut counts = BTreeMap::<Spared, usize>::new();
    reasons.iter().for_each(|reason| *counts.entry(*reason).or_default() += 1);
    let parts: Vec<_> = counts.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    format!(
        "no Pod can be evicted ({})",
        if parts.is_empty() { "there is none".into() } else { parts.join(", ") }
    )
}

impl Ledger {
    pub fn tidy(&mut self, world: &World, sites: &[Site]) {
        let now = world.now;
        self.refused.retain(|_, (until, _)| now < *until);
        self.moves.retain_mut(|entry| {
            let Some(site) =
                sites.binary_search_by(|site| site.name.cmp(&entry.from)).ok().map(|at| &sites[at])
            else {
                return false;
            };
            let Some(spec) =
                site.rules.map(|rules| &rules.spec.relief).filter(|_| site.enforced == entry.enforced)
            else {
                return false;
            };
            if site.guests.iter().any(|guest| *guest.pod.uid == entry.uid) {
                entry.seen = now;
            }
            // A Pod that hangs on its way out does not keep its node closed for ever.
            now - entry.at < i64::from(spec.cooldown_seconds.max(60)) + i64::from(spec.hold_seconds)
        });
    }

    pub fn holds(&self, site: &Site, now: i64) -> bool {
        let spec = site.valid_rules().map(|rules| &rules.spec.relief).filter(|spec| spec.enabled);
        spec.is_some_and(|spec| {
            self.moves.iter().any(|it| it.from == *site.name && now - it.seen <= spec.hold_seconds.into())
        })
    }

    /// Forgets an eviction that did not happen.
    pub fn take_back(&mut self, eviction: &Eviction, why: Spared, now: i64) {
        self.moves.retain(|entry| entry.uid != eviction.uid);
        self.refused.insert(eviction.uid.clone(), (now + RETRY_SECONDS, why));
    }

    fn haven(&self, world: &World, site: &Site) -> Option<Haven> {
        let open = site.level == Level::Cool
            && site.is_schedulable()
            && !is_closed(site)
            && !self.holds(site, world.now);
        (open && site.guests.len() < site.node.max_pods).then(|| {
            let coming = || {
                self.moves
                    .iter()
                    .filter(|it| it.to.as_ref() == Some(site.name) && world.now - it.at <= site.limits.settle)
            };
            let (free, claimed) = (site.free(world.index), sum(coming().map(|it| it.requests)));
            let gauge = site.gauge.plus(site.placed).plus(sum(coming().map(|it| it.arriving)));
            Haven { gauge, free: Load::from_fn(|r| free[r] - claimed[r]), limits: site.limits }
        })
    }

    /// The load and the requests that are on their way off a node.
    fn leaving(&self, world: &World, site: &Site) -> (Load, Load) {
        let measured_at = site.watched.map_or(0, |watched| watched.sighting.at);
        let mut leaving: HashMap<&str, (Load, Load)> = HashMap::new();
        for entry in
            self.moves.iter().filter(|it| it.from == *site.name && measured_at <= it.seen + LAG_SECONDS)
        {
            leaving.insert(&entry.uid, (entry.used, entry.requests));
        }
        for guest in site.guests.iter().filter(|guest| guest.pod.is_terminating()) {
            let (used, before) = (
                site.used(world, guest).unwrap_or_default(),
                leaving.get(&*guest.pod.uid).copied().unwrap_or_default().0,
            );
            leaving.insert(
                &guest.pod.uid,
                (Load::from_fn(|r| used[r].max(before[r])), load(guest.pod.shape.admitted)),
            );
        }
        (sum(leaving.values().map(|it| it.0)), sum(leaving.values().map(|it| it.1)))
    }

    fn is_rate_limited(&self, site: &Site, rules: &NodeRules, now: i64) -> bool {
        let recent = || self.moves.iter().filter(|it| now - it.at < 60 && it.policy == rules.name);
        recent().count() >= rules.spec.relief.max_evictions_per_minute as usize
            || recent().filter(|it| it.from == *site.name).count()
                >= rules.spec.relief.max_evictions_per_node_per_minute as usize
    }

    /// The next eviction from a node, or why there can be none. `Ok(None)` if it needs none.
    pub fn relieve(
        &mut self,
        world: &World,
        sites: &[Site],
        site: &Site,
        rules: &NodeRules,
    ) -> Result<Option<Eviction>, String> {
        let (now, owed) = (world.now, world.owed.get(site.name).filter(|_| site.level == Level::Cool));
        if site.level < Level::Hot && owed.is_none() {
            return Ok(None);
        }
        let waiter =
            (site.level == Level::Critical && is_closed(site)).then(|| waiting(world, site)).flatten();
        let (load_leaving, requests_leaving) = self.leaving(world, site);
        let cause = match (owed, waiter) {
            (Some(cores), _) => Cause::Room(cores - requests_leaving.cpu),
            (None, Some(waiter)) => Cause::Yield(waiter.pod.traits.priority),
            (None, None) => Cause::Heat,
        };
        let source = Source { gauge: relief::without(site.gauge, load_leaving), limits: site.limits, cause };
        let cooling = |workload: String| {
            self.moves.iter().filter(move |it| {
                it.workload == workload && now - it.at < rules.spec.relief.cooldown_seconds.into()
            })
        };
        let staying = site
            .guests
            .iter()
            .filter(|guest| guest.pod.is_active() && self.moves.iter().all(|it| it.uid != *guest.pod.uid));
        let guests: Vec<&Guest> = staying.collect();
        let resident = |guest: &&Guest| {
            let mut resident = site.resident(world, rules, guest);
            let refused = self.refused.get(&*guest.pod.uid).map(|(_, why)| *why);
            let moved = cooling(guest.workload())
                .any(|it| guest.pod.created >= it.at - LAG_SECONDS && it.from != *site.name);
            resident.spared = resident.spared.or(refused).or(moved.then_some(Spared::JustMoved));
            resident
        };
        let residents: Vec<_> = guests.iter().map(resident).collect();
        let others = sites.iter().filter(|other| other.name != site.name);
        let (open, havens): (Vec<&Site>, Vec<Haven>) =
            others.filter_map(|other| Some((other, self.haven(world, other)?))).unzip();
        let lands = |pod: usize, haven: usize| {
            may_land(world, guests[pod], Some(site), open[haven])
                && cooling(guests[pod].workload()).all(|it| it.from != *open[haven].name)
        };
        let (position, short, to, arriving) = match relief::next(&source, &residents, &havens, lands) {
            Verdict::Relieved => return Ok(None),
            Verdict::Stuck(reasons) => return Err(stuck(&reasons)),
            _ if self.is_rate_limited(site, rules, now) => {
                return Err("evictions wait for the rate limit".into());
            }
            Verdict::Evict { pod, short, to, arriving } => {
                (pod, short, to.map(|at| open[at].name.clone()), arriving)
            }
        };
        let (guest, resident) = (guests[position], &residents[position]);
        let why = match cause {
            Cause::Room(_) => {
                format!("Pods of the node {} need their CPU requests back, and it has no room", site.name)
            }
            _ => format!("the node {} is {} ({})", site.name, site.level.name(), site.gauge),
        };
        let place = to.as_ref().map_or_else(
            || "a Pod of higher priority waits for the node".to_owned(),
            |to| format!("there is room on {to}"),
        );
        let (used, requested) = (short.show(resident.used[short]), short.show(resident.requests[short]));
        self.moves.push(Move {
            uid: guest.pod.uid.to_string(),
            workload: guest.workload(),
            policy: rules.name.clone(),
            from: site.name.clone(),
            to,
            enforced: site.enforced,
            at: now,
            seen: now,
            used: resident.used,
            arriving,
            requests: resident.requests,
        });
        let root = guest.pod.traits.owner.as_ref().map(|owner| guest.namespace.root(owner));
        let workload = root.and_then(|root| {
            let group = match root.kind.as_str() {
                "Job" => "batch/v1",
                "ReplicationController" => "v1",
                _ => "apps/v1",
            };
            Some(Subject::named(
                group,
                &root.kind,
                guest.namespace_name,
                &root.name,
                &guest.namespace.workload(root)?.uid,
            ))
        });
        Ok(Some(Eviction {
            namespace: guest.namespace_name.clone(),
            pod: guest.name.clone(),
            uid: guest.pod.uid.to_string(),
            node: site.name.clone(),
            enforced: site.enforced,
            reason: format!(
                "{why}; the Pod {} ranks lowest of those that can move, using {used} of {short} with a request of {requested}; {place}",
                guest.name
            ),
            workload,
            yields_to: waiter
                .filter(|it| it.pod.traits.priority > resident.rank.priority)
                .map(|it| (it.namespace_name.clone(), it.name.clone())),
        }))
    }
}
