//! Made-up runs of recorded instants, for tests.

use super::summary::Analysis;
use crate::model::{
    BackendInfo, Cell, Failure, FailureKind, Finish, Load, Manifest, Mark, Metric, Origin, Pass,
    PassLog, PlannedCell, Record, Response, SampleEntry, Score, Timing, Usage, Workload,
};
use crate::seed::Fingerprint;
use crate::store::{NewFolder, Run};

/// A run that a test may still change.
pub struct Recorded {
    pub manifest: Manifest,
    pub samples: Vec<SampleEntry>,
    pub records: Vec<(Record, Option<Score>)>,
    pub logs: Vec<PassLog>,
}

impl Recorded {
    /// The folder is gone when this returns, but its open files can still be read.
    pub fn analysis(&self) -> Analysis {
        let folder = tempfile::tempdir().unwrap();
        let run = Run::planned(
            folder.path(),
            self.manifest.clone(),
            vec![self.samples.clone()],
        );
        let mut writer = NewFolder::create(folder.path())
            .unwrap()
            .finish(run)
            .unwrap();
        for (record, score) in &self.records {
            let line = writer.add_record(record).unwrap();
            if let Some(score) = score {
                writer
                    .add_score(&Score {
                        record: line,
                        ..score.clone()
                    })
                    .unwrap();
            }
        }
        for log in &self.logs {
            writer.add_pass(log.clone()).unwrap();
        }
        Analysis::of(writer.close().0).unwrap()
    }
}

/// How one request went.
#[derive(Clone, Copy)]
pub struct Went {
    pub right: bool,
    pub refused: bool,
    pub cut_off: bool,
    pub ttft_ms: f64,
    pub tpot_ms: f64,
    pub tokens: u64,
    pub cached: u64,
}

pub const WELL: Went = Went {
    right: true,
    refused: false,
    cut_off: false,
    ttft_ms: 400.0,
    tpot_ms: 5.0,
    tokens: 121,
    cached: 0,
};

pub fn cell(backend: &str, length: u64, concurrency: u32) -> Cell {
    Cell {
        task: "passkey".into(),
        length: Some(length),
        backend: backend.into(),
        load: Load::Concurrent(concurrency),
        ..Cell::default()
    }
}

pub fn both() -> [Cell; 2] {
    ["a", "b"].map(|backend| cell(backend, 4096, 1))
}

pub fn response(went: Went, epoch_us: u64, sent_us: u64) -> Response {
    let first = sent_us + (went.ttft_ms * 1000.0) as u64;
    let last = first + (went.tpot_ms * 1000.0) as u64 * (went.tokens - 1);
    Response {
        output: went.right.to_string(),
        failure: went
            .refused
            .then(|| Failure::new(FailureKind::Overloaded, "busy")),
        finish: Some(Finish::Stop),
        usage: Usage {
            prompt_tokens: Some(1000),
            output_tokens: Some(went.tokens),
            cached_tokens: Some(went.cached),
            ..Usage::default()
        },
        timing: Some(Timing {
            epoch_us,
            due_us: sent_us,
            sent_us,
            first_token_us: Some(first),
            last_token_us: Some(last),
            end_us: last,
            chunks: went.tokens,
            ..Timing::default()
        }),
        ..Response::default()
    }
}

/// A run of recorded instants, with one request after another. `went` takes a cell, a round and a
/// sample.
pub fn recorded(
    cells: &[Cell],
    samples: u64,
    rounds: u32,
    went: impl Fn(&Cell, u32, u64) -> Went,
) -> Recorded {
    let mut names = Vec::from_iter(cells.iter().map(|cell| cell.backend.clone()));
    names.sort();
    names.dedup();
    let manifest = Manifest {
        rounds,
        interleaved: true,
        backends: names
            .into_iter()
            .map(|name| BackendInfo {
                name,
                ..BackendInfo::default()
            })
            .collect(),
        workloads: vec![Workload {
            metrics: vec![Metric {
                name: "accuracy".into(),
                revision: "1".into(),
                partial: false,
            }],
            ..Workload::default()
        }],
        cells: cells
            .iter()
            .map(|cell| PlannedCell {
                cell: cell.clone(),
                workload: 0,
                samples,
                requests: Some(samples),
                passes: vec![Pass::TIMED],
                ..PlannedCell::default()
            })
            .collect(),
        ..Manifest::new(Origin::Measured)
    };
    let entries = (0..samples).map(|id| SampleEntry {
        id: id.to_string().into(),
        prompt_hash: Some(Fingerprint::of(id.to_string())),
        ..SampleEntry::default()
    });
    let mut run = Recorded {
        manifest,
        samples: entries.collect(),
        records: Vec::new(),
        logs: Vec::new(),
    };
    let turns = (0..rounds).flat_map(|round| cells.iter().map(move |cell| (cell, round)));
    for (pass, (cell, round)) in turns.enumerate() {
        let mut now_us = 0;
        for index in 0..samples {
            let went = went(cell, round, index);
            let response = response(went, pass as u64 * 1_000_000_000_000, now_us);
            now_us = response.timing.as_ref().unwrap().end_us;
            let record = Record {
                cell: cell.clone(),
                round,
                index,
                sample: index.to_string(),
                response,
                ..Record::default()
            };
            let score = Score {
                values: [("accuracy".into(), f64::from(went.right))].into(),
                marks: if went.cut_off {
                    vec![Mark::CutOff]
                } else {
                    Vec::new()
                },
                ..Score::default()
            };
            run.records.push((record, (!went.refused).then_some(score)));
        }
    }
    run
}
