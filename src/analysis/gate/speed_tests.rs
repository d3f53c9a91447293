//! A speed gate never passes without evidence.

use proptest::prelude::*;

use super::gather::gate;
use crate::analysis::recorded::{Recorded, WELL, Went, both, recorded};
use crate::analysis::{Cause, Comparisons, Concern, Measure, Qualifier, Verdict};
use crate::model::{
    Arrivals, Cache, Capabilities, Cell, ClientHealth, ColdCache, KlLimit, Limits, Load, PassLog,
    Record, ScoreDrop, Timing,
};

fn gated(run: &Recorded, drift: Option<f64>) -> Comparisons {
    let limits = Limits {
        max_slowdown: Some(20.0),
        max_score_drop: Some(ScoreDrop::Off),
        drift,
        ..Limits::default()
    };
    gate(None, &run.analysis().facts, None, limits).unwrap()
}

fn verdict(run: &Recorded) -> Verdict {
    gated(run, None).verdict.unwrap()
}

fn check(run: &Recorded, measure: Measure) -> (Verdict, Cause) {
    let check = gated(run, None)
        .checks
        .into_iter()
        .find(|check| check.measure == measure)
        .unwrap();
    (check.verdict, check.cause)
}

fn of_candidate(run: &mut Recorded) -> impl Iterator<Item = &mut Record> {
    run.records
        .iter_mut()
        .map(|(record, _)| record)
        .filter(|record| record.cell.backend == "b")
}

fn timing(record: &mut Record) -> &mut Timing {
    record.response.timing.as_mut().unwrap()
}

/// The candidate's requests go as `went` says, by their index.
fn against_well(cells: &[Cell], went: impl Fn(u64) -> Went) -> Recorded {
    recorded(cells, 10, 5, |cell, _, index| {
        if cell.backend == "b" {
            went(index)
        } else {
            WELL
        }
    })
}

fn lagging(cell: &Cell, lag_ms: f64) -> PassLog {
    let client = ClientHealth {
        loop_lag_p99_ms: Some(lag_ms),
        ..ClientHealth::default()
    };
    PassLog {
        cell: cell.clone(),
        complete: true,
        client,
        ..PassLog::default()
    }
}

#[test]
fn a_gain_that_is_asked_for_must_be_shown() {
    let twice_as_fast = against_well(&both(), |_| Went {
        ttft_ms: WELL.ttft_ms / 2.0,
        tpot_ms: WELL.tpot_ms / 2.0,
        ..WELL
    });
    let verdicts = |run: &Recorded, gain| {
        let limits = Limits {
            min_speedup: Some(gain),
            max_score_drop: Some(ScoreDrop::Off),
            max_kl: Some(KlLimit::Off),
            ..Limits::default()
        };
        let checks = gate(None, &run.analysis().facts, None, limits)
            .unwrap()
            .checks;
        Vec::from_iter(checks.iter().map(|check| (check.measure, check.verdict)))
    };
    assert_eq!(
        verdicts(&twice_as_fast, 90.0),
        [(Measure::Throughput, Verdict::Pass)]
    );
    assert_eq!(
        verdicts(&twice_as_fast, 110.0),
        [(Measure::Throughput, Verdict::Fail)]
    );
    assert_eq!(
        verdicts(&against_well(&both(), |_| WELL), 5.0),
        [(Measure::Throughput, Verdict::Fail)]
    );
}

#[test]
fn unequal_output_widens_the_interval_and_then_leaves_it_open() {
    let stalling = |tokens| {
        against_well(&both(), |index| Went {
            ttft_ms: if index < 4 { 9000.0 } else { 400.0 },
            tokens,
            ..WELL
        })
    };
    assert_eq!(verdict(&stalling(125)), Verdict::Fail);
    assert_eq!(
        check(&stalling(140), Measure::Throughput),
        (Verdict::Inconclusive, Cause::RepliesOfOtherLengths)
    );
    let nearly = gated(
        &against_well(&both(), |_| Went {
            tokens: 115,
            ..WELL
        }),
        None,
    );
    let ratio = &nearly.comparisons[0]
        .speed
        .as_ref()
        .unwrap()
        .output_tokens_per_s;
    assert!((ratio.high.unwrap() / ratio.ratio.unwrap() - 121.0 / 115.0).abs() < 1e-6);
    assert_eq!(nearly.verdict, Some(Verdict::Pass));
}

