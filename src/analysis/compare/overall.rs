//! What the twins of all comparisons say together, whether or not a gate was asked for.

use super::comparison::Comparison;
use super::kl::{Difference, TwinSummary};
use crate::model::ladder::FEWEST_WITHOUT_CACHE;
use crate::stats::SIGNIFICANCE;

pub struct Overall<'a> {
    /// The comparison with the most evidence of a difference, and its twins.
    pub worst: &'a Comparison,
    pub twins: TwinSummary,
    pub finding: TwinFinding,
}

pub enum TwinFinding {
    Differs(Difference),
    Rounding { could_miss: f64 },
}

/// `None` unless that is clear.
pub fn overall(comparisons: &[Comparison]) -> Option<Overall<'_>> {
    let mut all = Vec::new();
    for comparison in comparisons {
        if let Some(kl) = comparison.kl() {
            all.push((comparison, kl.twins?));
        }
    }
    let (worst, twins) = *all
        .iter()
        .min_by(|a, b| a.1.suspect().1.total_cmp(&b.1.suspect().1))?;
    let (difference, p) = twins.suspect();
    let finding = if p * all.len() as f64 <= SIGNIFICANCE {
        TwinFinding::Differs(difference)
    } else {
        TwinFinding::Rounding {
            could_miss: could_miss(&all)?,
        }
    };
    Some(Overall {
        worst,
        twins,
        finding,
    })
}

/// The largest bias that any could have missed, if each is whole and shows only rounding.
fn could_miss(all: &[(&Comparison, TwinSummary)]) -> Option<f64> {
    let mut largest = 0.0_f64;
    for (comparison, twins) in all {
        let own = &comparison.distributions;
        let is_whole = own.gap.is_none()
            && own.faults == [None, None]
            && twins.prompts >= FEWEST_WITHOUT_CACHE;
        if !is_whole || !twins.is_rounding(SIGNIFICANCE) || twins.doubt(SIGNIFICANCE).is_some() {
            return None;
        }
        largest = largest.max(twins.could_miss(SIGNIFICANCE)?);
    }
    Some(largest)
}
