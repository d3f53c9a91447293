//! Which of three or more backends is the fastest.

use super::blocks::grouped;
use crate::analysis::{Across, Comparison, Comparisons, Measure};
use crate::report::wording::numbers;

/// The fastest in one cell, and whether its lead is beyond noise.
fn leader<'a>(cell: &[&'a Comparison], measure: Measure) -> Option<(&'a str, bool)> {
    // Each side's speed over the baseline's, with the ends of its interval.
    let mut sides = vec![(cell[0].labels[0].as_str(), 1.0, Some((1.0, 1.0)))];
    for comparison in cell {
        let own = comparison.speed.as_ref()?.judged_as(measure)?;
        let (ratio, interval) = (
            own.ratio?,
            own.low.zip(own.high).filter(|_| !own.may_have_drifted),
        );
        sides.push(match measure {
            Measure::Throughput => (&comparison.labels[1], ratio, interval),
            _ => (
                &comparison.labels[1],
                1.0 / ratio,
                interval.map(|(low, high)| (1.0 / high, 1.0 / low)),
            ),
        });
    }
    sides.sort_by(|a, b| b.1.total_cmp(&a.1));
    let (name, _, interval) = sides[0];
    let is_behind = |other: Option<(f64, f64)>| {
        interval
            .zip(other)
            .is_some_and(|(own, other)| own.0 > other.1)
    };
    Some((name, sides[1..].iter().all(|side| is_behind(side.2))))
}

/// By throughput, or where the work was unequal, by TPOT.
pub fn fastest(compared: &Comparisons) -> Option<String> {
    let mut cells = grouped(&compared.comparisons, |own| own.cell.conditions_label());
    cells.retain(|cell| cell.len() > 1 && compared.across == Across::Backend);
    for measure in [Measure::Throughput, Measure::Tpot] {
        let leaders = Vec::from_iter(cells.iter().filter_map(|cell| leader(cell, measure)));
        if 2 * leaders.len() <= cells.len() {
            continue;
        }
        let mut ranked = grouped(&leaders, |(name, _)| *name);
        ranked.sort_by_key(|own| std::cmp::Reverse(own.len()));
        let mut parts = Vec::new();
        for own in ranked {
            let doubt = match own.iter().filter(|(_, is_clear)| !is_clear).count() {
                0 => String::new(),
                count if count == own.len() => ", though that may be noise".into(),
                count => format!(", though in {count} that may be noise"),
            };
            parts.push(format!(
                "{} is fastest in {} of {} cells{doubt}",
                own[0].0,
                own.len(),
                leaders.len()
            ));
        }
        return Some(format!(
            "By {}, {}.",
            numbers::with_unit(measure),
            parts.join("; ")
        ));
    }
    None
}
