//! How one model's bounds for one series have held.

use std::collections::VecDeque;

use tidemark_features::{DAY, Example, HOUR, Ring, Slot, narrow};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Miss {
    /// When the missed forecast was made.
    pub slot: Slot,
    /// By how much, as a share of the bound.
    pub excess: f32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scorecard {
    /// The bounds of the last hour, and of the newest slot, which wait for their labels.
    pub issued: Ring<{ HOUR as usize + 1 }>,
    /// The last day's misses, oldest first.
    pub misses: VecDeque<Miss>,
}

/// The misses among the forecasts whose labels arrived in the last 24 hours.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Recent {
    /// As a share of the day's slots.
    pub missed: f64,
    /// The worst of the last hour, as a share of its bound.
    pub worst_excess: f64,
}

impl Scorecard {
    #[inline]
    pub(crate) fn issue(&mut self, slot: Slot, bound: f64) {
        self.issued.raise(slot.0, narrow(bound));
        while self.misses.front().is_some_and(|miss| slot - miss.slot >= DAY + HOUR) {
            self.misses.pop_front();
        }
    }

    #[inline]
    pub(crate) fn issued(&self, slot: Slot) -> Option<f32> {
        self.issued.get(slot.0)
    }

    #[inline]
    pub(crate) fn settle(&mut self, example: &Example, bound: f32) {
        if example.peak > bound {
            let excess = ((example.peak - bound) / bound).min(f32::MAX);
            self.misses.push_back(Miss { slot: example.slot, excess });
        }
    }

    /// As of the series' newest slot `now`, for samples `step` slots apart.
    pub fn recent(&self, now: Slot, step: i64) -> Recent {
        let last_hour = self.misses.iter().rev().take_while(|miss| now - miss.slot < 2 * HOUR);
        Recent {
            missed: (self.misses.len() as f64 * step as f64 / DAY as f64).min(1.0),
            worst_excess: last_hour.map(|miss| f64::from(miss.excess)).fold(0.0, f64::max),
        }
    }
}
