//! A fixed ring of peaks, indexed by time.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use serde_big_array::BigArray;

/// An empty cell. It loses every comparison, so a maximum skips it without a branch.
const GAP: f32 = f32::NEG_INFINITY;

/// The highest value at each of the last `N` indices (slots or hours). Older cells are forgotten.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ring<const N: usize> {
    #[serde(with = "BigArray")]
    cells: [f32; N],
    newest: i64,
}

impl<const N: usize> Default for Ring<N> {
    fn default() -> Self {
        Self { cells: [GAP; N], newest: i64::MIN / 2 }
    }
}

impl<const N: usize> Ring<N> {
    const LENGTH: i64 = N as i64;

    #[inline]
    fn cell(index: i64) -> usize {
        index.rem_euclid(Self::LENGTH) as usize
    }

    /// Raises the cell at `index` to `value`. An index older than the newest is ignored.
    #[inline]
    pub fn raise(&mut self, index: i64, value: f32) {
        if index < self.newest {
            return;
        }
        for skipped in (self.newest + 1).max(index - Self::LENGTH + 1)..=index {
            self.cells[Self::cell(skipped)] = GAP;
        }
        self.newest = index;
        let cell = &mut self.cells[Self::cell(index)];
        *cell = cell.max(value);
    }

    #[inline]
    pub fn get(&self, index: i64) -> Option<f32> {
        let held = index <= self.newest && index > self.newest - Self::LENGTH;
        Some(self.cells[Self::cell(index)]).filter(|value| held && *value > GAP)
    }

    /// The cells of `range` that are still held, oldest first, in the ring's two runs.
    #[inline]
    fn runs(&self, range: RangeInclusive<i64>) -> [&[f32]; 2] {
        let from = (*range.start()).max(self.newest - Self::LENGTH + 1);
        let count = ((*range.end()).min(self.newest) - from + 1).max(0) as usize;
        let start = Self::cell(from);
        let first = count.min(N - start);
        [&self.cells[start..start + first], &self.cells[..count - first]]
    }

    /// The values in `range`, oldest first, without the gaps.
    #[inline]
    pub fn values(&self, range: RangeInclusive<i64>) -> impl Iterator<Item = f32> + '_ {
        self.runs(range).into_iter().flatten().copied().filter(|value| *value > GAP)
    }

    #[inline]
    pub fn max(&self, range: RangeInclusive<i64>) -> Option<f32> {
        let mut highest = GAP;
        for run in self.runs(range) {
            highest = run.iter().fold(highest, |high, value| if *value > high { *value } else { high });
        }
        (highest > GAP).then_some(highest)
    }
}
