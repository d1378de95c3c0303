//! What a namespace declared, was admitted and used, by the day. The operator keeps it, and the API reads it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemark_features::{PerResource, Resource};

use crate::{Attachment, Snapshot};

pub const KEPT_DAYS: i64 = 100;
/// The open day is stored apart, since it changes all the time and goes to every replica.
const KEYS: [&str; 2] = ["savings", "savings-today"];

/// Cores or bytes at an instant, or those times hours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amounts {
    pub declared: f64,
    pub admitted: f64,
    pub used: f64,
    pub exempt: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub hours: f64,
    pub amounts: PerResource<Amounts>,
}

impl Tally {
    fn plus(mut self, hours: f64, amounts: PerResource<Amounts>, times: f64) -> Self {
        self.hours += hours;
        for resource in Resource::ALL {
            let (sum, more) = (&mut self.amounts[resource], amounts[resource]);
            sum.declared += more.declared * times;
            sum.admitted += more.admitted * times;
            sum.used += more.used * times;
            sum.exempt += more.exempt * times;
        }
        self
    }
}

/// By days since the Unix epoch.
type Days = BTreeMap<i64, Tally>;

pub fn day(unix_seconds: i64) -> i64 {
    unix_seconds.div_euclid(86_400)
}

/// What to attach so that the day of `now` gains `hours` at these `amounts`.
pub fn accrue(
    snapshot: &Snapshot,
    namespace: &Arc<str>,
    now: i64,
    hours: f64,
    amounts: PerResource<Amounts>,
) -> Vec<Attachment> {
    let (mut open, today) = (snapshot.attached::<Days>(namespace, KEYS[1]), day(now));
    let tally = open.remove(&today).unwrap_or_default().plus(hours, amounts, hours);
    let mut changes = vec![Attachment::new(namespace.clone(), KEYS[1], &Days::from([(today, tally)]))];
    if !open.is_empty() {
        let mut closed = snapshot.attached::<Days>(namespace, KEYS[0]);
        for (day, more) in open {
            let sum = closed.entry(day).or_default();
            *sum = sum.plus(more.hours, more.amounts, 1.0);
        }
        closed.retain(|day, _| today - day < KEPT_DAYS);
        changes.push(Attachment::new(namespace.clone(), KEYS[0], &closed));
    }
    changes
}

pub fn total(snapshot: &Snapshot, namespace: &str, days: &RangeInclusive<i64>) -> Tally {
    let all = KEYS.into_iter().flat_map(|key| snapshot.attached::<Days>(namespace, key));
    all.filter(|(day, _)| days.contains(day))
        .fold(Tally::default(), |sum, (_, day)| sum.plus(day.hours, day.amounts, 1.0))
}
