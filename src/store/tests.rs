use std::path::Path;

use serde_json::{Value, json};

use super::{NewFolder, Run, Writer, export_baseline};
use crate::model::{
    BackendInfo, Cell, FailureKind, Manifest, Origin, Pass, PlannedCell, Record, Response,
    SampleEntry, Score, TokenLogprobs, Workload,
};

fn cell(backend: &str) -> Cell {
    Cell {
        backend: backend.into(),
        ..Cell::default()
    }
}

fn new_run(folder: &Path) -> Writer {
    let planned = |name| PlannedCell {
        cell: cell(name),
        workload: 0,
        samples: 1,
        requests: Some(3),
        passes: vec![Pass::TIMED],
        ..PlannedCell::default()
    };
    let manifest = Manifest {
        backends: ["a", "b"]
            .map(|name| BackendInfo {
                name: name.into(),
                ..BackendInfo::default()
            })
            .into(),
        workloads: vec![Workload::default()],
        cells: vec![planned("a"), planned("b")],
        ..Manifest::new(Origin::Measured)
    };
    let run = Run::planned(folder, manifest, vec![vec![SampleEntry::default()]]);
    NewFolder::create(folder).unwrap().finish(run).unwrap()
}

fn record(index: u64, output: &str) -> Record {
    Record {
        cell: cell("b"),
        index,
        response: Response {
            output: output.into(),
            ..Response::default()
        },
        ..Record::default()
    }
}

fn outputs(run: &Run) -> Vec<String> {
    run.cell(1)
        .handles(Pass::TIMED)
        .iter()
        .map(|handle| run.response(*handle).unwrap().output)
        .collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut json = read(path);
    change(&mut json);
    std::fs::write(path, format!("{json}\n")).unwrap();
}

fn read(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[test]
fn the_last_line_for_a_request_is_in_force_both_while_writing_and_when_read() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = new_run(folder.path());
    for (index, output) in [(2, "c"), (0, "old"), (1, "b"), (0, "a")] {
        writer.add_record(&record(index, output)).unwrap();
    }
    assert_eq!(outputs(writer.run()), ["a", "b", "c"]);
    assert_eq!(outputs(&Run::open(folder.path()).unwrap()), ["a", "b", "c"]);
}

#[test]
fn a_torn_last_line_is_dropped_and_a_whole_one_is_ended() {
    for (bytes_lost, expected) in [(1, vec!["a", "b", "c"]), (2, vec!["a", "c"])] {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = new_run(folder.path());
        writer.add_record(&record(0, "a")).unwrap();
        writer.add_record(&record(1, "b")).unwrap();
        drop(writer);
        let path = folder.path().join("records.jsonl");
        let bytes = std::fs::read(&path).unwrap();
        std::fs::write(&path, &bytes[..bytes.len() - bytes_lost]).unwrap();

        let mut writer = Writer::reopen(folder.path()).unwrap();
        writer.add_record(&record(2, "c")).unwrap();
        assert_eq!(outputs(writer.run()), expected);
        assert_eq!(outputs(&Run::open(folder.path()).unwrap()), expected);
    }
}

#[test]
fn logprobs_are_read_only_on_demand() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = new_run(folder.path());
    let mut written = record(0, "a");
    written.response.logprobs = vec![TokenLogprobs::default()];
    writer.add_record(&written).unwrap();

    let run = Run::open(folder.path()).unwrap();
    let handle = run.cell(1).handles(Pass::TIMED)[0];
    assert!(handle.has_logprobs && run.response(handle).unwrap().logprobs.is_empty());
    assert_eq!(
        run.response_with_logprobs(handle).unwrap(),
        written.response
    );
}

#[test]
fn the_folder_of_a_later_release_is_read_but_never_written() {
    let folder = tempfile::tempdir().unwrap();
    let (path, exported) = (folder.path().join("run"), folder.path().join("baseline"));
    let mut writer = new_run(&path);
    writer.add_record(&record(0, "a")).unwrap();
    writer.add_score(&Score::default()).unwrap();
    drop(writer);

    let load = json!({"concurrency": 2, "rate": null, "shape": {"kind": "sessions"}});
    edit(&path.join("run.json"), |manifest| {
        manifest["labels"] = json!({"commit": "abc"});
        manifest["backends"][1]["engine"] = "newer".into();
        manifest["backends"][1]["gpus"] = 8.into();
        manifest["workloads"][0]["api"] = "responses".into();
        manifest["cells"][1]["cell"]["load"] = load.clone();
    });
    edit(&path.join("records.jsonl"), |record| {
        record["cell"]["load"] = load.clone();
        record["tool_calls"] = json!([]);
        record["finish"] = "tool_calls".into();
        record["failure"] = json!({"kind": "newer", "message": ""});
    });
    edit(&path.join("scores.jsonl"), |score| {
        score["marks"] = json!(["newer"])
    });
    edit(&path.join("samples.jsonl"), |sample| {
        sample["turn"] = 1.into()
    });

    let before = read(&path.join("run.json"));
    let run = Run::open(&path).unwrap();
    let response = run.response(run.cell(1).handles(Pass::TIMED)[0]).unwrap();
    assert_eq!(response.failure.unwrap().kind, FailureKind::Unknown);
    for refused in [
        Writer::reopen(&path).map(drop),
        export_baseline(&run, super::Export::default(), &exported),
    ] {
        assert!(refused.unwrap_err().to_string().contains("a later release"));
    }
    assert_eq!(read(&path.join("run.json")), before);
}
