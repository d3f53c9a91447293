//! What a reader must know before trusting a number.

use super::concern::Concern;

#[derive(Clone, Debug)]
pub struct Warning {
    pub concern: Concern,
    pub about: About,
    /// Where a run's own warning qualifies a comparison, the side that it comes from.
    pub side: Option<Side>,
}

/// Cells and comparisons are given by their places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum About {
    Run,
    Cell(usize),
    Cells([usize; 2]),
    Comparison(usize),
    AllComparisons,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Baseline,
    Candidate,
    Both,
}

impl About {
    pub fn warnings(self, concerns: impl IntoIterator<Item = Concern>) -> Vec<Warning> {
        let warning = |concern| Warning {
            concern,
            about: self,
            side: None,
        };
        concerns.into_iter().map(warning).collect()
    }

    pub fn cells(&self) -> &[usize] {
        match self {
            About::Cell(cell) => std::slice::from_ref(cell),
            About::Cells(cells) => cells,
            _ => &[],
        }
    }
}

/// Finds each cell's warnings without a search through all of them.
pub fn by_cell(warnings: &[Warning], cells: usize) -> Vec<Vec<&Warning>> {
    let mut found = vec![Vec::new(); cells];
    for warning in warnings {
        for cell in warning.about.cells() {
            found[*cell].push(warning);
        }
    }
    found
}
