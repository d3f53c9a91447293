//! How often the gate passes, fails or cannot tell, on seeded made-up measurements.

use std::collections::BTreeMap;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_distr::{Distribution, Normal};
use rayon::prelude::*;

use super::correction::judge;
use super::gather::of_comparisons;
use crate::analysis::compare::evidence::Sequence;
use crate::analysis::compare::kl::PromptKl;
use crate::analysis::compare::kl::TwinSummary;
use crate::analysis::compare::{Comparison, Comparisons, Coverage, Evidence, Kl, Terms};
use crate::analysis::{Ratio, ScoreChange, Speed, Verdict};
use crate::model::{KlLimit, Limits, ScoreDrop};
use crate::seed;
use crate::seed::Rng;
use crate::stats::{LogRatio, SIGNIFICANCE, bet_on_drops, mean};
use crate::tokens::twins::Parts;

const TRIALS: u32 = 1000;
const LIMIT: f64 = 0.05;
/// The share of answers that a healthy engine flips each way.
const FLIPS: f64 = 0.01;
const SPEED_NOISE: f64 = 0.02;

fn scored(samples: u64, mut pair: impl FnMut() -> (f64, f64)) -> Comparison {
    let pairs: Vec<_> = (0..samples)
        .map(|_| pair())
        .map(|(before, after)| ("", before, after))
        .collect();
    let mut comparison = with_limits(Limits::default(), samples);
    comparison.scores.basis.is_scored = true;
    comparison.scores.score = ScoreChange::of("score", pairs);
    comparison
}

fn with_limits(limits: Limits, samples: u64) -> Comparison {
    let mut comparison = Comparison::default();
    comparison.terms.limits = Limits {
        max_kl: limits.max_kl.or(Some(KlLimit::Off)),
        ..limits
    };
    comparison.terms.sequence = Some(Sequence {
        planned: samples,
        sent: samples,
        is_one_look: false,
    });
    comparison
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
        ..with_limits(limits, 0)
    }
}

/// The percentages of gates that pass, are inconclusive and fail.
fn outcomes(purpose: &str, cells: impl FnMut(&mut Rng) -> Vec<Comparison>) -> [f64; 3] {
    outcomes_of(Ending::Fixed, purpose, cells)
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Fixed,
    StopsEarly,
}

fn outcomes_of(
    gate: Ending,
    purpose: &str,
    mut cells: impl FnMut(&mut Rng) -> Vec<Comparison>,
) -> [f64; 3] {
    let (mut rng, mut counts) = (seed::rng(0, purpose), [0u32; 3]);
    for _ in 0..TRIALS {
        let mut result = Comparisons {
            comparisons: cells(&mut rng),
            ..Comparisons::default()
        };
        let checks = result.comparisons.len();
        for comparison in &mut result.comparisons {
            match gate {
                Ending::Fixed => comparison.terms.sequence = None,
                Ending::StopsEarly => stop_when_decided(comparison, checks),
            }
        }
        let pending = of_comparisons(&result);
        judge(&mut result, pending);
        counts[result.verdict.unwrap() as usize] += 1;
    }
    counts.map(|count| f64::from(count) * 100.0 / f64::from(TRIALS))
}

/// Cuts a cell's samples off where the driver would have stopped sending them.
fn stop_when_decided(comparison: &mut Comparison, checks: usize) {
    let Some(kl) = comparison.kl().cloned() else {
        let drops = &mut comparison.scores.score.as_mut().unwrap().drops;
        let is_decided = |count: &usize| {
            bet_on_drops(&drops[..*count], LIMIT, SIGNIFICANCE / 2.0, checks).is_some()
        };
        let counts = Vec::from_iter(1..=drops.len());
        drops.truncate(counts.partition_point(|count| !is_decided(count)) + 1);
        return;
    };
    let terms = Terms {
        tests: checks,
        ..comparison.terms
    };
    comparison.distributions.looks = crate::stats::looks(kl.prompts);
    for look in crate::stats::looks(kl.prompts) {
        comparison.distributions.walked = look;
        comparison.distributions.kl.as_mut().unwrap().by_prompt =
            kl.by_prompt[..look as usize].to_vec();
        match comparison.distributions.check(terms) {
            Evidence::Tested(test)
                if !test.rules_out_limit && test.p > SIGNIFICANCE / checks as f64 => {}
            Evidence::Settled(Verdict::Inconclusive, _) => {}
            _ => return,
        }
    }
}

