//! The levels that we test at, and what many tests together call for.

/// The level of an interval on one backend's score.
pub const SCORE_LEVEL: f64 = 0.95;
/// The level of an interval on a change: 5% on each side.
pub const CHANGE_LEVEL: f64 = 0.9;
pub const SIGNIFICANCE: f64 = 0.05;

/// Which of the p-values are significant together, by Holm's step-down rule.
pub fn holm(p_values: &[f64]) -> Vec<bool> {
    let mut order: Vec<usize> = (0..p_values.len()).collect();
    order.sort_by(|a, b| p_values[*a].total_cmp(&p_values[*b]));
    let mut significant = vec![false; p_values.len()];
    for (rank, test) in order.into_iter().enumerate() {
        if p_values[test] > SIGNIFICANCE / (p_values.len() - rank) as f64 {
            break;
        }
        significant[test] = true;
    }
    significant
}

/// The least count above `current` that is `enough`, if there is a practical one.
pub fn least_enough(current: u64, enough: impl Fn(u64) -> bool) -> Option<u64> {
    const PRACTICAL: u64 = 1_000_000;
    let (mut too_few, mut plenty) = (current, current + 1);
    while !enough(plenty) {
        (too_few, plenty) = (plenty, plenty * 2);
        if too_few > PRACTICAL {
            return None;
        }
    }
    while plenty - too_few > 1 {
        let middle = too_few.midpoint(plenty);
        if enough(middle) {
            plenty = middle;
        } else {
            too_few = middle;
        }
    }
    Some(plenty)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holm_stops_at_the_first_value_over_its_step() {
        assert_eq!(holm(&[0.04, 0.01, 0.03]), [false, true, false]);
        assert_eq!(holm(&[0.04, 0.01, 0.02]), [true, true, true]);
    }
}
