//! Spellings that have two readings, and what the rest of a file says about them.

use crate::error::LineError;
use crate::notes::quoted;

/// What a cell means under the first and the second of two conventions: day or month first, a
/// decimal point or a decimal comma.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readings<T> {
    Same(T),
    /// The cell is valid under one of them alone, and so shows which the file follows.
    Only(usize, T),
    Either([T; 2]),
}

impl<T: Copy + PartialEq> Readings<T> {
    pub fn of(readings: [Option<T>; 2]) -> Option<Self> {
        match readings {
            [Some(first), Some(second)] if first == second => Some(Self::Same(first)),
            [Some(first), Some(second)] => Some(Self::Either([first, second])),
            [Some(first), None] => Some(Self::Only(0, first)),
            [None, Some(second)] => Some(Self::Only(1, second)),
            [None, None] => None,
        }
    }
}

/// A cell kept for a message.
pub struct CellAtLine {
    pub line: u64,
    pub cell: Vec<u8>,
}

/// Which of two conventions a file follows, as far as its cells or a flag have shown.
pub struct Convention {
    flag: &'static str,
    names: [&'static str; 2],
    pub chosen: Option<usize>,
    /// The cell that chose, unless the flag did.
    decided_by: Option<CellAtLine>,
    /// The first cell that waits for the choice.
    pub first_ambiguous: Option<CellAtLine>,
}

impl Convention {
    pub fn new(flag: &'static str, names: [&'static str; 2], chosen: Option<usize>) -> Self {
        Self { flag, names, chosen, decided_by: None, first_ambiguous: None }
    }

    /// The cell under each convention. The two are equal once the choice is made.
    #[inline]
    pub fn resolve<T: Copy>(
        &mut self,
        readings: Readings<T>,
        line: u64,
        cell: &[u8],
    ) -> Result<[T; 2], String> {
        match (readings, self.chosen) {
            (Readings::Same(value), _) => Ok([value; 2]),
            (Readings::Either(both), Some(chosen)) => Ok([both[chosen]; 2]),
            (Readings::Only(side, value), Some(chosen)) if side == chosen => Ok([value; 2]),
            (Readings::Only(side, _), Some(_)) => Err(self.contradiction(side, cell)),
            (Readings::Only(side, value), None) => {
                self.chosen = Some(side);
                self.decided_by = Some(CellAtLine { line, cell: cell.to_owned() });
                Ok([value; 2])
            }
            (Readings::Either(both), None) => {
                self.first_ambiguous.get_or_insert_with(|| CellAtLine { line, cell: cell.to_owned() });
                Ok(both)
            }
        }
    }

    #[cold]
    fn contradiction(&self, side: usize, cell: &[u8]) -> String {
        let flag = self.flag;
        let needed = self.names[side];
        let chosen = self.names[1 - side];
        match &self.decided_by {
            Some(decided_by) => format!(
                "{} and {} on line {} are written in two ways ({needed} and {chosen}); use one way in a file",
                quoted(cell),
                quoted(&decided_by.cell),
                decided_by.line
            ),
            None => format!("{} does not fit {flag} {chosen}; correct the cell or the flag", quoted(cell)),
        }
    }

    /// The convention to read the waiting cells by, or the first of them and what to do about it.
    pub fn verdict(&self) -> Result<usize, LineError> {
        let (None, Some(first_ambiguous)) = (self.chosen, &self.first_ambiguous) else {
            return Ok(self.chosen.unwrap_or(0));
        };
        let cell = quoted(&first_ambiguous.cell);
        let flag = self.flag;
        let [first, second] = self.names;
        let fix = format!("add {flag} {first} or {flag} {second}");
        Err(LineError::new(
            first_ambiguous.line,
            format!("{cell} can be read in two ways, and nothing in the file says which; {fix}"),
        ))
    }
}
