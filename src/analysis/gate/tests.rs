use anyhow::Result;

use crate::analysis;
use crate::analysis::reasons::{Cause, Concern, Unchecked};
use crate::analysis::recorded::{Recorded, WELL, Went, both, cell, recorded, response};
use crate::analysis::{Across, Comparisons, Findings, Measure, SampleIndex, Verdict};
use crate::model::{Arrivals, Cache, Capabilities, Cell, ColdCache, Limits, Load, Pass, Record};
use crate::seed::Fingerprint;

fn gate(
    first: &Recorded,
    second: Option<&Recorded>,
    across: Option<Across>,
    limits: Limits,
) -> Result<Comparisons> {
    let (baseline, subject) = match second {
        Some(second) => (Some(first.analysis()), second),
        None => (None, first),
    };
    Ok(Findings::of_gate(baseline, subject.analysis(), across, limits)?.compared)
}

fn gated(run: &Recorded, limits: Limits) -> Comparisons {
    gate(run, None, None, limits).unwrap()
}

fn flipping(samples: u64, lost: u64, gained: u64) -> Recorded {
    recorded(&both(), samples, 1, |cell, _, index| Went {
        right: if cell.backend == "b" {
            index >= lost
        } else {
            !(lost..lost + gained).contains(&index)
        },
        ..WELL
    })
}

fn kinds(warnings: &[analysis::Warning]) -> Vec<String> {
    warnings
        .iter()
        .map(|warning| warning.concern.kind().into())
        .collect()
}

const SLOWDOWN: Limits = Limits {
    max_slowdown: Some(5.0),
    max_score_drop: None,
    max_kl: None,
    min_speedup: None,
    max_diverged: None,
    min_score: None,
    drift: None,
    tolerance: None,
};

#[test]
fn worked_verdicts_on_scores() {
    let verdict = |(samples, lost, gained)| {
        gated(&flipping(samples, lost, gained), Limits::default())
            .verdict
            .unwrap()
    };
    use Verdict::{Fail, Inconclusive, Pass};
    assert_eq!(
        [
            (10, 0, 0),
            (100, 0, 0),
            (200, 6, 5),
            (100, 12, 2),
            (64, 1, 0)
        ]
        .map(verdict),
        [Inconclusive, Pass, Pass, Fail, Inconclusive]
    );
    assert_eq!(
        gated(
            &flipping(200, 6, 5),
            Limits {
                max_score_drop: Some(crate::model::ScoreDrop::Points(1.0)),
                ..Limits::default()
            }
        )
        .verdict,
        Some(Inconclusive)
    );
    assert_eq!(
        gated(&flipping(10, 0, 0), Limits::default()).checks[0].needed,
        Some(59)
    );
}

#[test]
fn worked_verdicts_on_speed() {
    for (ratios, expected) in [
        ([0.90, 1.08, 0.95, 1.04, 0.93], Verdict::Inconclusive),
        ([0.90, 0.92, 0.91, 0.89, 0.93], Verdict::Fail),
        ([1.0, 1.01, 0.99, 1.0, 1.01], Verdict::Pass),
    ] {
        let run = recorded(&both(), 4, 5, |cell, round, _| {
            let ratio = if cell.backend == "b" {
                ratios[round as usize]
            } else {
                1.0
            };
            Went {
                ttft_ms: 400.0 / ratio,
                tpot_ms: 5.0 / ratio,
                ..WELL
            }
        });
        assert_eq!(
            gated(&run, SLOWDOWN)
                .checks
                .iter()
                .find(|check| check.measure == Measure::Throughput)
                .unwrap()
                .verdict,
            expected
        );
    }
}

#[test]
fn speed_against_a_stored_run_needs_an_allowance_for_drift() {
    let run = || recorded(&both()[..1], 60, 3, |_, _, _| WELL);
    let verdict = |drift| {
        gate(&run(), Some(&run()), None, Limits { drift, ..SLOWDOWN })
            .unwrap()
            .verdict
            .unwrap()
    };
    assert_eq!(
        [None, Some(2.0), Some(8.0)].map(verdict),
        [Verdict::Inconclusive, Verdict::Pass, Verdict::Inconclusive]
    );
}

