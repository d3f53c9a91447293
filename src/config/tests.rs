use std::time::Duration;

use clap::Parser;
use serde_json::json;

use super::stored::{from_stored, to_stored};
use super::{Flags, ResolvedSuite, Settings, built_in};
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
fn flags_win_over_what_cannot_stand_beside_them() {
    let over = |suite: &str, line: &str| {
        ResolvedSuite::resolve(built_in(suite, &flags(line)).unwrap()).unwrap()
    };
    assert!(!over("parity", "--temperature 0.7").settings.logprobs);
    assert!(!over("parity", "--no-logprobs").settings.logprobs);
    assert!(over("parity", "--no-logprobs --logprobs").settings.logprobs);
    for line in ["--temperature 0.7", "--no-kl"] {
        assert!(!over("quick-parity", line).settings.kl);
    }
    let merged = |base: &str, top: &str| flags(base).overridden_by(&flags(top)).unwrap().options;
    assert_eq!(
        merged("--rate 2 --burstiness 0.5", "--concurrency 8")
            .loads()
            .unwrap(),
        [Load::Concurrent(8)]
    );
    assert!(
        merged("--rate 2 --ramp-to 9", "--burstiness 2")
            .loads()
            .is_ok()
    );
    assert!(merged("--duration 5", "--requests 3").loads().is_ok());
    let over_a_baseline = flags("--truncate")
        .overridden_by(&flags("--no-truncate").overridden_by(&flags("")).unwrap());
    assert!(!over_a_baseline.unwrap().truncate);
}

#[test]
fn every_switch_can_be_turned_off() {
    let command = <Line as clap::CommandFactory>::command();
    let switches = command
        .get_arguments()
        .filter(|flag| matches!(flag.get_action(), clap::ArgAction::SetTrue));
    let names: Vec<&str> = switches.filter_map(clap::Arg::get_long).collect();
    assert_eq!(names.len(), 2 * super::switches::SWITCHES.len());
    for name in names.iter().filter_map(|name| name.strip_prefix("no-")) {
        let merged = flags(&format!("--{name}"))
            .overridden_by(&flags(&format!("--no-{name}")))
            .unwrap();
        assert!(super::overlay::given(&merged).unwrap().is_empty(), "{name}");
    }
}

#[test]
fn a_rate_is_a_lighter_load_than_inf() {
    let loads = flags("--rate inf,16 --concurrency 8")
        .options
        .loads()
        .unwrap();
    assert!(loads[1].rank() < loads[0].rank());
}

#[test]
fn a_matrix_fills_each_placeholder_once_wherever_it_stands() {
    let spec = "name = 'a'\nurl = 'h'\nextra-body = { top_k = '{k}', tag = ['x{k}'] \
                }\n[launch]\ncommand = 'serve {path|quote} {flags} {b}'\nmatrix = { k = [5], path \
                = ['my model'], flags = ['-x {path}'], b = ['{flags}'] }";
    let spec = super::matrix::expand(toml::from_str(spec).unwrap())
        .unwrap()
        .remove(0);
    assert_eq!(
        spec.launch.unwrap().command,
        "serve 'my model' -x {path} {flags}"
    );
    assert_eq!(json!(spec.extra_body), json!({"top_k": 5, "tag": ["x5"]}));
}

#[test]
fn a_neural_magic_config_may_give_engine_settings_among_its_scripts() {
    let config = json!({
        "configs": [{"models": ["m"], "script_name": "benchmark_throughput",
        "script_args": {"input-len": [8], "output-len": [2], "num-prompts": [4], "sparsity": ["sparse_w16a16"], "max-model-len": [4096]}}],
    });
    let mut given = flags("");
    given.launch = Some("serve {model} {sparsity} {max_model_len} --port 1".into());
    let read = super::neural_magic::translate(&config.to_string(), &given).unwrap();
    assert_eq!(
        read.backend[0].launch.as_ref().unwrap().command,
        "serve m sparse_w16a16 4096 --port 1"
    );
}

#[test]
fn a_task_that_is_only_named_keeps_what_its_suite_sets() {
    let suite =
        ResolvedSuite::resolve(built_in("demo", &flags("--task passkey --samples 2")).unwrap())
            .unwrap();
    assert_eq!(suite.work.len(), 1);
    assert_eq!(
        (suite.work[0].kind.length(), suite.work[0].sample_count),
        (Some(128), Some(2))
    );
}

#[test]
fn limits_imply_rounds_and_logprobs() {
    let resolved = |line| {
        ResolvedSuite::resolve(flags(&format!("--task passkey --lengths 1k {line}")))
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
fn requests_grow_to_reach_a_load() {
    let extent = |line, load, speed| flags(line).options.extent(&load, 10, speed);
    assert_eq!(extent("", Load::Concurrent(4), false), Extent::Requests(10));
    assert_eq!(
        extent("", Load::Concurrent(16), false),
        Extent::Requests(32)
    );
    assert_eq!(extent("", Load::Concurrent(16), true), Extent::Requests(64));
    assert_eq!(
        extent("--samples 10", Load::Concurrent(16), false),
        Extent::Requests(16)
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
    later["new-flag"] = 2.into();
    later["backend"][0]["new-key"] = 8.into();
    later["task"][0]["options"]["new-option"] = json!([2]);
    later["api"] = "telepathy".into();

    let read = from_stored(&later).unwrap();
    assert_eq!(to_stored(&read, &read.backend).unwrap(), stored);
}

#[test]
fn turning_kl_off_changes_nothing_else() {
    let merged = |base: &str, top: &str| flags(base).overridden_by(&flags(top)).unwrap();
    assert_eq!(
        merged("--temperature 0.7", "--max-kl off").temperature,
        Some(0.7)
    );
    assert_eq!(
        merged("--max-kl off --kl", "--no-kl").options.limits.max_kl,
        Some(crate::model::KlLimit::Off)
    );
}

#[test]
fn data_for_one_task_keeps_the_optional_ones() {
    let suite = ResolvedSuite::resolve(flags("--task chats,zeta --data zeta=bundled")).unwrap();
    assert_eq!(suite.work.len(), 2);
}