#[test]
fn under_a_rate_the_wait_for_a_slot_and_the_rate_achieved_count() {
    let cells = both().map(|cell| Cell {
        load: Load::Rate {
            per_second: 1.0,
            arrivals: Arrivals::Even,
            cap: Some(1),
        },
        ..cell
    });
    let mut run = against_well(&cells, |index| Went {
        ttft_ms: if index < 4 { 3000.0 } else { 400.0 },
        ..WELL
    });
    for record in of_candidate(&mut run) {
        timing(record).due_us = record.index * 1_000_000;
    }
    assert_eq!(
        [Measure::Throughput, Measure::Ttft].map(|measure| check(&run, measure).0),
        [Verdict::Fail; 2]
    );
    assert_eq!(verdict(&against_well(&cells, |_| WELL)), Verdict::Pass);
}

#[test]
fn a_client_that_was_the_limit_passes_nothing_and_fails_only_what_it_cannot_explain() {
    for (ttft_ms, expected) in [
        (400.0, Verdict::Inconclusive),
        (550.0, Verdict::Inconclusive),
        (1500.0, Verdict::Fail),
    ] {
        let mut run = against_well(&both(), |_| Went { ttft_ms, ..WELL });
        run.logs.push(lagging(&both()[1], 200.0));
        assert_eq!(verdict(&run), expected, "{ttft_ms}");
    }
}

#[test]
fn rounds_that_were_sent_later_did_not_take_turns() {
    let mut run = against_well(&both(), |_| WELL);
    for record in of_candidate(&mut run) {
        timing(record).epoch_us += 100_000_000_000_000;
    }
    let (_, cause) = check(&run, Measure::Ttft);
    assert_eq!(
        cause,
        Cause::Measured(20.0, Some(Qualifier::MayHaveDrifted))
    );
    assert_eq!(
        [verdict(&run), gated(&run, Some(3.0)).verdict.unwrap()],
        [Verdict::Inconclusive, Verdict::Pass]
    );
}

#[test]
fn a_server_that_tells_no_hits_is_not_taken_for_cold() {
    let untold = |cold_cache, cache, cached| {
        let cells = both().map(|cell| Cell { cache, ..cell });
        let mut run = recorded(&cells, 10, 5, |_, _, _| Went { cached, ..WELL });
        run.manifest.workloads[0].api = crate::model::Api::Completions;
        run.manifest.backends[1].capabilities = Some(Capabilities {
            cold_cache,
            ..Capabilities::default()
        });
        for record in of_candidate(&mut run) {
            record.response.usage.cached_tokens = None;
        }
        gated(&run, None)
    };
    assert_eq!(
        untold(ColdCache::Salt, Cache::Cold, 0).verdict,
        Some(Verdict::Pass)
    );
    assert_eq!(
        untold(ColdCache::SaltOnChat, Cache::Cold, 0).verdict,
        Some(Verdict::Inconclusive)
    );
    let warm = untold(ColdCache::Salt, Cache::Warm, 960);
    let concern = &warm.warnings[0].concern;
    assert!(matches!(concern, Concern::HitsUntold { share: 0.96, silent, .. } if silent == "b"));
}

#[test]
fn tokens_that_a_proxy_held_back_have_no_tpot() {
    let run = against_well(&both(), |_| Went {
        ttft_ms: 1000.0,
        tpot_ms: 0.005,
        ..WELL
    });
    let result = gated(&run, None);
    assert_eq!(
        result.comparisons[0].speed.as_ref().unwrap().tpot_ms.ratio,
        None
    );
    let backend = "b".into();
    assert_eq!(result.warnings[0].concern, Concern::HeldBack { backend });
}

#[derive(Clone, Debug)]
struct Circumstances {
    /// The candidate's replies, as a share of the baseline's length.
    length: f64,
    /// One in this many of its requests is refused.
    refusing: u64,
    /// The rounds in which it hits its cache, as bits, and whether it says so.
    hits: u32,
    tells_hits: bool,
    resumed: u32,
    sent_later: bool,
    lag_ms: f64,
    paced: bool,
    stalls: bool,
    drift: Option<f64>,
}

