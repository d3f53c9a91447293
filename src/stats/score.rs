//! Intervals and tests for scores between 0 and 1.

use rand::RngExt;
use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, Normal};

use super::significance::SIGNIFICANCE;
use super::significance::{CHANGE_LEVEL, SCORE_LEVEL, least_enough};
use crate::seed;
use statrs::distribution::Discrete;
use statrs::function::beta::checked_beta_reg;

fn z_two_sided(level: f64) -> f64 {
    Normal::standard().inverse_cdf(level.midpoint(1.0))
}

/// Wilson's interval for a mean of `n` scores that add up to `sum`.
pub fn wilson(sum: f64, n: f64) -> (f64, f64) {
    let z = z_two_sided(SCORE_LEVEL);
    let mean = sum / n;
    let centre = sum + z * z / 2.0;
    let spread = z * (sum * (1.0 - mean) + z * z / 4.0).max(0.0).sqrt();
    let bound = |value: f64| (value / (n + z * z)).clamp(0.0, 1.0);
    (
        bound(centre - spread).min(mean),
        bound(centre + spread).max(mean),
    )
}

/// The scores of two sides on the same samples.
#[derive(Clone, Debug, Default)]
pub struct PairedScores {
    pairs: f64,
    losses: f64,
    gains: f64,
    /// Baseline less candidate, where they differ.
    drops: Vec<f64>,
}

impl PairedScores {
    pub fn new(pairs: impl IntoIterator<Item = (f64, f64)>) -> PairedScores {
        let mut scores = PairedScores::default();
        for (baseline, candidate) in pairs {
            let drop = baseline - candidate;
            scores.pairs += 1.0;
            if drop.abs() > 1e-12 {
                scores.losses += drop.max(0.0);
                scores.gains += (-drop).max(0.0);
                scores.drops.push(drop);
            }
        }
        scores
    }

    pub fn drop(&self) -> f64 {
        (self.losses - self.gains) / self.pairs
    }

    /// Tango's score interval on the drop.
    pub fn drop_interval(&self) -> (f64, f64) {
        self.drop_interval_at(CHANGE_LEVEL)
    }

    pub fn drop_interval_at(&self, level: f64) -> (f64, f64) {
        tango(self.losses, self.gains, self.pairs, level)
    }

    /// Whether a drop of `limit` is ruled out at level `alpha`.
    pub fn rule_out(&self, limit: f64, alpha: f64) -> bool {
        rules_out(self.losses, self.gains, self.pairs, limit, alpha)
    }

    /// One-sided, for a loss: exact McNemar where all differences are the same size, else a
    /// sign-flip test.
    pub fn p_value(&self) -> f64 {
        let Some(first) = self.drops.first() else {
            return 1.0;
        };
        if self
            .drops
            .iter()
            .any(|drop| (drop.abs() - first.abs()).abs() > 1e-12)
        {
            return self.sign_flip();
        }
        let lost = self.drops.iter().filter(|drop| **drop > 0.0).count() as u64;
        let coin_tosses =
            Binomial::new(0.5, self.drops.len() as u64).expect("one half is a probability");
        lost.checked_sub(1)
            .map_or(1.0, |fewer| coin_tosses.sf(fewer))
    }

    fn sign_flip(&self) -> f64 {
        const MOST_FLIPS: u32 = 20_000;
        // Besag and Clifford's rule: this many flips as extreme as the data already show that p is
        // not small.
        const ENOUGH_AS_EXTREME: u32 = 100;
        let observed = self.losses - self.gains - 1e-9;
        let mut rng = seed::rng(0, "sign flips");
        let mut as_extreme = 0;
        for flips in 1..=MOST_FLIPS {
            let mut sum = 0.0;
            for drops in self.drops.chunks(64) {
                let signs: u64 = rng.random();
                for (bit, drop) in drops.iter().enumerate() {
                    sum += if signs >> bit & 1 == 1 { *drop } else { -drop };
                }
            }
            as_extreme += u32::from(sum >= observed);
            if as_extreme == ENOUGH_AS_EXTREME {
                return f64::from(as_extreme) / f64::from(flips);
            }
        }
        f64::from(as_extreme + 1) / f64::from(MOST_FLIPS + 1)
    }

    /// How many pairs like these would pass `limit`, or show a loss beyond it at significance
    /// `alpha`.
    pub fn pairs_to_decide(&self, limit: f64, alpha: f64) -> Option<u64> {
        let squares: f64 = self.drops.iter().map(|drop| drop * drop).sum();
        least_enough(self.pairs as u64, |pairs| {
            let scale = pairs as f64 / self.pairs;
            if self.drop() <= limit {
                let (losses, gains) = (self.losses * scale, self.gains * scale);
                return rules_out(losses, gains, pairs as f64, limit, SIGNIFICANCE);
            }
            // The normal approximation to the test, less one typical difference for continuity.
            let excess = (self.losses - self.gains) * scale - squares / (self.losses + self.gains);
            Normal::standard().sf(excess / (squares * scale).sqrt()) <= alpha
        })
    }

    /// The fewest pairs that pass `limit` when nothing differs.
    pub fn fewest_that_can_pass(limit: f64) -> Option<u64> {
        least_enough(0, |pairs| {
            rules_out(0.0, 0.0, pairs as f64, limit, SIGNIFICANCE)
        })
    }
}