#[test]
fn warm_rounds_are_marked_and_kept_out_of_a_cold_comparison() {
    let run = recorded(&both(), 4, 3, |cell, round, _| {
        if cell.backend == "b" && round > 0 {
            Went {
                ttft_ms: 20.0,
                cached: 990,
                ..WELL
            }
        } else {
            WELL
        }
    });
    let summary = run.analysis();
    assert_eq!(
        (
            summary.results[1].ttft_ms.as_ref().unwrap().mean,
            &summary.results[1].warm_rounds[..]
        ),
        (400.0, &[1, 2][..])
    );
    assert!(kinds(&summary.warnings).contains(&"cache_not_cold".into()));
    assert_eq!(
        gated(&run, Limits::default()).comparisons[0]
            .speed
            .as_ref()
            .unwrap()
            .ttft_ms
            .ratio,
        Some(1.0)
    );
}

#[test]
fn the_logprobs_pass_is_not_timed_and_one_without_logprobs_never_passes() {
    let mut run = recorded(&both(), 60, 1, |_, _, _| WELL);
    for (cell, index) in both()
        .iter()
        .flat_map(|cell| (0..60).map(move |index| (cell.clone(), index)))
    {
        let response = response(
            Went {
                tpot_ms: 15.0,
                ..WELL
            },
            1,
            0,
        );
        run.records.push((
            Record {
                cell,
                index,
                pass: Pass::LOGPROBS,
                response,
                ..Record::default()
            },
            None,
        ));
    }
    assert_eq!(run.analysis().results[0].tpot_ms.as_ref().unwrap().max, 5.0);
    let result = gated(
        &run,
        Limits {
            max_diverged: Some(0),
            ..Limits::default()
        },
    );
    assert_eq!(result.verdict, Some(Verdict::Inconclusive));
    assert!(
        result
            .checks
            .iter()
            .any(|check| matches!(check.cause, Cause::Unexplainable(..)))
    );
}

#[test]
fn a_server_that_refuses_half_is_not_called_faster_or_less_accurate() {
    let run = recorded(&both(), 100, 2, |cell, _, index| {
        if cell.backend == "b" {
            Went {
                refused: index % 2 == 0,
                ttft_ms: 200.0,
                tpot_ms: 2.5,
                ..WELL
            }
        } else {
            WELL
        }
    });
    let result = gated(&run, SLOWDOWN);
    assert!(
        result.comparisons[0]
            .speed
            .as_ref()
            .unwrap()
            .measures()
            .iter()
            .all(|(_, ratio)| ratio.ratio.is_none())
    );
    assert_eq!(
        (
            result.verdict,
            result.is_complete(),
            result.comparisons[0].scores.score.as_ref().unwrap().change
        ),
        (Some(Verdict::Inconclusive), false, 0.0)
    );
    assert_eq!(
        run.analysis().results[1]
            .scores
            .score
            .as_ref()
            .unwrap()
            .mean,
        0.5
    );
}

#[test]
fn with_unequal_output_only_tpot_is_compared() {
    let run = recorded(&both(), 4, 2, |cell, _, _| Went {
        tokens: if cell.backend == "b" { 63 } else { 1024 },
        ..WELL
    });
    let result = gated(&run, Limits::default());
    let speed = result.comparisons[0].speed.as_ref().unwrap();
    assert_eq!(
        (speed.output_tokens_per_s.ratio, speed.tpot_ms.ratio),
        (None, Some(1.0))
    );
    assert!(matches!(
        result.warnings[0].concern,
        Concern::ReplyLengths {
            means: [1024.0, 63.0],
            ..
        }
    ));
}

