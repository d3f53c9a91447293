pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

pub fn squares_around(mean: f64, values: &[f64]) -> f64 {
    values.iter().map(|value| (value - mean).powi(2)).sum()
}

/// Divides by n, as NumPy does.
pub fn standard_deviation(values: &[f64]) -> Option<f64> {
    Some((squares_around(mean(values)?, values) / values.len() as f64).sqrt())
}

/// Exact, and interpolated as NumPy does. Reorders `values`.
pub fn quantile(values: &mut [f64], share: f64) -> Option<f64> {
    let position = values.len().checked_sub(1)? as f64 * share.clamp(0.0, 1.0);
    let (_, below, rest) = values.select_nth_unstable_by(position as usize, f64::total_cmp);
    let above = rest.iter().copied().reduce(f64::min).unwrap_or(*below);
    Some(*below + (above - *below) * position.fract())
}

/// The same quantile, of values that are given in order, each with how often it occurs.
pub fn quantile_of_counts(counts: &[(f64, u64)], share: f64) -> Option<f64> {
    let last = counts
        .iter()
        .map(|(_, count)| count)
        .sum::<u64>()
        .checked_sub(1)?;
    let at = |rank: u64| {
        let mut passed = 0;
        for (value, count) in counts {
            passed += count;
            if passed > rank {
                return Some(*value);
            }
        }
        None
    };
    let position = last as f64 * share.clamp(0.0, 1.0);
    let (below, above) = (at(position as u64)?, at(last.min(position as u64 + 1))?);
    Some(below + (above - below) * position.fract())
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    quantile(&mut values.into_iter().collect::<Vec<_>>(), 0.5)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counted_values_have_the_quantiles_of_the_values_themselves() {
        let counts = [(10.0, 3), (20.0, 1), (70.0, 2)];
        for share in [0.0, 0.3, 0.5, 0.7, 0.99, 1.0] {
            let expected = quantile(&mut [10.0, 10.0, 10.0, 20.0, 70.0, 70.0], share);
            assert_eq!(quantile_of_counts(&counts, share), expected);
        }
    }

    #[test]
    fn quantiles_interpolate_between_neighbours() {
        let mut values = [40.0, 10.0, 30.0, 20.0];
        assert_eq!(quantile(&mut values, 0.5), Some(25.0));
        assert!((quantile(&mut values, 0.9).unwrap() - 37.0).abs() < 1e-9);
        assert_eq!(quantile(&mut values, 1.0), Some(40.0));
        assert_eq!(quantile(&mut [], 0.5), None);
    }
}