/// Each prompt's KL is drawn from one cell's real `values`, scaled to a mean of `times` the limit.
fn with_kl(rng: &mut Rng, values: &[f64], prompts: u64, times: f64) -> Comparison {
    const NATS: f64 = 0.003;
    let scale = times * NATS / mean(values).unwrap();
    let mut by_prompt = Vec::new();
    for _ in 0..prompts {
        let mean = values.choose(rng).unwrap() * scale;
        by_prompt.push(PromptKl {
            alone: mean,
            resent: Some(mean),
            ..PromptKl::default()
        });
    }
    of_prompts(by_prompt, KlLimit::Nats(NATS))
}

fn of_prompts(by_prompt: Vec<PromptKl>, limit: KlLimit) -> Comparison {
    let prompts = by_prompt.len() as u64;
    let parts = Vec::from_iter(by_prompt.iter().filter_map(|own| own.parts));
    let kl = Kl {
        mean: 0.0,
        low: None,
        high: None,
        p99: 0.0,
        top1: 0.0,
        tokens: 0,
        prompts,
        floor: None,
        bias: None,
        noise: None,
        twins: TwinSummary::of(&parts),
        cache_missed: false,
        coverage: Coverage::All,
        worst: None,
        by_prompt,
        by_position: Vec::new(),
    };
    let limits = Limits {
        max_kl: Some(limit),
        ..Limits::default()
    };
    let mut comparison = with_limits(limits, prompts);
    comparison.distributions.kl = Some(kl);
    comparison
}

/// Each cell of the fault benchmark that is above rounding, with its prompts' mean KLs over all
/// seeds.
fn real_kls() -> Vec<Vec<f64>> {
    let cells: BTreeMap<String, Vec<f64>> =
        serde_json::from_str(include_str!("../../../tests/fixtures/kl-of-prompts.json")).unwrap();
    cells.into_values().collect()
}

fn kl_outcomes(gate: Ending, prompts: u64, times: f64) -> [f64; 3] {
    let cells = real_kls();
    outcomes_of(gate, "KL", |rng| {
        let values = cells.choose(rng).unwrap();
        [times, 0.1, 0.1]
            .map(|times| with_kl(rng, values, prompts, times))
            .into()
    })
}

/// The prompts of the fault benchmark.
#[derive(serde::Deserialize)]
struct RealParts {
    /// For each set-up, the bias and the two noises of every healthy candidate's prompts.
    healthy: BTreeMap<String, Vec<[f64; 3]>>,
    /// The biases under the small RoPE fault.
    faulty: Vec<f64>,
}

/// What a fault adds to one rung, in multiples of the healthy KL.
#[derive(Clone, Copy, Default)]
struct Fault {
    bias: f64,
    noise: f64,
}

/// Gates of 14 rungs with 16 questions each, as `quick-long-context` has.
fn auto_outcomes(gate: Ending, set_up: &str, fault: Fault) -> [f64; 3] {
    let real: RealParts = serde_json::from_str(include_str!(
        "../../../tests/fixtures/parts-of-prompts.json"
    ))
    .unwrap();
    let healthy = &real.healthy[set_up];
    let usual = healthy.iter().flatten().sum::<f64>() / healthy.len() as f64;
    let scale = usual / mean(&real.faulty).unwrap();
    let prompt = |rng: &mut Rng, fault: Fault| {
        let [bias, baseline, candidate] = *healthy.choose(rng).unwrap();
        let added = real.faulty.choose(rng).unwrap() * scale;
        let rounding: f64 = healthy.choose(rng).unwrap().iter().sum();
        let parts = Parts {
            bias: bias + fault.bias * added,
            noise: [baseline, candidate + fault.noise * rounding],
        };
        let kl = parts.kl().max(0.0);
        PromptKl {
            alone: kl,
            resent: Some(kl),
            parts: Some(parts),
            ..PromptKl::default()
        }
    };
    outcomes_of(gate, "auto", |rng| {
        let mut rungs = Vec::new();
        for rung in 0..14 {
            let own = if rung == 0 { fault } else { Fault::default() };
            let prompts = Vec::from_iter((0..16).map(|_| prompt(rng, own)));
            rungs.push(of_prompts(prompts, KlLimit::Auto));
        }
        rungs
    })
}