#[test]
fn lengths_are_judged_one_by_one() {
    let cells = Vec::from_iter(
        [4096, 32_768, 131_072]
            .into_iter()
            .flat_map(|length| ["a", "b"].map(|backend| cell(backend, length, 1))),
    );
    let run = recorded(&cells, 64, 1, |cell, _, index| Went {
        right: cell.backend == "a" || cell.length < Some(131_072) || index >= 40,
        ..WELL
    });
    let result = gated(&run, Limits::default());
    assert_eq!(
        Vec::from_iter(result.checks.iter().map(|check| check.verdict)),
        [Verdict::Pass, Verdict::Pass, Verdict::Fail]
    );
    assert!(result.checks[2].subject.contains("128k"));
    assert_eq!(
        result.comparisons[2]
            .scores
            .score
            .as_ref()
            .unwrap()
            .lost
            .len(),
        40
    );
}

#[test]
fn a_score_that_depends_on_load_is_reported() {
    let run = recorded(
        &[cell("a", 4096, 1), cell("a", 4096, 8)],
        20,
        1,
        |cell, _, _| Went {
            right: cell.load.concurrency() == Some(1),
            ..WELL
        },
    );
    assert!(kinds(&run.analysis().warnings).contains(&"load_dependent".into()));
    let result = gated(&run, Limits::default());
    assert_eq!(
        (result.across, result.verdict),
        (Across::Load, Some(Verdict::Fail))
    );
}

#[test]
fn two_broken_servers_do_not_pass() {
    let all_wrong = recorded(&both(), 200, 1, |_, _, _| Went {
        right: false,
        ..WELL
    });
    let mostly_cut_off = recorded(&both(), 200, 1, |_, _, index| Went {
        right: index < 50,
        cut_off: index >= 50,
        ..WELL
    });
    assert_eq!(
        [all_wrong, mostly_cut_off].map(|run| gated(&run, Limits::default()).verdict),
        [Some(Verdict::Inconclusive); 2]
    );
}

#[test]
fn a_missing_cell_or_other_prompts_do_not_pass() {
    let of = |lengths: &[u64]| {
        recorded(
            &Vec::from_iter(lengths.iter().map(|length| cell("a", *length, 1))),
            100,
            1,
            |_, _, _| WELL,
        )
    };
    let verdict = |candidate: Recorded| {
        gate(
            &of(&[1024, 2048]),
            Some(&candidate),
            None,
            Limits::default(),
        )
        .unwrap()
        .verdict
        .unwrap()
    };
    let mut reworded = of(&[1024, 2048]);
    reworded.samples[7].prompt_hash = Some(Fingerprint::of("other"));
    assert_eq!(
        [of(&[1024, 2048]), of(&[1024]), reworded].map(verdict),
        [Verdict::Pass, Verdict::Inconclusive, Verdict::Inconclusive]
    );
}

#[test]
fn a_rate_at_which_latency_keeps_growing_does_not_hold() {
    let at_ten_a_second = Cell {
        load: Load::Rate {
            per_second: 10.0,
            arrivals: Arrivals::Poisson,
            cap: None,
        },
        ..cell("a", 4096, 1)
    };
    let holds = |(growth_ms, more_tokens): (f64, u64)| {
        let mut run = recorded(
            std::slice::from_ref(&at_ten_a_second),
            100,
            1,
            |_, _, index| Went {
                ttft_ms: 400.0 + growth_ms * index as f64,
                tokens: 100 + more_tokens * index,
                ..WELL
            },
        );
        run.manifest.goodput = crate::config::parse::latency_limits("e2e:60000").ok();
        analysis::holds_load(&run.analysis(), 10.0, 0.99).unwrap()
    };
    assert_eq!(
        [(0.0, 0), (5.0, 0), (25.0, 0), (0.0, 20)].map(holds),
        [true, true, false, true]
    );
}

#[test]
fn a_minimum_works_on_one_backend() {
    let run = recorded(&both()[..1], 10, 1, |_, _, index| Went {
        right: index < 7,
        ..WELL
    });
    assert_eq!(
        [70.0, 71.0].map(|minimum| gated(
            &run,
            Limits {
                min_score: Some(minimum),
                ..Limits::default()
            }
        )
        .verdict
        .unwrap()),
        [Verdict::Pass, Verdict::Fail]
    );
    assert!(gate(&run, None, None, Limits::default()).is_err());
}

