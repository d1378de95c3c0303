//! The requests that overselling leaves alone, by reason.

use std::collections::BTreeMap;

use serde::Serialize;
use tidemark_policy::exempt::Exemption;

use crate::sized::ExemptWorkloads;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ExemptRequests {
    /// The code that a QuotaForecast gives too.
    pub reason: &'static str,
    pub in_words: &'static str,
    /// In cores or bytes.
    pub declared: f64,
    /// What would free them.
    pub remedy: &'static str,
}

fn in_words(exemption: Exemption) -> &'static str {
    match exemption {
        Exemption::SystemNamespace => "in system namespaces",
        Exemption::MirrorPod => "static Pods",
        Exemption::OptedOut => "opted out",
        Exemption::NoOwner => "Pods with no owner",
        Exemption::Guaranteed => "Guaranteed Pods",
        Exemption::Hpa => "under a utilization HPA",
        // A history shows none of the others.
        other => other.code(),
    }
}

/// Takes each namespace's exempt workloads, and the total that they come to. The largest comes first.
pub(crate) fn by_reason<'a>(
    namespaces: impl Iterator<Item = (&'a ExemptWorkloads, f64)>,
) -> Vec<ExemptRequests> {
    let mut sums = BTreeMap::<Exemption, f64>::new();
    for (workloads, total) in namespaces.filter(|(_, total)| *total > 0.0) {
        let listed: f64 = workloads.iter().map(|(_, declared)| declared).sum();
        for (exemption, declared) in workloads {
            *sums.entry(*exemption).or_default() += declared * (total / listed);
        }
    }
    let all = sums.into_iter().filter(|(_, declared)| *declared > 0.0).map(|(exemption, declared)| {
        ExemptRequests {
            reason: exemption.code(),
            in_words: in_words(exemption),
            declared,
            remedy: exemption.remedy(),
        }
    });
    let mut all: Vec<_> = all.collect();
    all.sort_by(|a, b| b.declared.total_cmp(&a.declared));
    all
}
