//! Any fault under any trigger: a default gate on work that meets the trigger never passes it.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{REQUESTS, run_both};
use crate::support::faulty_engine::{Engine, Fault, SOUND, Trigger, faulty};

const FAULTS: [Fault; 8] = [
    Fault::Logits,
    Fault::Garbage,
    Fault::Picks,
    Fault::EndsEarly,
    Fault::RunsOn,
    Fault::Detokenizer,
    Fault::Template,
    Fault::Parser,
];
const TRIGGERS: [Trigger; 8] = [
    Trigger::Always,
    Trigger::Length,
    Trigger::Depth(8),
    Trigger::Load(4),
    Trigger::CacheHit,
    Trigger::ChatRoute,
    Trigger::NoLogprobs,
    Trigger::Thinking,
];

/// A template has done its work before any token is decoded.
fn can_be(fault: Fault, trigger: Trigger) -> bool {
    fault != Fault::Template || !matches!(trigger, Trigger::Depth(_))
}

/// The exit codes of the faulty engine's gate, and of its healthy twin's.
fn gates(fault: Fault, trigger: Trigger, is_quick: bool, build: u32) -> [Option<i32>; 2] {
    let thinks = trigger == Trigger::Thinking;
    let work = match (is_quick, trigger) {
        (true, _) => "quick-parity --api chat --lengths 300 --gate".to_owned(),
        (false, Trigger::CacheHit) => format!("{REQUESTS} --cache warm --gate"),
        (false, Trigger::Load(_)) => format!("{REQUESTS} --concurrency 8 --gate"),
        (false, _) => format!("{REQUESTS} --gate"),
    };
    [fault, Fault::None].map(|fault| {
        let candidate = Engine {
            build,
            thinks,
            ..faulty(fault, trigger)
        };
        run_both([Engine { thinks, ..SOUND }, candidate], &work).code
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 8,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_fault_never_passes_and_its_healthy_twin_does(
        fault in select(&FAULTS[..]),
        trigger in select(&TRIGGERS[..]),
        is_quick: bool,
        build in 1..1000_u32,
    ) {
        prop_assume!(can_be(fault, trigger));
        let codes = gates(fault, trigger, is_quick, build);
        prop_assert!(matches!(codes, [Some(1 | 4), Some(0)]), "{codes:?}");
    }
}

#[test]
#[ignore = "takes minutes"]
fn every_fault_under_every_trigger() {
    let (mut wrong, mut build) = (Vec::new(), 0);
    for fault in FAULTS {
        for trigger in TRIGGERS
            .into_iter()
            .filter(|trigger| can_be(fault, *trigger))
        {
            for is_quick in [true, false] {
                build += 1;
                let codes = gates(fault, trigger, is_quick, build);
                println!("{fault:?} {trigger:?} {is_quick} {codes:?}");
                if !matches!(codes, [Some(1 | 4), Some(0)]) {
                    wrong.push((fault, trigger, is_quick, codes));
                }
            }
        }
    }
    assert_eq!(wrong, []);
}
