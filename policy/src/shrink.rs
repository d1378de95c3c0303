//! What a new Pod's requests become, and why.

mod floor;
mod record;

use std::fmt;

pub use floor::{Floors, Rule};
pub use record::{Entry, Record};
use tidemark_features::{PerResource, Quantity, Resource};

use crate::exempt::{Exemption, Facts, exemption};
use crate::grant::{Grant, Source};
use crate::peaks::WorkloadPeaks;
use crate::pod::{Container, PodResources, Role};

/// Ratios are applied in millionths, so that 130Mi ÷ 1.3 is exactly 100Mi.
const ONE: i128 = 1_000_000;

fn millionths(ratio: f64) -> i128 {
    ((ratio.min(1000.0) * ONE as f64 + 1e-6) as i128).max(ONE)
}

/// `nanos` ÷ `divisor`, rounded up to a whole millicore or byte.
fn divided(resource: Resource, nanos: i128, divisor: i128) -> Quantity {
    let grain = Quantity::grain(resource).nanos();
    let step = divisor * grain;
    Quantity::from_nanos((nanos + step - 1).div_euclid(step) * grain)
}

/// Everything but the Pod itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setting<'a> {
    pub facts: Facts,
    pub grants: PerResource<Grant>,
    pub floors: Floors,
    pub peaks: Option<&'a WorkloadPeaks>,
    /// Unix seconds.
    pub now: i64,
}

/// What keeps a container above its request ÷ the ratio.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    WarmingUp,
    Peak,
    LimitRange,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Why {
    Exempt(Exemption),
    NoRequest,
    Granted(Grant, Vec<(String, Hold)>),
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exempt(exemption) => write!(f, "left alone ({}): {exemption}", exemption.code()),
            Self::NoRequest => f.write_str("no request to shrink"),
            Self::Granted(grant, holds) => {
                write!(f, "{grant}")?;
                holds.iter().try_for_each(|(container, hold)| match hold {
                    Hold::WarmingUp => write!(f, "; {container} waits for a day of samples"),
                    Hold::Peak => write!(f, "; {container} is held up by its 7-day peak"),
                    Hold::LimitRange => write!(f, "; {container} is held up by a LimitRange"),
                })
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// The Pod as it is to be admitted.
    pub pod: PodResources,
    /// Empty if nothing is shrunk.
    pub record: Record,
    pub why: PerResource<Why>,
}

impl Plan {
    /// The reasons, in one line.
    pub fn explain(&self) -> String {
        match &self.why {
            PerResource { cpu, memory } if cpu == memory => format!("cpu and memory: {cpu}."),
            PerResource { cpu, memory } => format!("cpu: {cpu}. memory: {memory}."),
        }
    }
}

impl Setting<'_> {
    /// The least that one container may be given, and what says so.
    pub fn least(&self, container: &Container, resource: Resource) -> (Quantity, Hold) {
        let peak = self.peaks.and_then(|peaks| peaks.peak(&container.name, self.now));
        // An init container is seldom running when usage is sampled, so it goes by its workload.
        let known = self.peaks.is_some_and(WorkloadPeaks::is_warm)
            && (peak.is_some() || container.role == Role::Init);
        if self.grants[resource].source == Source::Learned && !known {
            return (Quantity::MAX, Hold::WarmingUp);
        }
        let allowed = self.floors.container[resource].least(resource, container.resources.limits[resource]);
        match peak.map(|peak| peak[resource]) {
            Some(peak) if peak >= allowed => (peak, Hold::Peak),
            _ => (allowed, Hold::LimitRange),
        }
    }

    /// `declared` ÷ `ratio`, within the container's own floors.
    fn shrunk(&self, container: &Container, resource: Resource, declared: Quantity, ratio: i128) -> Quantity {
        let least = self.least(container, resource).0;
        divided(resource, declared.nanos() * ONE, ratio).max(least).min(declared)
    }
}

