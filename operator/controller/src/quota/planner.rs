//! One pass over every namespace: from the index and the forecasts to a [`Plan`].

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tidemark_cluster::crd::{Mode, QuotaForecastStatus};
use tidemark_cluster::index::{Index, Namespace};
use tidemark_cluster::oversell::{Landing, grants};
use tidemark_cluster::slim::{Name, Policy};
use tidemark_cluster::watch::SharedIndex;
use tidemark_engine::NamespaceForecast;
use tidemark_features::{PerResource, Slot};
use tidemark_policy::grant::Source;
use tidemark_policy::quota::Inputs;
use tidemark_policy::ratio;
use tidemark_predictor::Reason;

use super::budget::{self, Cluster};
use super::draft::{Draft, Problem, Subject};
use super::memory::Memory;
use super::status::{self, Facts};
use super::{Plan, Planned, steps};
use crate::context::StatusHook;
use crate::overrides::Signer;
use crate::totals::{NamespaceTotals, Totals, add};
use crate::usage::Measurement;

/// A namespace that does not change is counted again this often, since Pods age.
const RECOUNT_SECONDS: i64 = 5;
/// A measurement older than this holds no longer.
const FRESH_SECONDS: i64 = 180;

/// What a decision takes from a forecast.
#[derive(Clone, Debug, Default)]
pub struct Glance {
    pub uid: Option<String>,
    /// The bounds and their standing; the rest is left to the caller.
    pub inputs: PerResource<Inputs>,
    pub ratio: PerResource<ratio::Decision>,
}

pub fn glance(outlook: &NamespaceForecast, now: i64) -> Glance {
    let (of, slot) = (|resource| outlook.resources[resource].as_ref(), Slot::containing(now * 1000));
    let inputs = PerResource::from_fn(|resource| match of(resource) {
        Some(seen) => Inputs {
            usage_bound: seen.usage_bound,
            demand_bound: seen.demand_bound,
            warm: seen.warm,
            stale: seen.is_stale(slot),
            risk: seen.risk,
            ..Inputs::default()
        },
        None => Inputs { stale: true, ..Inputs::default() },
    });
    let ratio =
        PerResource::from_fn(|resource| of(resource).map(|seen| seen.ratio(slot)).unwrap_or_default());
    Glance { uid: outlook.uid.clone(), inputs, ratio }
}

/// All that a plan depends on, beside the plans before it.
pub struct World<'a> {
    pub index: &'a SharedIndex,
    pub outlook: &'a dyn Fn(&str) -> Option<Glance>,
    pub usage: Option<&'a Measurement>,
    pub allocatable: Option<Totals>,
    /// Why a namespace's last write failed.
    pub failures: &'a HashMap<Name, String>,
    pub hooks: &'a [StatusHook],
    pub now: i64,
}

struct Known {
    uid: String,
    /// The namespace's revision and the time, when `census` was taken.
    counted: (u64, i64),
    census: Arc<NamespaceTotals>,
    /// Whether the newest measurement covered its Pods, and when that one was taken.
    measured: (bool, i64),
    /// `None` while no policy selects it.
    memory: Option<Memory>,
    status: Option<Arc<QuotaForecastStatus>>,
}

struct Governed {
    policy: Arc<Policy>,
    mode: Mode,
    glance: Glance,
    /// `Ok(None)` under a policy that only oversells.
    draft: Result<Option<Draft>, Problem>,
}

pub struct Planner {
    signer: Signer,
    patience: i64,
    known: HashMap<Name, Known>,
}

impl Planner {
    pub fn new(signer: Signer, unschedulable_after: Duration) -> Self {
        let patience = unschedulable_after.as_secs().try_into().unwrap_or(i64::MAX);
        Self { signer, patience, known: HashMap::new() }
    }

    pub(super) fn plan(&mut self, world: &World) -> Plan {
        // The lock is taken anew for each namespace, so that neither watches nor admission wait long.
        let names: Vec<Name> = world.index.read().namespaces().keys().cloned().collect();
        let mut before = std::mem::take(&mut self.known);
        let mut cluster = Cluster { allocatable: world.allocatable, ..Cluster::default() };
        let mut rows = Vec::new();
        for name in names {
            let index = world.index.read();
            let Some(namespace) = index.namespace(&name) else { continue };
            let Some(meta) = &namespace.meta else { continue };
            let mut known = self.count(before.remove(&name), &meta.uid, namespace, world.now);
            add(&mut cluster.scheduled, known.census.scheduled, 1);
            cluster.full |= known.census.stuck_pods > 0;
            let governed =
                (!meta.terminating).then(|| self.govern(world, &index, &name, namespace, &mut known));
            rows.push((name, known, governed));
        }
        let governed = rows.iter_mut().filter_map(|(.., governed)| governed.as_mut()?.as_mut());
        let mut drafts: Vec<_> = governed.filter_map(|it| it.draft.as_mut().ok()?.as_mut()).collect();
        budget::settle(&mut drafts, cluster);

        let mut plan = Plan::default();
        for (name, mut known, governed) in rows {
            let planned = governed.and_then(|governed| conclude(world, &name, &mut known, governed));
            plan.namespaces.extend(planned.map(|planned| (name.clone(), planned)));
            self.known.insert(name, known);
        }
        plan
    }

