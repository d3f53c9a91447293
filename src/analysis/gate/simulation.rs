//! How often the gate passes, fails or cannot tell, on seeded made-up measurements.

use rand::RngExt;
use rand_distr::{Distribution, Normal};

use super::*;
use crate::analysis::Ratio;
use crate::analysis::comparison::{Comparison, ComparisonContext};
use crate::analysis::{ScoreChange, Speed};
use crate::model::ScoreDrop;
use crate::seed::{self, Rng};
use crate::stats::LogRatio;

const TRIALS: u32 = 1000;
const LIMIT: f64 = 0.05;
/// The share of answers that a healthy engine flips each way.
const FLIPS: f64 = 0.01;
const SPEED_NOISE: f64 = 0.02;

fn scored(samples: u64, mut pair: impl FnMut() -> (f64, f64)) -> Comparison {
    let pairs = (0..samples)
        .map(|_| pair())
        .map(|(before, after)| ("", before, after))
        .collect();
    Comparison {
        score: ScoreChange::of("score", pairs),
        context: ComparisonContext {
            is_scored: true,
            ..ComparisonContext::default()
        },
        ..Comparison::default()
    }
}

fn right_or_wrong(rng: &mut Rng, samples: u64, loss: f64) -> Comparison {
    scored(samples, || match rng.random::<f64>() {
        draw if draw < FLIPS => (0.0, 1.0),
        draw if draw < 2.0 * FLIPS + loss => (1.0, 0.0),
        draw => (f64::from(draw < 0.9), f64::from(draw < 0.9)),
    })
}

/// A fifth of the scores move a little either way, and the loss comes as collapses to 0, which is
/// the hard case.
fn graded(rng: &mut Rng, samples: u64, loss: f64) -> Comparison {
    const MEAN: f64 = 0.7;
    scored(samples, || {
        let before = MEAN + rng.random_range(-0.2..0.2);
        let noise = if rng.random_bool(0.2) {
            rng.random_range(-0.1..0.1)
        } else {
            0.0
        };
        (
            before,
            if rng.random_bool(loss / MEAN) {
                0.0
            } else {
                before + noise
            },
        )
    })
}

/// Five rounds, with only throughput slowed.
fn timed(rng: &mut Rng, _: u64, loss: f64) -> Comparison {
    let noise = Normal::new(0.0, SPEED_NOISE).unwrap();
    let mut ratio = |true_ratio: f64| {
        Ratio::of(LogRatio::paired(
            &[(); 5].map(|()| (1.0, true_ratio * noise.sample(rng).exp())),
        ))
    };
    let speed = Speed {
        output_tokens_per_s: ratio(1.0 - loss),
        ttft_ms: ratio(1.0),
        tpot_ms: ratio(1.0),
        e2e_ms: Ratio::default(),
        under_rate: None,
    };
    let limits = Limits {
        max_slowdown: Some(LIMIT * 100.0),
        ..Limits::default()
    };
    Comparison {
        speed: Some(speed),
        context: ComparisonContext {
            limits,
            ..ComparisonContext::default()
        },
        ..Comparison::default()
    }
}

/// The percentages of gates that pass, are inconclusive and fail.
fn outcomes(purpose: &str, mut cells: impl FnMut(&mut Rng) -> Vec<Comparison>) -> [f64; 3] {
    let (mut rng, mut counts) = (seed::rng(0, purpose), [0u32; 3]);
    for _ in 0..TRIALS {
        let mut result = Comparisons {
            comparisons: cells(&mut rng),
            ..Comparisons::default()
        };
        judge(&mut result, Vec::new());
        counts[result.verdict.unwrap() as usize] += 1;
    }
    counts.map(|count| f64::from(count) * 100.0 / f64::from(TRIALS))
}

/// With a limit of nearly 0, any significant loss fails, so only the correction for many checks
/// holds the rate down.
#[test]
fn at_most_one_in_twenty_gates_fails_when_nothing_changed() {
    for limit in [LIMIT, 1e-6] {
        let [.., failed] = outcomes("no change", |rng| {
            let mut cells = Vec::from_iter(
                [right_or_wrong, graded, timed]
                    .repeat(2)
                    .into_iter()
                    .map(|cell| cell(rng, 64, 0.0)),
            );
            for limits in cells.iter_mut().map(|cell| &mut cell.context.limits) {
                (limits.max_score_drop, limits.max_slowdown) = (
                    Some(ScoreDrop::Points(limit * 100.0)),
                    limits.max_slowdown.map(|_| limit * 100.0),
                );
            }
            cells
        });
        assert!(failed <= 5.0, "{failed}% at a limit of {limit}");
    }
}

#[test]
fn the_built_in_suites_pass_a_noisy_engine_nine_times_in_ten() {
    use crate::config::{Flags, Suite, built_in};
    for name in ["parity", "long-context"] {
        let suite = Suite::resolve(built_in(name, &Flags::default()).unwrap()).unwrap();
        let [passed, ..] = outcomes(name, |rng| {
            suite
                .work
                .iter()
                .map(|work| right_or_wrong(rng, work.sample_count.unwrap(), 0.0))
                .collect()
        });
        assert!(passed >= 90.0, "{name}: {passed}%");
    }
}

#[test]
#[ignore = "takes a minute"]
fn the_manual_has_the_simulated_table() {
    let mut table = String::new();
    let kinds = [
        (
            "Right or wrong",
            right_or_wrong as fn(&mut Rng, u64, f64) -> Comparison,
        ),
        ("Graded", graded),
        ("Speed", timed),
    ];
    for (name, cell) in kinds {
        let column = |times: f64| {
            let [pass, inconclusive, fail] = outcomes(name, |rng| {
                [times * LIMIT, 0.0, 0.0]
                    .map(|loss| cell(rng, 300, loss))
                    .into()
            });
            format!("{pass:.1} / {inconclusive:.1} / {fail:.1}")
        };
        table += &format!(
            "| {name} | {} |\n",
            [0.0, 1.0, 2.0, 4.0].map(column).join(" | ")
        );
    }
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/statistics.md"))
            .unwrap();
    assert!(
        manual.contains(&table),
        "docs/statistics.md should have:\n{table}"
    );
}
