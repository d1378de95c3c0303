//! The figures of a backtest, put into words.

use serde::Serialize;
use tidemark_features::{PerResource, Resource};
use tidemark_model::Kind;

use crate::figures::{Namespace, Totals};
use crate::options::Options;
use crate::packing::{FILL, PackingScore};
use crate::quota_score::QuotaScore;

/// The bounds count as having held if they missed at most this many times as often as they may.
const TOLERANCE: f64 = 1.5;
/// A namespace is pointed out when it misses this much more than it may.
const OUTLIER: f64 = 0.041;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Verdict {
    /// `None` if the history was too short to tell.
    pub held: Option<bool>,
    pub headline: String,
    pub details: Vec<String>,
}

pub fn percent(share: Option<f64>) -> String {
    match share {
        // 99.96% is not 100%, and must not look like it.
        Some(share) if (0.9995..1.0).contains(&share) => ">99.9%".to_owned(),
        Some(share) => format!("{:.1}%", 100.0 * share),
        None => "-".to_owned(),
    }
}

/// An amount in cores or GiB.
pub fn in_units(resource: Resource, amount: f64) -> String {
    let (unit, size) = resource.unit();
    format!("{:.*} {unit}", usize::from(amount > 0.0 && amount / size < 100.0), amount / size)
}

pub fn label(resource: Resource) -> &'static str {
    ["CPU", "Memory"][resource as usize]
}

pub fn model_label(model: Kind) -> &'static str {
    ["Tidemark", "daily max", "VPA's rule", "Koordinator's rule", "cyclic formula"][model as usize]
}

pub(crate) fn is_outlier(coverage: Option<f64>, quantile: f64) -> bool {
    coverage.is_some_and(|coverage| coverage < quantile - OUTLIER)
}

/// The columns of a table of quota scores.
pub const QUOTA_COLUMNS: [&str; 5] = ["rises", "foreseen", "raised on the spot", "waited", "quota / demand"];

/// A quota's score, in the order of [`QUOTA_COLUMNS`].
pub fn quota_cells(score: &QuotaScore) -> [String; 5] {
    // One wait in thousands of rises is not none, and must not look like it.
    let share = |share: Option<f64>| match share {
        Some(share) if share > 0.0 && share < 0.0005 => "<0.1%".to_owned(),
        _ => percent(share),
    };
    [
        score.rises.to_string(),
        share(score.foreseen),
        share(score.raised_on_the_spot),
        share(score.waited),
        score.size_over_demand.map_or("-".to_owned(), |size| format!("{size:.2}")),
    ]
}

fn quota_sentence(resource: Resource, score: &QuotaScore) -> String {
    let [rises, foreseen, on_the_spot, waited, size] = quota_cells(score);
    let mut text = format!("{} quotas: ", label(resource));
    if score.rises == 0 {
        text += "demand never rose.";
    } else {
        let noun = if score.rises == 1 { "rise" } else { "rises" };
        text += &format!(
            "of {rises} {noun} in demand, {foreseen} were foreseen, {on_the_spot} needed a raise on the spot, \
             and {waited} would have waited."
        );
    }
    if score.size_over_demand.is_some() {
        text += &format!(" On average the quotas were {size} times the demand.");
    }
    text
}

/// The columns of a table of packing scores.
pub const PACKING_COLUMNS: [&str; 3] = ["gain", "overloaded", "unmet"];

/// A small share, in which a rare harm does not look like none.
fn rare_percent(share: f64) -> String {
    if share > 0.0 && share < 0.000_005 { "<0.001%".to_owned() } else { format!("{:.3}%", 100.0 * share) }
}

/// A packing score, in the order of [`PACKING_COLUMNS`].
pub fn packing_cells(score: &PackingScore) -> [String; 3] {
    [format!("{:.2}", score.gain), rare_percent(score.overloaded), rare_percent(score.unmet)]
}

/// How the Pods were packed.
pub fn packing_method(node_size: PerResource<f64>) -> String {
    let [cores, memory] = Resource::ALL.map(|resource| resource.show(node_size[resource]));
    format!(
        "From the second week on, all Pods are placed on nodes of {cores} cores and {memory}, filled to {:.0}%, and stay for a day.",
        100.0 * FILL
    )
}

