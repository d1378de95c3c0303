//! A week of one resource of one namespace by the hour, and its last decisions, for the status page.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use tidemark_draw::{Span, Timeline};
use tidemark_features::{HOUR, Ring, Slot, WEEK, narrow};

const HOURS: i64 = WEEK / HOUR;
const MAX_DECISIONS: usize = 8;

/// The upper half of an `f32`: enough digits for a chart, at half the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Coarse(u16);

impl Coarse {
    const UNKNOWN: Self = Self(0x7fc0);

    fn get(self) -> Option<f64> {
        Some(f64::from(f32::from_bits(u32::from(self.0) << 16))).filter(|value| !value.is_nan())
    }

    fn raise(&mut self, value: Option<f64>) {
        if let Some(value) = value.filter(|value| value.is_finite() && Some(*value) > self.get()) {
            *self = Self(((value as f32).to_bits().saturating_add(0x8000) >> 16) as u16);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastDecision {
    pub slot: Slot,
    pub quota: f64,
    pub ratio: f64,
    /// The codes of the quota's reason and the ratio's.
    pub reasons: [Box<str>; 2],
}

/// One closed slot.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub usage: Option<f64>,
    pub declared: Option<f64>,
    pub bound: Option<f64>,
    pub quota: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trail {
    last_hour: i64,
    /// The highest usage, declared requests, bound, quota and error of each hour up to `last_hour`.
    hours: VecDeque<[Coarse; 5]>,
    bounds: Ring<{ HOUR as usize + 1 }>,
    /// By how much the newest usage passed the lowest bound that spoke of it, as a share of that bound.
    pub error: Option<f64>,
    /// Oldest first.
    pub decisions: VecDeque<PastDecision>,
}

impl Trail {
    pub fn record(&mut self, slot: Slot, point: Point) {
        let missing = if self.hours.is_empty() { 1 } else { (slot.hour() - self.last_hour).min(HOURS) };
        for _ in 0..missing {
            if self.hours.len() >= HOURS as usize {
                self.hours.pop_front();
            }
            self.hours.reserve_exact(1);
            self.hours.push_back([Coarse::UNKNOWN; 5]);
        }
        self.last_hour = slot.hour();
        let lowest = self.bounds.values(slot.0 - HOUR..=slot.0 - 1).reduce(f32::min).map(f64::from);
        let error = |(usage, bound): (f64, f64)| {
            if usage == bound { 0.0 } else { ((usage - bound) / bound).min(1e6) }
        };
        self.error = point.usage.zip(lowest).map(error);
        if let Some(bound) = point.bound.filter(|_| point.usage.is_some()) {
            self.bounds.raise(slot.0, narrow(bound));
        }
        let values = [point.usage, point.declared, point.bound, Some(point.quota), self.error];
        self.hours.back_mut().into_iter().flatten().zip(values).for_each(|(cell, value)| cell.raise(value));
    }

    /// Whether [`Self::decide`] would keep this. A ratio creeps, and only its larger steps are kept.
    pub fn is_news(&self, quota: f64, ratio: f64) -> bool {
        self.decisions.back().is_none_or(|last| last.quota != quota || (last.ratio - ratio).abs() >= 0.05)
    }

    pub fn decide(&mut self, slot: Slot, quota: f64, ratio: f64, reasons: [&str; 2]) {
        if self.is_news(quota, ratio) {
            if self.decisions.len() >= MAX_DECISIONS {
                self.decisions.pop_front();
            }
            self.decisions.push_back(PastDecision { slot, quota, ratio, reasons: reasons.map(Box::from) });
        }
    }

    /// The week up to `now`, or as much of it as lies after `first`.
    pub fn span(first: Option<Slot>, now: Slot) -> Span {
        let start = first.map_or(i64::MIN, Slot::hour).max(now.hour() - HOURS + 1).min(now.hour() - 5);
        Span::new(Slot(start * HOUR), Slot((now.hour() + 1) * HOUR - 1), (now.hour() - start + 1) as usize)
    }

    pub fn first(&self) -> Option<Slot> {
        (!self.hours.is_empty()).then(|| Slot((self.last_hour + 1 - self.hours.len() as i64) * HOUR))
    }

    pub fn timeline(&self, span: Span) -> Timeline {
        let mut timeline = Timeline::new(span);
        for (age, hour) in (0..).zip(self.hours.iter().rev()) {
            let (slot, [usage, declared, bound, quota, error]) =
                (Slot((self.last_hour - age) * HOUR), hour.map(Coarse::get));
            timeline.record(slot, usage, declared, bound, quota);
            error.inspect(|error| timeline.settle(slot, 1.0, 1.0 + error));
        }
        timeline
    }
}
