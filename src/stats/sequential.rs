//! Tests that hold however often they are looked at.

const BETS: [f64; 5] = [0.1, 0.25, 0.5, 0.75, 0.95];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    /// The mean drop is within the limit, as was shown at this many samples.
    Within(u64),
    Over(u64),
}

/// The betting test of Waudby-Smith and Ramdas (2024), on each sample's baseline score less the
/// candidate's, in an order that was fixed beforehand. `checks` tests share `alpha` for failing. A
/// failure stands even if a pass came before it.
pub fn bet_on_drops(drops: &[f64], limit: f64, alpha: f64, checks: usize) -> Option<Decision> {
    let (mut on_within, mut on_over) = ([1.0; BETS.len()], [1.0; BETS.len()]);
    let wealth = |bets: &[f64]| bets.iter().sum::<f64>() / BETS.len() as f64;
    let mut decision = None;
    for (drop, count) in drops.iter().zip(1..) {
        for (place, bet) in BETS.iter().enumerate() {
            on_within[place] *= 1.0 + bet * (limit - drop) / (1.0 - limit);
            on_over[place] *= 1.0 + bet * (drop - limit) / (1.0 + limit);
        }
        if wealth(&on_over) >= checks as f64 / alpha {
            return Some(Decision::Over(count));
        }
        if wealth(&on_within) >= 1.0 / alpha {
            decision.get_or_insert(Decision::Within(count));
        }
    }
    decision
}

/// The counts at which a test of fixed size is repeated, with its level shared among them: 4, 8, 16
/// and so on, and the last.
pub fn looks(last: u64) -> Vec<u64> {
    let mut looks = Vec::new();
    let mut count = 4;
    while count < last {
        looks.push(count);
        count *= 2;
    }
    looks.push(last);
    looks
}

/// A gate that was not asked for KL measures it on up to these counts of samples, in turn.
pub const KL_LOOKS: [u64; 3] = [16, 32, 64];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clean_pairs_pass_at_the_101st_and_lost_ones_fail_at_the_8th() {
        let bet = |drops: &[f64]| bet_on_drops(drops, 0.05, 0.025, 1);
        assert_eq!(bet(&[0.0; 100]), None);
        assert_eq!(bet(&[0.0; 300]), Some(Decision::Within(101)));
        assert_eq!(bet(&[1.0; 7]), None);
        assert_eq!(bet(&[1.0; 300]), Some(Decision::Over(8)));
        let late_losses = [[0.0; 150], [1.0; 150]].concat();
        assert!(matches!(bet(&late_losses), Some(Decision::Over(_))));
    }

    #[test]
    fn looks_double_and_end_at_the_last_sample() {
        assert_eq!(looks(20), [4, 8, 16, 20]);
        assert_eq!(looks(16), [4, 8, 16]);
        assert_eq!(looks(3), [3]);
    }
}