/// The interval of Tango (1998), "Equivalence test and confidence interval for the difference in
/// proportions for the paired-sample design": every drop `d` that the score test does not reject.
fn tango(losses: f64, gains: f64, n: f64, level: f64) -> (f64, f64) {
    let z = z_two_sided(level);
    let rejects = |d: f64| {
        let q = likeliest_gains(losses, gains, n, d);
        (losses - gains - n * d).powi(2) > z * z * n * (2.0 * q + d * (1.0 - d))
    };
    let edge = |mut outside: f64| {
        let mut inside = (losses - gains) / n;
        for _ in 0..50 {
            let middle = inside.midpoint(outside);
            if rejects(middle) {
                outside = middle;
            } else {
                inside = middle;
            }
        }
        inside
    };
    (edge(-1.0), edge(1.0))
}

/// The likeliest share of gains, given a drop of `d`.
fn likeliest_gains(losses: f64, gains: f64, n: f64, d: f64) -> f64 {
    let b = -losses - gains + (2.0 * n - losses + gains) * d;
    let c = -gains * d * (1.0 - d);
    ((b * b - 8.0 * n * c).max(0.0).sqrt() - b) / (4.0 * n)
}

/// The chance of at most `most` events in `n` tries, for a count that need not be whole.
pub fn chance_of_at_most(most: f64, n: f64, each: f64) -> f64 {
    if most >= n {
        return 1.0;
    }
    checked_beta_reg(n - most, most + 1.0, (1.0 - each).clamp(0.0, 1.0)).unwrap_or(0.0)
}

/// Tango's interval rests on a normal curve, which is too bold with few flips. So the chance of so
/// small a drop, if the true one were `limit`, is also summed exactly.
fn rules_out(losses: f64, gains: f64, n: f64, limit: f64, alpha: f64) -> bool {
    if tango(losses, gains, n, CHANGE_LEVEL).1 > limit {
        return false;
    }
    let q = likeliest_gains(losses, gains, n, limit).clamp(0.0, 0.5);
    let of_gains = Binomial::new(q, n as u64).expect("it is a probability");
    let reach = 7.0 * (n * q).sqrt() + 7.0;
    let mut chance = 0.0;
    for gained in (n * q - reach).max(0.0) as u64..=(n * q + reach).min(n) as u64 {
        let (most, others) = (losses - gains + gained as f64, n - gained as f64);
        chance += of_gains.pmf(gained) * chance_of_at_most(most, others, (q + limit) / (1.0 - q));
    }
    chance <= alpha
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paired(n: usize, lost: usize, gained: usize) -> PairedScores {
        let pairs = [
            vec![(1.0, 0.0); lost],
            vec![(0.0, 1.0); gained],
            vec![(1.0, 1.0); n - lost - gained],
        ];
        PairedScores::new(pairs.concat())
    }

    #[test]
    fn wilson_for_19_of_20() {
        let (low, high) = wilson(19.0, 20.0);
        assert_eq!(format!("{low:.3} {high:.3}"), "0.764 0.991");
    }

    #[test]
    fn worked_values() {
        for (n, lost, gained, expected) in [
            (10, 0, 0, "1.00000 -21.3 21.3"),
            (100, 0, 0, "1.00000 -2.6 2.6"),
            (200, 6, 5, "0.50000 -2.5 3.5"),
            (100, 12, 2, "0.00647 4.3 16.7"),
        ] {
            let scores = paired(n, lost, gained);
            let (low, high) = scores.drop_interval();
            assert_eq!(
                format!(
                    "{:.5} {:.1} {:.1}",
                    scores.p_value(),
                    low * 100.0,
                    high * 100.0
                ),
                expected
            );
        }
    }

    #[test]
    fn fifty_nine_identical_pairs_pass_the_default_limit() {
        assert_eq!(paired(10, 0, 0).pairs_to_decide(0.05, 0.05), Some(59));
        assert_eq!(PairedScores::fewest_that_can_pass(0.05), Some(59));
    }

    #[test]
    fn sign_flips_approach_the_exact_value() {
        // Only the flip that keeps all six signs is as extreme: 1 in 64.
        let scores = PairedScores::new((1..=6).map(|i| (1.0, 1.0 - f64::from(i) / 10.0)));
        assert!(
            (scores.p_value() - 1.0 / 64.0).abs() < 0.005,
            "{}",
            scores.p_value()
        );
    }

    #[test]
    fn a_loss_right_at_the_limit_passes_at_most_one_time_in_twenty() {
        for pairs in [52, 59, 87, 120, 300] {
            for gains in [0.0, 0.01, 0.05] {
                let mut passed = 0.0;
                for gained in 0..=pairs / 6 {
                    let of_losses =
                        Binomial::new((gains + 0.05) / (1.0 - gains), pairs - gained).unwrap();
                    let passes = |lost: &u64| {
                        rules_out(
                            *lost as f64,
                            gained as f64,
                            pairs as f64,
                            0.05,
                            SIGNIFICANCE,
                        )
                    };
                    let chance: f64 = (0..pairs)
                        .take_while(passes)
                        .map(|lost| of_losses.pmf(lost))
                        .sum();
                    passed += Binomial::new(gains, pairs).unwrap().pmf(gained) * chance;
                }
                assert!(passed <= 0.05, "{passed} of {pairs} with {gains}");
            }
        }
        assert_eq!(PairedScores::fewest_that_can_pass(0.05), Some(59));
    }
}