fn circumstances() -> impl Strategy<Value = Circumstances> {
    let length = prop_oneof![Just(1.0), 0.88..1.12, 0.3..3.0];
    let rounds = || prop_oneof![Just(0_u32), 0..32_u32];
    let lag_ms = prop_oneof![Just(0.0), 0.0..5000.0];
    let refusing = prop_oneof![3 => Just(u64::MAX), 1 => 2..10_u64];
    (
        length,
        refusing,
        rounds(),
        rounds(),
        lag_ms,
        any::<[bool; 4]>(),
        prop::option::of(0.0..10.0),
    )
        .prop_map(
            |(
                length,
                refusing,
                hits,
                resumed,
                lag_ms,
                [tells_hits, sent_later, paced, stalls],
                drift,
            )| Circumstances {
                length,
                refusing,
                hits,
                tells_hits,
                resumed,
                sent_later,
                lag_ms,
                paced,
                stalls,
                drift,
            },
        )
}

/// On equal work with a cold cache, the candidate would take `slowdown` times as long.
fn run_under(how: &Circumstances, slowdown: f64) -> Recorded {
    let load = match how.paced {
        true => Load::Rate {
            per_second: 0.1,
            arrivals: Arrivals::Even,
            cap: None,
        },
        false => Load::Concurrent(4),
    };
    let cells = both().map(|cell| Cell { load, ..cell });
    let mut run = recorded(&cells, 10, 5, |cell, round, index| {
        // The client's lag falls on both sides, and makes them look alike.
        let lagged = Went {
            ttft_ms: WELL.ttft_ms + how.lag_ms,
            ..WELL
        };
        if cell.backend == "a" {
            return lagged;
        }
        let is_hit = how.hits >> round & 1 == 1;
        // Stalls in 4 requests of 10 leave every median as it was.
        let stall_ms = if how.stalls && index < 4 {
            2500.0 * (slowdown - 1.0)
        } else {
            0.0
        };
        let evenly = if how.stalls { 1.0 } else { slowdown };
        Went {
            ttft_ms: how.lag_ms
                + if is_hit {
                    20.0
                } else {
                    WELL.ttft_ms * evenly + stall_ms
                },
            tpot_ms: WELL.tpot_ms * evenly,
            tokens: (WELL.tokens as f64 * how.length) as u64,
            refused: (index + 1) % how.refusing == 0,
            cached: if is_hit { 990 } else { 0 },
            ..WELL
        }
    });
    for record in of_candidate(&mut run) {
        if !how.tells_hits {
            record.response.usage.cached_tokens = None;
        }
        if how.resumed >> record.round & 1 == 1 && record.index >= 5 {
            timing(record).epoch_us += 1_000_000_000;
        }
        if how.sent_later {
            timing(record).epoch_us += 100_000_000_000_000;
        }
    }
    // A server that takes a salt has no hits to hide.
    let cold_cache = if how.hits == 0 {
        ColdCache::Salt
    } else {
        ColdCache::Unsupported
    };
    run.manifest.backends[1].capabilities = Some(Capabilities {
        cold_cache,
        ..Capabilities::default()
    });
    run.logs
        .extend(cells.iter().map(|cell| lagging(cell, how.lag_ms)));
    run
}

proptest! {
    #![proptest_config(crate::seed::property_config(300))]
    #[test]
    fn no_mix_of_circumstances_lets_a_candidate_pass_that_is_twice_as_slow(how in circumstances()) {
        prop_assert_ne!(gated(&run_under(&how, 2.0), how.drift).verdict, Some(Verdict::Pass));
    }
}

#[test]
fn without_such_circumstances_the_same_runs_are_decided() {
    for (paced, stalls) in [(false, false), (false, true), (true, false), (true, true)] {
        let how = Circumstances {
            length: 1.0,
            refusing: u64::MAX,
            hits: 0,
            tells_hits: true,
            resumed: 0,
            sent_later: false,
            lag_ms: 0.0,
            paced,
            stalls,
            drift: None,
        };
        assert_eq!(
            [1.0, 2.0].map(|slowdown| verdict(&run_under(&how, slowdown))),
            [Verdict::Pass, Verdict::Fail]
        );
    }
}
