//! A namespace's QuotaForecast: the decisions, in words that a tenant can act on.

use tidemark_cluster::crd::{Adopted, Condition, Mode, QuotaForecastStatus, ResourceStatus};
use tidemark_cluster::slim::Policy;
use tidemark_features::Resource;

use super::draft::{Draft, Problem};
use super::memory::Memory;
use super::planner::Glance;
use super::{LIMITS, Line, Planned};

/// Names listed in one message.
const LISTED: usize = 5;

pub struct Facts<'a> {
    pub policy: &'a Policy,
    pub paused: bool,
    pub draft: Result<Option<&'a Draft>, &'a Problem>,
    pub glance: &'a Glance,
    pub planned: &'a Planned,
    pub memory: &'a Memory,
    pub failure: Option<&'a str>,
}

/// Whether a condition is one to warn of.
pub fn is_trouble(condition: &Condition) -> bool {
    match condition.kind.as_str() {
        "Ready" | "RolloutFits" => !condition.holds(),
        "Limited" | "BlockedElsewhere" | "RequestsMissing" | "ShrunkUnderHpa" => condition.holds(),
        _ => false,
    }
}

pub fn describe(facts: &Facts) -> QuotaForecastStatus {
    let draft = facts.draft.ok().flatten();
    let mut status = QuotaForecastStatus::default();
    status.namespace_uid.clone_from(&facts.planned.uid);
    status.policy = Some(facts.policy.name.clone());
    status.mode = facts.planned.mode;
    status.resource_quota = draft.map(|draft| draft.target.name.clone());
    status.adopted = facts.memory.held.as_ref().and_then(|held| {
        Some(Adopted { name: held.name.clone(), original: held.original.as_ref()?.hard.clone() })
    });
    status.risk = facts.glance.inputs.cpu.risk.max(facts.glance.inputs.memory.risk).level().into();
    [status.cpu, status.memory] = Resource::ALL.map(|resource| figures(facts, resource));
    status.conditions = vec![ready(facts), usage_known(facts.glance)];
    if let Some(draft) = draft {
        let planned = facts.planned;
        let more =
            [limited(planned), rollout_fits(planned), elsewhere(draft, planned), requests_missing(draft)];
        status.conditions.extend(more);
    }
    status.state = Some(facts.memory.encode());
    status
}

fn figures(facts: &Facts, resource: Resource) -> ResourceStatus {
    let (line, census) = (facts.planned.lines[resource], &facts.planned.census);
    let (ratio, ratio_reason) = &facts.planned.ratios[resource];
    let mut status = ResourceStatus::default();
    if let Some(line) = line {
        status.quota = Some(line.quota.spell(resource));
        status.reason = Some(line.cause.code().into());
        status.message = Some(line.cause.to_string());
        status.want = Some(resource.show(line.want));
        status.safe_limit = line.safe_limit.map(|limit| limit.spell(resource));
    }
    status.demand = Some(resource.show(census.demand(resource)));
    status.admitted = Some(resource.show(census.admitted[resource]));
    status.bound = facts.glance.inputs[resource].usage_bound.map(|bound| resource.show(bound));
    status.ratio = Some((ratio * 100.0).round() / 100.0);
    status.ratio_reason = Some(ratio_reason.code.clone());
    status
}

fn ready(facts: &Facts) -> Condition {
    let left = facts.memory.held.as_ref().map_or_else(String::new, |held| {
        format!("; the ResourceQuota {} stays as it is, and no longer follows demand", held.name)
    });
    let (holds, reason, message) = match (facts.draft, facts.failure, facts.planned.mode) {
        (Err((reason, message)), ..) => (false, *reason, message.clone()),
        (_, Some(failure), Mode::Enforce) => (false, "WriteFailed", failure.to_owned()),
        _ if facts.paused => (true, "Paused", format!("nothing is written until `tidemark resume`{left}")),
        (.., Mode::Observe) => (true, "Observing", format!("deciding, but writing nothing{left}")),
        (Ok(None), ..) => (true, "NoQuota", "the policy sets no quota".into()),
        (Ok(Some(draft)), ..) => {
            (true, "Enforcing", format!("keeping the ResourceQuota {}", draft.target.name))
        }
    };
    Condition::new("Ready", holds, reason, message)
}

