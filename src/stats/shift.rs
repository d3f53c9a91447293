//! Finds where a series steps to another level and stays there.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::quantile::{mean, median};

const FEWEST_BEFORE: usize = 3;
const FEWEST_AFTER: usize = 2;
/// A level and its noise are taken from this many values before a step.
const MOST_BEFORE: usize = 12;
/// A step is tried against this many values after it. The short window keeps a second step from
/// hiding the first.
const WINDOWS: [usize; 2] = [3, 8];
/// A value this many median differences away from both its neighbours is a spike.
const SPIKE: f64 = 6.0;
/// This many outliers in a row are a level of their own, and leaving it is a step.
const SETTLED: usize = 6;

/// The fewest values in which a shift can be found.
pub const FEWEST_FOR_A_SHIFT: usize = FEWEST_BEFORE + FEWEST_AFTER;

#[derive(Clone, Copy)]
pub struct Sensitivity {
    /// The noise is taken to be at least this, since a few values can agree by chance.
    pub least_noise: f64,
    pub least_shift: f64,
    /// The chance of finding a shift in a steady series.
    pub level: f64,
}

#[derive(Debug, PartialEq)]
pub struct LevelChange {
    /// The place of the first value at the new level.
    pub at: usize,
    pub before: f64,
    pub after: f64,
}

pub fn steps(all: &[f64], mut sensitivity: Sensitivity) -> Vec<LevelChange> {
    let places = without_spikes(all, sensitivity.least_noise);
    let values: Vec<f64> = places.iter().map(|place| all[*place]).collect();
    let mut found = Vec::new();
    if values.len() < FEWEST_FOR_A_SHIFT {
        return found;
    }
    let tests = (values.len() - FEWEST_FOR_A_SHIFT + 1) * WINDOWS.len();
    sensitivity.level /= tests as f64;
    let mut start = 0;
    for at in FEWEST_BEFORE..=values.len() - FEWEST_AFTER {
        if at - start < FEWEST_BEFORE {
            continue;
        }
        let (before, rest) = (
            &values[start.max(at.saturating_sub(MOST_BEFORE))..at],
            &values[at..],
        );
        for window in WINDOWS {
            let after = &rest[..window.min(rest.len())];
            if let Some(([old, new], noise)) = levels_apart(before, after, sensitivity)
                && stays(before[before.len() - 1], rest, [old, new], noise)
            {
                found.push(LevelChange {
                    at: places[at],
                    before: old,
                    after: new,
                });
                start = at;
                break;
            }
        }
    }
    found
}

/// The places of the values that are not spikes. A spike would count as noise, and hide a later
/// step. The last values are kept, since they may be the start of a step.
fn without_spikes(values: &[f64], least_noise: f64) -> Vec<usize> {
    let differences = values.windows(2).map(|pair| (pair[1] - pair[0]).abs());
    let far = SPIKE * median(differences).unwrap_or(0.0).max(least_noise);
    let mut kept: Vec<usize> = Vec::new();
    let mut place = 0;
    while let Some(value) = values.get(place) {
        if let Some(last) = kept.last()
            && let Some(length) = undone_spell(values[*last], &values[place..], far)
            && length < kept.len().min(SETTLED)
        {
            kept.push(place + length);
            place += length + 1;
            continue;
        }
        let next = *values.get(place + 1).unwrap_or(value);
        let previous = if place == 0 { next } else { values[place - 1] };
        if *value <= previous.max(next) + far && *value >= previous.min(next) - far {
            kept.push(place);
        }
        place += 1;
    }
    kept
}

/// How many values `rest` begins with that are far from `level`, if it then comes back to it.
fn undone_spell(level: f64, rest: &[f64], far: f64) -> Option<usize> {
    let length = rest.iter().position(|value| (value - level).abs() <= far)?;
    let is_back = |value: &f64| (value - level).abs() <= far / 2.0;
    // One normal value among outliers is itself the spike.
    let stays_back = rest[length..]
        .iter()
        .take(2)
        .filter(|value| is_back(value))
        .count()
        == 2;
    (length > 0 && stays_back).then_some(length)
}

/// Whether the last value is far from those before it, though one value makes no step.
pub fn ends_far_off(values: &[f64], sensitivity: Sensitivity) -> bool {
    let mut kept = Vec::new();
    for place in without_spikes(values, sensitivity.least_noise) {
        kept.push(values[place]);
    }
    let Some((last, before)) = kept.split_last() else {
        return false;
    };
    let before = &before[before.len().saturating_sub(MOST_BEFORE)..];
    before.len() >= FEWEST_BEFORE && levels_apart(before, &[*last], sensitivity).is_some()
}