#[test]
fn the_load_at_which_speculation_stops_paying_is_named() {
    let cells = Vec::from_iter(
        [1, 8, 64]
            .into_iter()
            .flat_map(|load| ["a", "b"].map(|backend| cell(backend, 4096, load))),
    );
    let mut run = recorded(&cells, 4, 3, |cell, _, _| {
        match (cell.backend.as_str(), cell.load.concurrency()) {
            ("a", _) => WELL,
            (_, load) => Went {
                tpot_ms: if load < Some(64) { 2.0 } else { 6.0 },
                ..WELL
            },
        }
    });
    run.manifest.backends[1].capabilities = Some(Capabilities {
        speculation: true,
        ..Capabilities::default()
    });
    let limit = &gated(&run, Limits::default()).speculation[0];
    assert_eq!(limit.cell, cell("b", 4096, 64));
    assert!(!limit.is_lightest && !limit.gain.is_faster());
}

const MINIMUM: Limits = Limits {
    min_score: Some(40.0),
    max_slowdown: None,
    ..SLOWDOWN
};

fn failing_at_8(loads: [u32; 2]) -> Recorded {
    recorded(
        &loads.map(|load| cell("a", 4096, load)),
        100,
        1,
        |cell, _, index| Went {
            right: cell.load.concurrency() == Some(1) || index < 50,
            ..WELL
        },
    )
}

#[test]
fn the_lightest_load_is_the_baseline_in_any_order() {
    assert_eq!(
        gated(&failing_at_8([8, 1]), Limits::default()).verdict,
        Some(Verdict::Fail)
    );
}

#[test]
fn a_minimum_hides_no_other_limit() {
    let only_minimum = gated(&failing_at_8([1, 8]), MINIMUM);
    assert!(
        only_minimum
            .not_checked
            .iter()
            .any(|own| own.what == Unchecked::Loads)
    );
    assert!(kinds(&only_minimum.warnings).contains(&"load_dependent".into()));
    assert_eq!(
        gated(
            &failing_at_8([1, 8]),
            Limits {
                max_score_drop: Some(crate::model::ScoreDrop::Points(1.0)),
                ..MINIMUM
            }
        )
        .verdict,
        Some(Verdict::Fail)
    );
    let alone = recorded(&both()[..1], 10, 5, |_, _, _| WELL);
    assert_eq!(
        gated(
            &alone,
            Limits {
                max_slowdown: Some(1.0),
                ..MINIMUM
            }
        )
        .verdict,
        Some(Verdict::Inconclusive)
    );
}

#[test]
fn a_warm_cache_that_costs_accuracy_fails_though_there_are_loads_too() {
    let cells = Vec::from_iter([1, 8].into_iter().flat_map(|load| {
        [Cache::Warm, Cache::Cold].map(|cache| Cell {
            cache,
            ..cell("a", 4096, load)
        })
    }));
    let run = recorded(&cells, 100, 1, |cell, _, index| Went {
        right: cell.cache == Cache::Cold || index < 50,
        ..WELL
    });
    assert_eq!(gated(&run, Limits::default()).verdict, Some(Verdict::Fail));
    assert_eq!(
        gate(&run, None, Some(Across::Cache), Limits::default())
            .unwrap()
            .verdict,
        Some(Verdict::Fail)
    );
}

#[test]
fn a_baselines_minimum_holds_and_fails_its_comparison() {
    let mut baseline = recorded(&both()[..1], 200, 1, |_, _, _| WELL);
    baseline.manifest.workloads[0].limits.min_score = Some(99.9);
    let candidate = recorded(&both()[..1], 200, 1, |_, _, index| Went {
        right: index > 0,
        ..WELL
    });
    let result = gate(&baseline, Some(&candidate), None, Limits::default()).unwrap();
    assert_eq!(
        [result.verdict, result.comparisons[0].verdict],
        [Some(Verdict::Fail); 2]
    );
}

