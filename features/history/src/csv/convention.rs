//! Spellings that have two readings, and what the rest of a file says about them.

use crate::notes::quoted;

/// What a cell means under the first and the second of two conventions: day or month first, a
/// decimal point or a decimal comma.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readings<T> {
    Same(T),
    /// It is valid under one of them alone, and so shows which the file follows.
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
pub struct Witness {
    pub line: u64,
    pub cell: Vec<u8>,
}

pub struct Convention {
    flag: &'static str,
    names: [&'static str; 2],
    pub chosen: Option<usize>,
    /// The cell that chose, unless the flag did.
    proof: Option<Witness>,
    /// The first cell that waits for the choice.
    pub doubt: Option<Witness>,
}

impl Convention {
    pub fn new(flag: &'static str, names: [&'static str; 2], chosen: Option<usize>) -> Self {
        Self { flag, names, chosen, proof: None, doubt: None }
    }

    /// The cell under each convention. The two are equal once the choice is made.
    #[inline]
    pub fn weigh<T: Copy>(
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
                self.proof = Some(Witness { line, cell: cell.to_owned() });
                Ok([value; 2])
            }
            (Readings::Either(both), None) => {
                self.doubt.get_or_insert_with(|| Witness { line, cell: cell.to_owned() });
                Ok(both)
            }
        }
    }

    #[cold]
    fn contradiction(&self, side: usize, cell: &[u8]) -> String {
        let (flag, needed, chosen) = (self.flag, self.names[side], self.names[1 - side]);
        match &self.proof {
            Some(proof) => format!(
                "{} and {} on line {} are written in two ways ({needed} and {chosen}); use one way in a file",
                quoted(cell),
                quoted(&proof.cell),
                proof.line
            ),
            None => format!("{} does not fit {flag} {chosen}; correct the cell or the flag", quoted(cell)),
        }
    }

    /// The convention to read the waiting cells by, or the first of them and what to do about it.
    pub fn verdict(&self) -> Result<usize, (u64, String)> {
        let (None, Some(doubt)) = (self.chosen, &self.doubt) else { return Ok(self.chosen.unwrap_or(0)) };
        let (cell, flag, [first, second]) = (quoted(&doubt.cell), self.flag, self.names);
        let fix = format!("add {flag} {first} or {flag} {second}");
        Err((
            doubt.line,
            format!("{cell} can be read in two ways, and nothing in the file says which; {fix}"),
        ))
    }
}
