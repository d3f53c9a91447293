//! Finds how many units of filler make a prompt of a given length, in few countings.

use anyhow::Result;

/// Ends the search when a generator's prompts stop growing.
const MAX_UNITS: u64 = 1 << 26;

pub struct Fitted<T> {
    pub units: u64,
    pub tokens: u64,
    pub built: T,
}

/// The result of `build` with at most `most` tokens, and either at least `enough` or as many units
/// as fit. `None` if even one unit is too long.
pub fn fit<T>(
    guess: u64,
    enough: u64,
    most: u64,
    mut build: impl FnMut(u64) -> Result<(T, u64)>,
) -> Result<Option<Fitted<T>>> {
    let target = enough.midpoint(most) as f64;
    let (mut best, mut too_many): (Option<Fitted<T>>, u64) = (None, MAX_UNITS);
    let (mut units, mut previous) = (guess.max(1), (0.0, 0.0));
    for attempt in 0.. {
        let (built, tokens) = build(units)?;
        if tokens <= most {
            best = Some(Fitted {
                units,
                tokens,
                built,
            });
        } else {
            too_many = units;
        }
        let fitting = best.as_ref().map_or(0, |best| best.units);
        if (enough..=most).contains(&tokens) || fitting + 1 >= too_many {
            break;
        }
        let here = (units as f64, tokens as f64);
        let tokens_per_unit = (here.1 - previous.1) / (here.0 - previous.0);
        // The secant is exact when units are alike; halving is the fall-back that always ends.
        let next = if tokens_per_unit > 0.0 && attempt < 8 {
            (here.0 + (target - here.1) / tokens_per_unit) as u64
        } else {
            fitting.midpoint(too_many).min(fitting * 2 + 1)
        };
        (units, previous) = (next.clamp(fitting + 1, too_many - 1), here);
    }
    Ok(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even_filler_takes_few_countings() {
        let mut countings = 0;
        let fitted = fit(8, 1_048_000, 1_048_000, |units| {
            countings += 1;
            Ok(((), 50 + 26 * units))
        });
        assert_eq!(fitted.unwrap().unwrap().units, (1_048_000 - 50) / 26);
        assert!(countings <= 5, "{countings}");
    }

    #[test]
    fn nothing_fits_a_length_below_the_fixed_part() {
        assert!(
            fit(8, 40, 40, |units| Ok(((), 50 + units)))
                .unwrap()
                .is_none()
        );
    }
}
