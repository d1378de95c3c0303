//! A workload that lacks Pods, and whether a quota is why.
//!
//! A refused Pod leaves no object, and its owner retries without end. So refusals are never counted:
//! they only say why replicas are missing, and the missing replicas are the demand.

use std::collections::BTreeMap;

use tidemark_cluster::index::Namespace;
use tidemark_cluster::slim::{Keyed, Kind, Owner, Quota, Refusal, Shape, Workload, request_keys};
use tidemark_features::{Quantity, Resource};
use tidemark_policy::pod::PodResources;

use super::{Totals, totals};

/// A controller's back-off reaches 1,000 s, so one that is still refused reports it within this time.
const REPORT_SECONDS: i64 = 1200;

/// The key of a quota that has no room for the next Pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub quota: String,
    pub key: String,
}

impl Obstacle {
    /// The resource whose requests this key limits.
    pub fn requests(&self) -> Option<Resource> {
        Resource::ALL.into_iter().find(|resource| request_keys(*resource).contains(&self.key.as_str()))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Waiting {
    pub owner: Owner,
    pub pods: u32,
    /// The declared requests of one.
    pub size: Totals,
    /// Whether the owner has reported a refusal.
    pub reported: bool,
    /// Empty when the next Pod would be admitted.
    pub obstacles: Vec<Obstacle>,
    /// Whether more room for requests is, or was, what it waits for.
    pub is_demand: bool,
}

fn exceeded<'a>(name: &'a str, quota: &'a Quota, pod: &'a Keyed) -> impl Iterator<Item = Obstacle> + 'a {
    let over = |(key, amount): &(&String, &Quantity)| {
        let used = quota.used.get(key).unwrap_or_default();
        **amount > Quantity::ZERO && quota.enforced.get(key).is_some_and(|hard| used + **amount > hard)
    };
    pod.0.iter().filter(over).map(move |(key, _)| Obstacle { quota: name.into(), key: key.clone() })
}

/// What a quota would charge for the next Pod, by key.
fn charge(template: &PodResources, sibling: Option<&Shape>) -> Keyed {
    let one = Quantity::from_units(1);
    let mut keys = BTreeMap::from([("pods".to_owned(), one), ("count/pods".to_owned(), one)]);
    for resource in Resource::ALL {
        let requests = sibling.map_or_else(|| template.requests(), |shape| shape.admitted)[resource];
        keys.extend(request_keys(resource).map(|key| (key.to_owned(), requests)));
        keys.insert(format!("limits.{resource}"), template.limits()[resource]);
    }
    Keyed(keys)
}

impl Waiting {
    pub(super) fn new(
        namespace: &Namespace,
        owner: Owner,
        workload: &Workload,
        pods: u32,
        template: &PodResources,
        sibling: Option<&Shape>,
        now: i64,
    ) -> Self {
        let events = namespace.refusals.values().filter(|e| e.owner == owner && now - e.at < REPORT_SECONDS);
        let report = events.max_by_key(|event| event.at).map(|event| &event.refusal);
        let mut size = totals(template.requests());
        super::raise(&mut size, sibling.map(|shape| totals(shape.declared)).unwrap_or_default(), 1);
        let report = report.or(workload.refusal.as_deref());
        Self::judged(namespace, owner, pods, size, &charge(template, sibling), report)
    }

    /// Owners that Tidemark does not watch have no known replicas, so each counts as one Pod.
    pub(super) fn of_unknown_kinds(namespace: &Namespace, now: i64) -> Vec<Self> {
        let events = namespace.refusals.values();
        let events = events.filter(|e| Kind::named(&e.owner.kind).is_none() && now - e.at < REPORT_SECONDS);
        let reports: BTreeMap<_, _> = events.map(|event| (&event.owner, &event.refusal)).collect();
        let judge = |(owner, report): (&Owner, _)| {
            Self::judged(namespace, owner.clone(), 1, Totals::default(), &Keyed::default(), Some(report))
        };
        reports.into_iter().map(judge).filter(|waiting| !waiting.obstacles.is_empty()).collect()
    }

    fn judged(
        namespace: &Namespace,
        owner: Owner,
        pods: u32,
        mut size: Totals,
        charge: &Keyed,
        report: Option<&Refusal>,
    ) -> Self {
        // Events are throttled, so the quotas themselves are asked too.
        let unscoped = namespace.quotas.iter().filter(|(_, quota)| !quota.scoped);
        let mut obstacles: Vec<_> =
            unscoped.flat_map(|(name, quota)| exceeded(name, quota, charge)).collect();
        let asked = report.map(Refusal::requests).unwrap_or_default();
        super::raise(&mut size, Totals::from_fn(|r| asked[r].unwrap_or_default().to_f64()), 1);
        if let Some((report, quota)) = report.and_then(|r| Some((r, namespace.quotas.get(r.quota.as_str())?)))
        {
            obstacles.extend(exceeded(&report.quota, quota, &report.requested));
        }
        // More room for requests would not help a Pod that a count or a limit refuses.
        let is_demand = match obstacles.is_empty() {
            true => asked != Default::default(),
            false => obstacles.iter().all(|obstacle| obstacle.requests().is_some()),
        };
        Self { owner, pods, size, reported: report.is_some(), obstacles, is_demand }
    }
}
