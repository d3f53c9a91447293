//! Each cell's KL, where nobody has said what to compare it with.

use std::collections::HashMap;

use crate::analysis::compare::{Across, Comparisons, Kl};

pub struct CellKl {
    pub kl: Kl,
    /// The backend that it is measured from.
    pub reference: String,
    pub has_fault: bool,
}

/// The KL of each cell from another backend, by its place. One that covers only some of its samples
/// is left out.
pub fn kl_by_cell(compared: &Comparisons) -> HashMap<usize, CellKl> {
    let mut found = HashMap::new();
    for comparison in &compared.comparisons {
        if let Some(kl) = comparison.kl().cloned()
            && comparison.distributions.gap.is_none()
            && compared.across == Across::Backend
        {
            let reference = comparison.baseline.clone();
            found.insert(
                comparison.cells[1],
                CellKl {
                    kl,
                    reference,
                    has_fault: comparison.distributions.faults[1].is_some(),
                },
            );
        }
    }
    found
}
