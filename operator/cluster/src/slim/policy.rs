//! A QuotaPolicy, checked, and what it comes to for one namespace.

use std::collections::BTreeMap;

use kube::ResourceExt;
use tidemark_features::{PerResource, Resource};
use tidemark_policy::pod::Stated;
use tidemark_policy::ratio::{DEFAULT_CAPS, HIGHEST_CAPS};

use crate::crd::{QuotaPolicy, QuotaPolicySpec, QuotaPolicyStatus, RatioSpec, ResourceAmounts};

/// The limits on one namespace's quota. `None` is left to the defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub min: Stated,
    pub max: Stated,
    pub weight: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Budget {
    pub name: String,
    pub amounts: Stated,
}

/// The quantities of a policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    usual: Limits,
    exceptions: BTreeMap<String, Limits>,
    pub budget: Option<Budget>,
    pub default_requests: Stated,
}

impl Terms {
    fn new(name: &str, spec: &QuotaPolicySpec) -> Result<Self, String> {
        let parse = |amounts: &Option<ResourceAmounts>, field: &str| {
            amounts.as_ref().map_or(Ok(Stated::default()), |amounts| amounts.parse(field))
        };
        let limits = |at: &str, min, max, weight, usual: Limits| {
            let min = parse(min, &format!("{at}.min"))?;
            let max = parse(max, &format!("{at}.max"))?;
            let inverted = |r: &Resource| min[*r].zip(max[*r]).is_some_and(|(min, max)| min > max);
            if let Some(resource) = Resource::ALL.into_iter().find(inverted) {
                return Err(format!("{at}.min.{resource} is above {at}.max.{resource}"));
            }
            let min = Stated::from_fn(|r| min[r].or(usual.min[r]));
            let max = Stated::from_fn(|r| max[r].or(usual.max[r]));
            Ok(Limits { min, max, weight })
        };
        let quota = spec.quota.clone().unwrap_or_default();
        let usual = limits("spec.quota", &quota.min, &quota.max, spec.weight, Limits::default())?;
        let exceptions = spec.per_namespace.iter().map(|(namespace, own)| {
            let at = format!("spec.perNamespace.{namespace}");
            let weight = own.weight.unwrap_or(spec.weight);
            Ok::<_, String>((namespace.clone(), limits(&at, &own.min, &own.max, weight, usual)?))
        });
        let budget = quota.budget.as_ref().map(|budget| {
            let name = budget.name.as_deref().unwrap_or(name).to_owned();
            budget.amounts.parse("spec.quota.budget").map(|amounts| Budget { name, amounts })
        });
        Ok(Self {
            usual,
            exceptions: exceptions.collect::<Result<_, _>>()?,
            budget: budget.transpose()?,
            default_requests: parse(&quota.default_requests, "spec.quota.defaultRequests")?,
        })
    }

    pub fn limits(&self, namespace: &str) -> Limits {
        self.exceptions.get(namespace).copied().unwrap_or(self.usual)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub name: String,
    pub generation: Option<i64>,
    pub spec: QuotaPolicySpec,
    /// An invalid policy keeps its namespaces and does nothing, so that a typo cannot hand them to another.
    pub terms: Result<Terms, String>,
    pub status: Option<QuotaPolicyStatus>,
}

impl From<&QuotaPolicy> for Policy {
    fn from(policy: &QuotaPolicy) -> Self {
        let name = policy.name_any();
        Self {
            terms: Terms::new(&name, &policy.spec),
            name,
            generation: policy.metadata.generation,
            spec: policy.spec.clone(),
            status: policy.status.clone(),
        }
    }
}

impl Policy {
    pub fn ratio(&self, resource: Resource) -> RatioSpec {
        match resource {
            Resource::Cpu => self.spec.oversell.cpu,
            Resource::Memory => self.spec.oversell.memory,
        }
    }

    /// The caps hold whether or not overselling is enabled, so a forecast shows what it would gain.
    pub fn ratio_caps(&self) -> PerResource<f64> {
        PerResource::from_fn(|r| self.ratio(r).max.unwrap_or(DEFAULT_CAPS[r]).clamp(1.0, HIGHEST_CAPS[r]))
    }
}