#[test]
fn failed_requests_fail_no_minimum_that_they_might_have_reached() {
    let run = recorded(&both()[..1], 100, 1, |_, _, index| Went {
        right: index >= 2,
        refused: index >= 10,
        ..WELL
    });
    let verdict = |minimum| {
        gated(
            &run,
            Limits {
                min_score: Some(minimum),
                ..MINIMUM
            },
        )
        .verdict
        .unwrap()
    };
    assert_eq!(
        [98.0, 98.5].map(verdict),
        [Verdict::Inconclusive, Verdict::Fail]
    );
}

#[test]
fn scorers_with_other_settings_are_not_compared() {
    let with = |scorer: serde_json::Value| {
        let mut run = recorded(&both()[..1], 100, 1, |_, _, _| WELL);
        run.manifest.workloads[0].scoring = serde_json::json!({"scorers": [scorer]});
        run
    };
    let baseline = with(serde_json::json!({"kind": "contains", "ignore-case": false}));
    let verdict = |scorer| {
        gate(&baseline, Some(&with(scorer)), None, Limits::default())
            .unwrap()
            .verdict
            .unwrap()
    };
    assert_eq!(
        verdict(serde_json::json!({"kind": "contains", "ignore-case": true})),
        Verdict::Inconclusive
    );
    assert_eq!(
        verdict(serde_json::json!({"kind": "contains", "ignore-case": false, "new": 0})),
        Verdict::Pass
    );
}

#[test]
fn speed_that_may_come_from_lighter_work_is_not_compared() {
    let faster_b = || {
        recorded(
            &["a", "b"].map(|backend| cell(backend, 4096, 8)),
            60,
            2,
            |cell, _, _| Went {
                ttft_ms: if cell.backend == "b" { 200.0 } else { 400.0 },
                ..WELL
            },
        )
    };
    let again = |run: &mut Recorded, change: &dyn Fn(&mut Record)| {
        for (record, _) in &mut run.records {
            change(record);
        }
    };
    let (mut resumed, mut apart, mut unseen) = (faster_b(), faster_b(), faster_b());
    again(&mut resumed, &|record| {
        record.response.timing.as_mut().unwrap().epoch_us += record.index / 30 * 1_000_000_000
    });
    apart.manifest.shards_apart = true;
    unseen.manifest.backends[1].capabilities = Some(Capabilities {
        cold_cache: ColdCache::Unsupported,
        ..Capabilities::default()
    });
    again(&mut unseen, &|record| {
        record.response.usage.cached_tokens = None
    });
    assert_eq!(gated(&faster_b(), SLOWDOWN).verdict, Some(Verdict::Pass));
    for (run, kind) in [
        (resumed, "resumed"),
        (apart, "shards_apart"),
        (unseen, "cache_unknown"),
    ] {
        let result = gated(&run, SLOWDOWN);
        assert_eq!(
            result.comparisons[0]
                .speed
                .as_ref()
                .and_then(|speed| speed.ttft_ms.ratio),
            None,
            "{kind}"
        );
        assert!(
            result.verdict == Some(Verdict::Inconclusive)
                && kinds(&result.warnings).contains(&kind.into()),
            "{kind}"
        );
    }
}

#[test]
fn a_change_is_beyond_noise_only_if_the_exact_test_agrees() {
    let is_marked = |(lost, gained)| {
        gated(&flipping(100, lost, gained), Limits::default()).comparisons[0]
            .scores
            .score
            .as_ref()
            .unwrap()
            .is_beyond_noise()
    };
    assert_eq!(
        [(3, 0), (0, 3), (6, 0), (0, 6)].map(is_marked),
        [false, false, true, true]
    );
}

#[test]
fn both_answers_are_shown_from_the_round_in_which_they_parted() {
    let run = recorded(&both(), 1, 2, |cell, round, _| Went {
        right: cell.backend == "b" || round == 0,
        ..WELL
    });
    let findings = Findings::of_run(None, run.analysis()).unwrap();
    let index = SampleIndex::new(&findings);
    let view = index.read(&index.with_id("0", |_| true)[0]).unwrap();
    assert_eq!(
        Vec::from_iter(view.answers.iter().map(|answer| &answer.response.output)),
        ["false", "true"]
    );
}