fn overselling(resource: Resource, totals: &Totals, options: &Options) -> String {
    let cap = options.settings.caps[resource];
    let (label, name) = (label(resource), resource.name());
    let Some(declared) = totals.declared else {
        return format!(
            "{label}: the history has no {name}_requests, so quotas follow usage alone and nothing is oversold."
        );
    };
    if cap <= 1.0 {
        return format!("{label} is not oversold at a cap of 1; --{name}-cap raises it.");
    }
    let mut freed = format!(
        "{label}: overselling by {} frees at most {} of the {} declared.",
        options.way.name(),
        in_units(resource, totals.freed_at_most),
        in_units(resource, declared)
    );
    if totals.exempt > 0.0 {
        freed += &format!(" Exempt workloads keep {}.", in_units(resource, totals.exempt));
    }
    if let Some(ours) = totals.packing.first() {
        let [gain, overloaded, _] = packing_cells(ours);
        return format!(
            "{freed} From the second week on, {gain} times the requests would have fit, with nodes overloaded {overloaded} of the time."
        );
    }
    let resized = totals.resize_gain.zip(totals.resize_squeezed).map_or(String::new(), |(gain, squeezed)| {
        format!(" With in-place resize, {gain:.2} times and {:.2}%.", 100.0 * squeezed)
    });
    match totals.gain.zip(totals.squeezed) {
        Some((gain, squeezed)) => format!(
            "{freed} Over the history, {gain:.2} times the requests would have fit, with {:.2}% of slots squeezed.{resized}",
            100.0 * squeezed
        ),
        None => freed,
    }
}

impl Verdict {
    pub(crate) fn new(
        totals: &PerResource<Option<Totals>>,
        namespaces: &[Namespace],
        options: &Options,
        has_workloads: bool,
    ) -> Self {
        let settings = options.settings;
        let present = || totals.iter().filter_map(|(resource, totals)| Some((resource, totals.as_ref()?)));
        let coverages: Vec<(Resource, f64)> =
            present().filter_map(|(resource, t)| Some((resource, t.coverage?))).collect();
        let allowed = TOLERANCE * (1.0 - settings.quantile);
        let held =
            (!coverages.is_empty()).then(|| coverages.iter().all(|(_, coverage)| 1.0 - coverage <= allowed));
        let shares = coverages.iter().map(|(resource, c)| {
            format!("{} of slots for {}", percent(Some(*c)), ["CPU", "memory"][*resource as usize])
        });
        let (shares, target) = (shares.collect::<Vec<_>>().join(" and "), percent(Some(settings.quantile)));
        let headline = match held {
            Some(true) => format!("The bounds held in {shares}, against a target of {target}."),
            Some(false) => format!("The bounds missed too often: they held in {shares}, against a target of {target}."),
            None => "There is too little usage to score: a namespace needs over a day of it, and a week is better.".to_owned(),
        };

        let mut details = Vec::new();
        for (resource, totals) in present() {
            if let Some(score) = &totals.quota_score {
                details.push(quota_sentence(resource, score));
            }
        }
        details.extend(present().map(|(resource, t)| overselling(resource, t, options)));
        if !has_workloads && present().any(|(_, totals)| totals.freed_at_most > 0.0) {
            details.push(
                "The history names no workloads, so each namespace was sized as if it were one Pod. Real workloads free less."
                    .to_owned(),
            );
        }
        let outlier = |namespace: &&Namespace| {
            namespace
                .resources
                .iter()
                .any(|(_, figures)| is_outlier(figures.as_ref().and_then(|f| f.coverage), settings.quantile))
        };
        let outliers: Vec<&str> =
            namespaces.iter().filter(outlier).map(|namespace| namespace.namespace.as_str()).collect();
        if !outliers.is_empty() {
            let more =
                if outliers.len() > 5 { format!(" and {} more", outliers.len() - 5) } else { String::new() };
            let (floor, named) =
                (percent(Some(settings.quantile - OUTLIER)), outliers[..outliers.len().min(5)].join(", "));
            details.push(format!("Coverage is under {floor} in {named}{more}."));
        }
        Self { held, headline, details }
    }
}