/// The two means and the noise, if Student's test tells the means apart.
fn levels_apart(
    before: &[f64],
    after: &[f64],
    sensitivity: Sensitivity,
) -> Option<([f64; 2], f64)> {
    let (old, new) = (mean(before)?, mean(after)?);
    let mut squares = 0.0;
    for (values, level) in [(before, old), (after, new)] {
        for value in values {
            squares += (value - level).powi(2);
        }
    }
    let freedom = (before.len() + after.len() - 2) as f64;
    let noise = (squares / freedom).sqrt().max(sensitivity.least_noise);
    let error = noise * (1.0 / before.len() as f64 + 1.0 / after.len() as f64).sqrt();
    let shift = (new - old).abs();
    let p = 2.0 * StudentsT::new(0.0, 1.0, freedom).ok()?.sf(shift / error);
    (shift >= sensitivity.least_shift && p <= sensitivity.level).then_some(([old, new], noise))
}

/// Whether the series leaves the old level just here, and never spends two of three values back
/// there. A step that is only partly undone has stayed.
fn stays(last_before: f64, rest: &[f64], [old, new]: [f64; 2], noise: f64) -> bool {
    let distance = |value: f64| (value - old) * (new - old).signum();
    let halfway = distance(new) / 2.0;
    if distance(last_before) > halfway || distance(rest[0]).min(distance(rest[1])) <= halfway {
        return false;
    }
    let is_back = |value: &&f64| distance(**value) <= halfway.min(3.0 * noise);
    rest.windows(3)
        .all(|three| three.iter().filter(is_back).count() < 2)
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const USUAL: Sensitivity = Sensitivity {
        least_noise: 0.1,
        least_shift: 0.0,
        level: 0.05,
    };

    fn places(values: &[f64]) -> Vec<usize> {
        steps(values, USUAL).iter().map(|step| step.at).collect()
    }

    /// Of 1,000 series of 30 values with a noise of 1 and a step of `size` at 20: in how many the
    /// step is named, and in how many another.
    fn simulate(size: f64, bad_nights: f64) -> (usize, usize) {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let (mut right, mut wrong) = (0, 0);
        for _ in 0..1000 {
            let mut values = Vec::new();
            for place in 0..30 {
                let noise: f64 = rng.sample(rand_distr::StandardNormal);
                let spike = if rng.random_bool(bad_nights) {
                    20.0
                } else {
                    0.0
                };
                values.push(noise + spike + if place >= 20 { size } else { 0.0 });
            }
            let found = places(&values);
            right += usize::from(size > 0.0 && found.contains(&20));
            wrong += usize::from(found.iter().any(|at| size == 0.0 || *at != 20));
        }
        println!("step {size}, bad nights {bad_nights}: {right} right, {wrong} wrong");
        (right, wrong)
    }

    #[test]
    fn steady_series_seldom_shift_and_clear_steps_are_named() {
        assert!(simulate(0.0, 0.0).1 <= 40);
        assert!(simulate(0.0, 0.05).1 <= 40);
        assert!(simulate(4.0, 0.0).0 >= 850);
        assert!(simulate(8.0, 0.0).0 >= 970);
    }

    #[test]
    fn a_bad_night_neither_is_a_shift_nor_hides_one() {
        assert!(places(&[1.0, 1.0, 1.0, 1.0, 9.0, 1.0, 1.0, 1.0, 9.0]).is_empty());
        assert_eq!(places(&[1.0, 1.0, 30.0, 1.0, 1.0, 5.0, 5.0, 5.0]), [5]);
    }

    #[test]
    fn a_shift_that_was_partly_undone_is_named() {
        assert_eq!(places(&[[9.0; 5], [1.0; 5], [7.0; 5]].concat()), [5, 10]);
    }

    #[test]
    fn a_shift_that_was_undone_is_not_named_and_two_that_stay_both_are() {
        assert!(places(&[1.0, 1.0, 1.0, 1.0, 5.0, 5.0, 5.0, 1.0, 1.0, 1.0]).is_empty());
        assert_eq!(
            places(&[1.0, 1.0, 1.0, 1.0, 5.0, 5.0, 5.0, 9.0, 9.0, 9.0]),
            [4, 7]
        );
    }

    #[test]
    fn a_fault_that_was_mended_does_not_hide_the_next() {
        let mut values = [&[1.0; 5][..], &[9.0; 2], &[1.0; 5], &[9.0]].concat();
        assert!(places(&values).is_empty() && ends_far_off(&values, USUAL));
        values.push(9.0);
        assert_eq!(places(&values), [12]);
        // A level that held for long is no passing fault.
        let values = [&[9.0; 5][..], &[1.0; 15], &[9.0; 3]].concat();
        assert_eq!(places(&values), [20]);
    }
}