/// Decides a Pod whose defaults have been applied. `claimed` is what the Pod says of an earlier call, as
/// when another webhook has since added a sidecar. Anyone can write such a claim, so it is believed only
/// as far as declaring those requests would have led to the same Pod.
pub fn plan(pod: &PodResources, claimed: &Record, setting: &Setting) -> Plan {
    let mut plan =
        Plan { pod: pod.clone(), record: Record::default(), why: PerResource::from_fn(|_| Why::NoRequest) };
    for resource in Resource::ALL {
        let exempt = exemption(&setting.facts, pod, resource);
        let granted = millionths(setting.grants[resource].ratio);
        let ratio = if exempt.is_some() { ONE } else { granted };
        // A sidecar without limits must not erase what was done before it came.
        let believed = if exempt == Some(Exemption::NoLimit) { granted } else { ratio };
        let mut entries = claimed.believed(pod, resource, believed);
        for (container, entry) in pod.containers.iter().zip(&mut entries) {
            let request = container.resources.requests[resource].filter(|request| *request > Quantity::ZERO);
            *entry = entry.or(request.map(|declared| Entry {
                declared,
                admitted: setting.shrunk(container, resource, declared, ratio),
            }));
        }
        meet_pod_floor(pod, resource, &mut entries, believed, setting);

        let (mut holds, any_shrunk) = (Vec::new(), entries.iter().flatten().any(Entry::is_shrunk));
        for (container, entry) in plan.pod.containers.iter_mut().zip(&entries) {
            let Some(entry) = *entry else { continue };
            container.resources.requests[resource] = Some(entry.admitted);
            if entry.admitted > divided(resource, entry.declared.nanos() * ONE, ratio) {
                let (least, hold) = setting.least(container, resource);
                let hold = if least >= entry.admitted { hold } else { Hold::LimitRange };
                holds.push((container.name.clone(), hold));
            }
            // Unchanged siblings are recorded too, so that a second call leaves them as they are.
            if any_shrunk {
                plan.record.0.entry(container.name.clone()).or_default()[resource] = Some(entry);
            }
        }
        plan.why[resource] = match exempt {
            Some(exemption) => Why::Exempt(exemption),
            None if entries.iter().all(Option::is_none) => Why::NoRequest,
            None => Why::Granted(setting.grants[resource], holds),
        };
    }
    plan
}

/// Where a LimitRange bounds the whole Pod, lowers the ratio just enough for its total to pass.
fn meet_pod_floor(
    pod: &PodResources,
    resource: Resource,
    entries: &mut [Option<Entry>],
    ratio: i128,
    setting: &Setting,
) {
    // A LimitRange leaves the overhead out.
    let mut trial = PodResources { overhead: Default::default(), ..pod.clone() };
    let least = setting.floors.pod[resource].least(resource, Some(trial.limits()[resource]));
    let mut passes = |entries: &[Option<Entry>]| {
        for (container, entry) in trial.containers.iter_mut().zip(entries) {
            container.resources.requests[resource] = entry.map(|entry| entry.admitted);
        }
        trial.requests()[resource] >= least
    };
    if passes(entries) {
        return;
    }
    let at = |ratio: i128| -> Vec<Option<Entry>> {
        let eased = |container, entry: Entry| Entry {
            admitted: entry.admitted.max(setting.shrunk(container, resource, entry.declared, ratio)),
            ..entry
        };
        pod.containers
            .iter()
            .zip(&*entries)
            .map(|(container, entry)| Some(eased(container, (*entry)?)))
            .collect()
    };
    let (mut passing, mut failing) = (ONE, ratio + 1);
    while failing - passing > 1 {
        let middle = (passing + failing) / 2;
        *(if passes(&at(middle)) { &mut passing } else { &mut failing }) = middle;
    }
    let eased = at(passing);
    entries.copy_from_slice(&eased);
}

#[cfg(test)]
mod tests;