#[test]
fn a_kl_at_its_limit_passes_or_fails_at_most_one_time_in_twenty() {
    for (gate, prompts) in [
        (Ending::Fixed, 8),
        (Ending::Fixed, 32),
        (Ending::StopsEarly, 16),
    ] {
        let [passed, _, failed] = kl_outcomes(gate, prompts, 1.0);
        assert!(
            passed <= 5.0 && failed <= 5.0,
            "{passed}% and {failed}% on {prompts} prompts"
        );
    }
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
            for limits in cells.iter_mut().map(|cell| &mut cell.terms.limits) {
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
    use crate::config::{Flags, ResolvedSuite, built_in};
    for name in ["parity", "long-context"] {
        let suite = ResolvedSuite::resolve(built_in(name, &Flags::default()).unwrap()).unwrap();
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
#[ignore = "takes a few minutes"]
fn the_manual_has_the_simulated_tables() {
    type MakeCell = fn(&mut Rng, u64, f64) -> Comparison;
    let kinds: [(&str, MakeCell, Ending); 5] = [
        ("Right or wrong", right_or_wrong, Ending::Fixed),
        ("Graded", graded, Ending::Fixed),
        ("Speed", timed, Ending::Fixed),
        (
            "Right or wrong, stopping early",
            right_or_wrong,
            Ending::StopsEarly,
        ),
        ("Graded, stopping early", graded, Ending::StopsEarly),
    ];
    let row = |name: &str, times: [f64; 4], outcomes: &(dyn Fn(f64) -> [f64; 3] + Sync)| {
        table_row(name, times.into_par_iter().map(outcomes).collect())
    };
    let mut tables = [String::new(), String::new()];
    for (name, cell, gate) in kinds {
        let column = |times: f64| {
            outcomes_of(gate, name, |rng| {
                [times * LIMIT, 0.0, 0.0]
                    .map(|loss| cell(rng, 300, loss))
                    .into()
            })
        };
        tables[0] += &row(name, [0.0, 1.0, 2.0, 4.0], &column);
    }
    for (name, gate, prompts) in [
        ("8", Ending::Fixed, 8),
        ("16", Ending::Fixed, 16),
        ("32", Ending::Fixed, 32),
        ("16, stopping early", Ending::StopsEarly, 16),
        ("32, stopping early", Ending::StopsEarly, 32),
    ] {
        let column = |times: f64| kl_outcomes(gate, prompts, times);
        tables[1] += &row(name, [0.25, 1.0, 2.0, 4.0], &column);
    }
    assert_in_manual(&tables);
}

#[test]
#[ignore = "takes a minute"]
fn the_manual_has_the_simulated_table_of_auto() {
    let faults = [(0.0, 0.0), (2.0, 0.0), (5.0, 0.0), (0.0, 25.0)]
        .map(|(bias, noise)| Fault { bias, noise });
    let mut table = String::new();
    for (name, set_up, gate) in [
        ("Dense", "dense", Ending::Fixed),
        ("Mixture", "mixture", Ending::Fixed),
        ("4-bit keys", "q4-keys", Ending::Fixed),
        ("Mixture, stopping early", "mixture", Ending::StopsEarly),
    ] {
        let columns = faults
            .into_par_iter()
            .map(|fault| auto_outcomes(gate, set_up, fault));
        table += &table_row(name, columns.collect());
    }
    assert_in_manual(&[table]);
}

fn table_row(name: &str, columns: Vec<[f64; 3]>) -> String {
    let mut row = format!("| {name} |");
    for [pass, inconclusive, fail] in columns {
        row += &format!(" {pass:.1} / {inconclusive:.1} / {fail:.1} |");
    }
    row + "\n"
}

fn assert_in_manual(tables: &[String]) {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/evidence.md")).unwrap();
    assert!(
        tables.iter().all(|table| manual.contains(table)),
        "docs/evidence.md should have:\n{}",
        tables.join("\n")
    );
}