fn usage_known(glance: &Glance) -> Condition {
    let (cpu, memory) = (glance.inputs.cpu, glance.inputs.memory);
    let (holds, reason, message) = match (cpu.stale || memory.stale, cpu.warm && memory.warm) {
        (true, _) => {
            (false, "NoUsage", "usage is missing or old: demand still raises the quota, but it does not fall")
        }
        (false, false) => (true, "WarmingUp", "under 24 hours of samples: the quota follows demand alone"),
        (false, true) => (true, "Measured", "the forecast rests on at least 24 hours of samples"),
    };
    Condition::new("UsageKnown", holds, reason, message)
}

fn lines(planned: &Planned) -> impl Iterator<Item = (Resource, Line)> {
    planned.lines.iter().filter_map(|(resource, line)| Some((resource, (*line)?)))
}

/// `requests.cpu 4 (the policy's max)`.
pub fn spell(resource: Resource, line: &Line) -> String {
    format!("requests.{resource} {} ({})", line.quota.spell(resource), line.cause)
}

fn limited(planned: &Planned) -> Condition {
    let holds_back = |line: &Line| LIMITS.contains(&line.cause.code()) && line.quota.to_f64() < line.want;
    let held: Vec<_> = lines(planned).filter(|(_, line)| holds_back(line)).collect();
    match held.first() {
        None => Condition::new("Limited", false, "WantMet", "the quota holds all that is wanted"),
        Some((_, first)) => {
            let parts: Vec<_> = held.iter().map(|(resource, line)| spell(*resource, line)).collect();
            Condition::new("Limited", true, first.cause.code(), format!("held at {}", parts.join(" and ")))
        }
    }
}

fn rollout_fits(planned: &Planned) -> Condition {
    let census = &planned.census;
    let needs = |resource| census.demand(resource) + census.surge[resource];
    match lines(planned).find(|(resource, line)| line.quota.to_f64() < needs(*resource) * (1.0 - 1e-9)) {
        None => Condition::new(
            "RolloutFits",
            true,
            "RoomForSurge",
            "the largest rollout fits, at declared requests",
        ),
        Some((resource, line)) => {
            let (needs, has) = (resource.show(needs(resource)), spell(resource, &line));
            let message = format!("the largest rollout needs {needs} at declared requests, but has {has}");
            Condition::new("RolloutFits", false, line.cause.code(), message)
        }
    }
}

fn elsewhere(draft: &Draft, planned: &Planned) -> Condition {
    let all =
        planned.census.waiting.iter().flat_map(|it| it.obstacles.iter().map(move |obstacle| (it, obstacle)));
    let mut foreign = all.filter(|(_, obstacle)| {
        obstacle.quota != draft.target.name || obstacle.requests().is_none_or(|r| planned.lines[r].is_none())
    });
    match foreign.next() {
        None => Condition::new("BlockedElsewhere", false, "Clear", "no other quota or key refuses a Pod"),
        Some((waiting, obstacle)) => Condition::new(
            "BlockedElsewhere",
            true,
            if obstacle.quota == draft.target.name { "OtherKey" } else { "OtherQuota" },
            format!(
                "{} lacks Pods because of {} in the ResourceQuota {}, which Tidemark does not set",
                waiting.owner, obstacle.key, obstacle.quota
            ),
        ),
    }
}

fn requests_missing(draft: &Draft) -> Condition {
    let lacking = Resource::ALL.into_iter().filter(|resource| draft.default_requests[*resource].is_none());
    let lacking: Vec<_> = lacking.filter(|r| !draft.census.without_requests[*r].is_empty()).collect();
    let mut owners: Vec<_> = lacking.iter().flat_map(|r| &draft.census.without_requests[*r]).collect();
    owners.sort_unstable();
    owners.dedup();
    if owners.is_empty() {
        return Condition::new("RequestsMissing", false, "AllStated", "every container has requests");
    }
    let mut names: Vec<_> = owners.iter().take(LISTED).map(ToString::to_string).collect();
    names.extend((owners.len() > LISTED).then(|| format!("{} more", owners.len() - LISTED)));
    let resources: Vec<_> = lacking.iter().map(|resource| resource.name()).collect();
    let message = format!(
        "a quota on requests refuses new Pods of {}, which lack a request for {}; \
         add requests, or set quota.defaultRequests in the policy",
        names.join(", "),
        resources.join(" or ")
    );
    Condition::new("RequestsMissing", true, "NoRequests", message)
}