    fn count(&self, known: Option<Known>, uid: &str, namespace: &Namespace, now: i64) -> Known {
        let census = || Arc::new(NamespaceTotals::of(namespace, now, self.patience));
        let counted = (namespace.revision, now);
        match known.filter(|known| known.uid == uid) {
            Some(known)
                if known.counted.0 == counted.0 && (now - known.counted.1).abs() < RECOUNT_SECONDS =>
            {
                known
            }
            Some(known) => Known { counted, census: census(), ..known },
            None => {
                let status = namespace.decided().cloned();
                Known {
                    uid: uid.into(),
                    counted,
                    census: census(),
                    measured: (false, 0),
                    memory: None,
                    status,
                }
            }
        }
    }

    fn govern(
        &self,
        world: &World,
        index: &Index,
        name: &str,
        namespace: &Namespace,
        known: &mut Known,
    ) -> Option<Governed> {
        let Some(policy) = index.policy_for(name).cloned() else {
            (known.memory, known.status) = (None, None);
            return None;
        };
        match world.usage.filter(|usage| world.now - usage.at <= FRESH_SECONDS) {
            Some(usage) if usage.at == known.measured.1 => {}
            Some(usage) => known.measured = (usage.pods.total(name, namespace, usage.at).is_some(), usage.at),
            None => known.measured = (false, 0),
        }
        let glance = (world.outlook)(name).filter(|glance| glance.uid.as_deref() == Some(&known.uid));
        let unknown = glance.is_none() || !known.measured.0;
        let mut glance = glance.unwrap_or_default();
        // The model calls usage stale only after two slots, and a fall may be due before that.
        glance.inputs =
            PerResource::from_fn(|r| Inputs { stale: glance.inputs[r].stale || unknown, ..glance.inputs[r] });

        let memory = known.memory.get_or_insert_with(|| Memory::recall(namespace));
        let mode = index.mode(policy.spec.mode);
        let draft = match (&policy.terms, &policy.spec.quota) {
            (Err(error), _) => {
                Err(("InvalidPolicy", format!("the QuotaPolicy {} is invalid: {error}", policy.name)))
            }
            (Ok(_), None) => Ok(None),
            (Ok(terms), Some(spec)) => {
                let (uid, census) = (&known.uid, &known.census);
                let subject = Subject { name, uid, namespace, census, glance: &glance, mode, spec, terms };
                Draft::new(&subject, memory, &self.signer, world.now).map(Some)
            }
        };
        Some(Governed { policy, mode, glance, draft })
    }
}

/// The learned ratios, unless the policy oversells at pinned ones.
fn ratios(
    index: &Index,
    now: i64,
    policy: &Policy,
    namespace: &Namespace,
    learned: PerResource<ratio::Decision>,
) -> PerResource<(f64, Reason)> {
    let offered = PerResource::from_fn(|resource| learned[resource].ratio);
    let grants = grants(index, now, policy, namespace, &Landing::default(), offered);
    PerResource::from_fn(|resource| match grants[resource] {
        grant if grant.source == Source::Learned || !policy.spec.oversell.enabled => {
            (learned[resource].ratio, learned[resource].reason.into())
        }
        grant => (grant.ratio, Reason { code: "Pinned".into(), text: grant.to_string() }),
    })
}

fn conclude(world: &World, name: &Name, known: &mut Known, governed: Option<Governed>) -> Option<Planned> {
    let index = world.index.read();
    let namespace = index.namespace(name)?;
    let mut planned = Planned {
        uid: known.uid.clone(),
        mode: Mode::Observe,
        lines: PerResource::default(),
        ratios: PerResource::default(),
        census: known.census.clone(),
        status: None,
        forecast: namespace.forecast().cloned(),
        steps: Vec::new(),
    };
    let (Some(governed), Some(memory)) = (governed, &mut known.memory) else {
        planned.steps = steps::leave(namespace, None);
        planned.steps.extend(planned.forecast.is_some().then_some(steps::Step::DropForecast));
        return Some(planned).filter(|planned| !planned.steps.is_empty() && !index.is_paused());
    };
    planned.mode = governed.mode;
    planned.ratios = ratios(&index, world.now, &governed.policy, namespace, governed.glance.ratio);
    match (&governed.draft, governed.mode) {
        (Ok(Some(draft)), mode) => {
            planned.lines = draft.conclude(memory, world.now);
            if mode == Mode::Enforce {
                planned.steps = steps::enforce(namespace, draft, &planned.lines, memory);
            }
        }
        (Ok(None), Mode::Enforce) => {
            (planned.steps, memory.held, memory.paced) = (steps::leave(namespace, None), None, None);
        }
        _ => memory.paced = None,
    }
    let facts = Facts {
        policy: &governed.policy,
        paused: index.is_paused(),
        draft: governed.draft.as_ref().map(Option::as_ref),
        glance: &governed.glance,
        planned: &planned,
        memory,
        failure: world.failures.get(name).map(String::as_str),
    };
    let mut status = status::describe(&facts);
    world.hooks.iter().for_each(|hook| hook(&index, name, &mut status));
    let before = known.status.as_ref().map_or(&[][..], |status| &status.conditions);
    status.conditions = status.conditions.into_iter().map(|it| it.dated(before, world.now)).collect();
    known.status = known.status.take().filter(|old| **old == status).or_else(|| Some(Arc::new(status)));
    planned.status = known.status.clone();
    Some(planned)
}
