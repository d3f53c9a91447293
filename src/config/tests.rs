use std::time::Duration;

use clap::Parser;
use serde_json::json;

use super::stored::{from_stored, to_stored};
use super::{Flags, Settings, Suite, built_in};
use crate::model::{Extent, Load};

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Line {
    #[command(flatten)]
    flags: Flags,
}

fn flags(line: &str) -> Flags {
    Line::parse_from(line.split_whitespace()).flags
}

#[test]
fn a_load_is_replaced_whole_and_data_only_for_its_task() {
    let base = flags("--concurrency 1,8 --seed 4 --data a=1 --data b=2");
    let merged = base.overridden_by(&flags("--rate 5 --data b=3")).unwrap();
    assert_eq!(merged.options.loads().unwrap()[0].to_string(), "5/s");
    assert_eq!(merged.options.data, ["b=3", "a=1"]);
    assert_eq!(merged.seed, Some(4));
}

#[test]
fn a_task_that_is_only_named_keeps_what_its_suite_sets() {
    let suite =
        Suite::resolve(built_in("demo", &flags("--task zeta --samples 2")).unwrap()).unwrap();
    assert_eq!(suite.work.len(), 1);
    assert_eq!(
        (suite.work[0].max_tokens, suite.work[0].sample_count),
        (96, Some(2))
    );
}

#[test]
fn limits_imply_rounds_and_logprobs() {
    let resolved = |line| {
        Suite::resolve(flags(&format!("--task passkey --lengths 1k {line}")))
            .unwrap()
            .settings
    };
    assert_eq!(resolved("--max-slowdown 5").rounds, 5);
    assert_eq!(resolved("--max-slowdown 5 --rounds 2").rounds, 2);
    assert!(resolved("--max-diverged 0").logprobs && !resolved("").logprobs);
}

#[test]
fn a_long_time_out_is_not_cut_short_by_a_default() {
    let timeouts = Settings::of(&flags("--timeout 1000")).timeouts;
    assert_eq!(
        [timeouts.first_token, timeouts.silence],
        [1800, 1001].map(Duration::from_secs)
    );
}

#[test]
fn requests_grow_to_reach_a_load_unless_samples_are_given() {
    let extent = |line, load, speed| flags(line).options.extent(&load, 10, speed);
    assert_eq!(extent("", Load::Concurrent(4), false), Extent::Requests(10));
    assert_eq!(
        extent("", Load::Concurrent(16), false),
        Extent::Requests(32)
    );
    assert_eq!(extent("", Load::Concurrent(16), true), Extent::Requests(64));
    assert_eq!(
        extent("--samples 10", Load::Concurrent(16), false),
        Extent::Requests(10)
    );
    assert_eq!(extent("", Load::Batches(4), false), Extent::Requests(12));
    assert_eq!(
        extent("--duration 3", Load::Concurrent(4), true),
        Extent::Seconds(3.0)
    );
}

#[test]
fn stored_flags_read_back_alike_beside_those_of_a_later_release() {
    let given = built_in(
        "demo",
        &flags("--backend a=http://h --seed 3 --rate 2 --burstiness inf --drift 1"),
    )
    .unwrap();
    let stored = to_stored(&given, &given.backend).unwrap();
    let mut later = stored.clone();
    later["think-time"] = 2.into();
    later["backend"][0]["gpus"] = 8.into();
    later["task"][0]["options"]["speedup"] = json!([2]);
    later["api"] = "responses".into();

    let read = from_stored(&later).unwrap();
    assert_eq!(to_stored(&read, &read.backend).unwrap(), stored);
}
