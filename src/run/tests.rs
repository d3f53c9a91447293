use std::time::Duration;

use super::order::steps;
use super::pass::{Due, Failed, Step};
use super::passes::kind_of;
use super::unsent::unsent;
use crate::config::{Flags, Settings};
use crate::model::{
    Arrivals, BackendInfo, Cell, Failure, FailureKind, Load, Manifest, Origin, Pass, PlannedCell,
    Record, Response, SampleEntry, Shard, Timing, Workload,
};
use crate::store::{NewFolder, Run};

/// Tasks `x` and `y`, on backends `a` and `b`.
fn manifest(load: Load) -> Manifest {
    let mut cells = Vec::new();
    for task in ["x", "y"] {
        for backend in ["a", "b"] {
            let cell = Cell {
                task: task.into(),
                backend: backend.into(),
                load,
                ..Cell::default()
            };
            cells.push(PlannedCell {
                cell,
                workload: 0,
                samples: 1,
                requests: Some(4),
                passes: vec![Pass::TIMED, Pass::LOGPROBS],
                ..PlannedCell::default()
            });
        }
    }
    Manifest {
        rounds: 2,
        interleaved: true,

        backends: ["a", "b"]
            .map(|name| BackendInfo {
                name: name.into(),
                ..BackendInfo::default()
            })
            .into(),
        workloads: vec![Workload::default()],
        cells,
        ..Manifest::new(Origin::Measured)
    }
}

/// Each step as its task, its backend, and its round or `L` for logprobs.
fn order(manifest: &Manifest, by_backend: bool) -> String {
    let mut names = Vec::new();
    for step in steps(manifest, by_backend) {
        let cell = &manifest.cells[step.cell].cell;
        let pass = if step.pass() == Pass::TIMED {
            step.round.to_string()
        } else {
            "L".into()
        };
        names.push(format!("{}{}{pass}", cell.task, cell.backend));
    }
    names.join(" ")
}

#[test]
fn backends_are_interleaved_as_closely_as_their_launches_allow() {
    let mut manifest = manifest(Load::Concurrent(1));
    assert_eq!(
        order(&manifest, false),
        "xa0 xb0 ya0 yb0 xb1 xa1 yb1 ya1 xbL xaL ybL yaL"
    );
    assert_eq!(
        order(&manifest, true),
        "xa0 ya0 xb0 yb0 xb1 yb1 xbL ybL xa1 ya1 xaL yaL"
    );
    manifest.interleaved = false;
    assert_eq!(
        order(&manifest, true),
        "xa0 ya0 xa1 ya1 xaL yaL xb0 yb0 xb1 yb1 xbL ybL"
    );
}

/// What is left of the first cell's first round, after request 0 took a second and request 2
/// failed.
fn left(manifest: Manifest, failed: Failed) -> (Vec<(u64, Option<u128>)>, Option<Duration>) {
    let folder = tempfile::tempdir().unwrap();
    let cell = manifest.cells[0].cell.clone();
    let run = Run::planned(folder.path(), manifest, vec![vec![SampleEntry::default()]]);
    let mut writer = NewFolder::create(folder.path())
        .unwrap()
        .finish(run)
        .unwrap();
    for (index, failure) in [(0, None), (2, Some(Failure::new(FailureKind::Http, "")))] {
        let timing = Some(Timing {
            end_us: 1_000_000,
            ..Timing::default()
        });
        let response = Response {
            failure,
            timing,
            ..Response::default()
        };
        writer
            .add_record(&Record {
                cell: cell.clone(),
                index,
                response,
                ..Record::default()
            })
            .unwrap();
    }
    let step = Step {
        cell: 0,
        kind: kind_of(Pass::TIMED).unwrap(),
        round: 0,
    };
    let settings = Settings::of(&Flags::default());
    let left = unsent(writer.run(), Due::whole(step, None, &settings, failed)).unwrap();
    let requests = left
        .requests
        .take(4)
        .map(|(index, due)| (index, due.map(|due| due.as_millis())));
    (requests.collect(), left.time_left)
}

#[test]
fn what_is_left_of_a_rate_goes_at_that_rate() {
    let load = Load::Rate {
        per_second: 2.0,
        arrivals: Arrivals::Even,
        cap: None,
    };
    assert_eq!(
        left(manifest(load), Failed::Keep).0,
        [(1, Some(500)), (3, Some(1000))]
    );
    assert_eq!(
        left(manifest(load), Failed::Retry).0,
        [(1, Some(500)), (2, Some(1000)), (3, Some(1500))]
    );
}

#[test]
fn a_shard_has_only_its_own_requests_left() {
    let sharded = |index| Manifest {
        shard: Some(Shard { index, count: 2 }),
        ..manifest(Load::Concurrent(2))
    };
    assert_eq!(left(sharded(0), Failed::Retry).0, [(2, None)]);
    assert_eq!(left(sharded(1), Failed::Retry).0, [(1, None), (3, None)]);
}

#[test]
fn a_pass_with_a_duration_goes_on_for_the_time_that_it_has_left() {
    let mut manifest = manifest(Load::Concurrent(1));
    manifest.cells[0].requests = None;
    manifest.cells[0].duration_s = Some(5.0);
    let (requests, time_left) = left(manifest, Failed::Keep);
    assert_eq!(requests, [(1, None), (3, None), (4, None), (5, None)]);
    assert_eq!(time_left, Some(Duration::from_secs(4)));
}
