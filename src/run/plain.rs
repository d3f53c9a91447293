//! The usual way of a pass: one request for each place in it, and a record of each.

use std::time::Duration;

use anyhow::Result;

use super::cost::{Cost, Costs, whole_request};
use super::pass::{Batch, Due, PassKind, SMALL_WAVE, When};
use super::recorder::{Halt, Recorder};
use super::requests::{RequestLabel, RequestMaker, WARM_UP_OUTPUT, WARM_UP_WORDS};
use super::unsent::unsent;
use crate::config::Settings;
use crate::executor;
use crate::executor::{Ending, Pacing};
use crate::model::{
    Cache, Cell, ClientHealth, Extent, Load, Pass, PlannedCell, Record, Response, Shard,
};
use crate::store::{Prompts, Run, Writer};

/// Every kind of pass starts from this, and replaces what it does otherwise.
pub const PLAIN: PassKind = PassKind {
    pass: Pass(""),
    name: "",
    is_planned: |_, _, _| true,
    is_only_compared: false,
    when: When::LastRound,
    arrange: |_, _| {},
    extent: |planned, _| Extent::Requests(planned.samples_due()),
    unsent: |run, due| Ok(unsent(run, due)?.count),
    costs,
    send: |batch, writer| Ok(send(batch, writer, None, || Ok(()))?.0),
    filler: false,
    max_tokens: None,
    logprobs: None,
    stands_in_for: None,
};

/// How many requests a load has in flight at first.
pub fn wave(load: Load) -> u32 {
    match load {
        Load::Rate { cap: None, .. } | Load::Trace { cap: None, .. } => 1,
        _ => load.concurrency().unwrap_or(SMALL_WAVE),
    }
}

/// How many of the first samples are asked for without logprobs, where the KL pass answers the rest.
pub fn asked_as_users_do(planned: &PlannedCell) -> u64 {
    const FEWEST: u32 = 4;
    if planned.cache_missed {
        1
    } else {
        wave(planned.cell.load).max(FEWEST).into()
    }
}

/// Each sample, and at least a full wave, since answers depend on the batch.
pub fn each_sample_under_load(planned: &PlannedCell, _: &Settings) -> Extent {
    let most = planned.stopped_at.or(planned.requests).unwrap_or(u64::MAX);
    Extent::Requests(
        most.min(wave(planned.cell.load).into())
            .max(planned.samples_due()),
    )
}

pub fn costs(run: &Run, due: Due) -> Costs {
    let (kind, cell) = (due.step.kind, run.cell(due.step.cell));
    let cost = Cost::of(due.extent(run), |request| {
        if kind.filler {
            let sample = cell.sample_of(request);
            let words = sample
                .prompt_tokens
                .map(|tokens| (tokens / 2).min(WARM_UP_WORDS));
            return (words, sample.max_tokens.min(WARM_UP_OUTPUT));
        }
        let (input, output) = whole_request(cell, request);
        (input, kind.max_tokens.unwrap_or(output))
    });
    vec![(kind.name, cost)]
}

/// Replies are forced to `lengths`, if there are any. `begin` is called when the first requests
/// are ready, just before the clock starts.
pub fn send(
    batch: &Batch,
    writer: &mut Writer,
    lengths: Option<Vec<Option<u64>>>,
    mut begin: impl FnMut() -> Result<()>,
) -> Result<(Ending, ClientHealth)> {
    loop {
        let mut recorder = Recorder::new(batch, writer.run());
        let sent = send_once(batch, writer, lengths.clone(), &mut begin, &mut recorder);
        recorder.finish(writer)?;
        match sent.map_err(|error| error.downcast::<Halt>()) {
            Ok(ended) => return Ok(ended),
            Err(Ok(Halt::Thinking)) => {}
            Err(Ok(Halt::NotFound(message))) => {
                return Ok((Ending::NotFound(message), ClientHealth::default()));
            }
            Err(Err(error)) => return Err(error),
        }
    }
}

fn send_once(
    batch: &Batch,
    writer: &mut Writer,
    lengths: Option<Vec<Option<u64>>>,
    begin: &mut impl FnMut() -> Result<()>,
    recorder: &mut Recorder,
) -> Result<(Ending, ClientHealth)> {
    let (run, step) = (writer.run(), batch.due.step);
    let (cell, shard) = (run.cell(step.cell).cell().clone(), run.shard());
    let unsent = unsent(run, batch.due)?;
    let maker = RequestMaker::new(run, step, batch.backend, batch.due.settings, lengths);
    let prompts = Prompts::open(&run.folder)?;
    let mut pacing = pacing(batch.due, cell.load, shard, unsent.time_left);
    // Where speed or a rate is under test, being turned away is the result.
    let workload = run.cell(step.cell).workload();
    let is_timed = workload.forced || workload.limits.checks_speed() || cell.load.is_scheduled();
    pacing.timeouts.is_patient &= !(is_timed && step.kind.pass == Pass::TIMED);
    let mut stage = match unsent.count {
        Some(0) => None,
        count => Some(batch.progress.stage(label(batch.due, &cell), count)),
    };
    let jobs = unsent
        .requests
        .filter(|(index, _)| maker.can_make(*index))
        .map(|(index, due)| maker.job(&prompts, index, due));
    let store = |label: RequestLabel, response: Response| {
        if let Some(stage) = &mut stage {
            stage.spend(label.tokens);
        }
        recorder.take(
            writer,
            Record {
                cell: cell.clone(),
                round: step.round,
                pass: step.pass(),
                index: label.index,
                sample: label.sample,
                prompt_hash: label.prompt_hash,
                salt: label.salt,
                response,
            },
        )
    };
    let start = || {
        if step.is_preparatory() {
            return Ok(());
        }
        if cell.cache == Cache::Flush {
            if let Some(barrier) = batch.barrier {
                barrier.wait_to_flush(&step.key())?;
            }
            if shard.index == 0 {
                batch.backend.flush_cache()?;
            }
        }
        begin()?;
        match batch.barrier {
            Some(barrier) => barrier.wait_to_start(&step.key()),
            None => Ok(()),
        }
    };
    executor::execute(
        batch.backend,
        pacing,
        jobs,
        |turn| maker.job(&prompts, turn.index, turn.due),
        start,
        store,
    )
}

fn pacing(due: Due, load: Load, shard: Shard, duration: Option<Duration>) -> Pacing {
    let mut slots = shard.slots(&load);
    let has_schedule = match load {
        Load::Trace { .. } => due.step.pass() == Pass::TIMED,
        _ => !due.step.is_preparatory(),
    };
    if load.is_scheduled() && !has_schedule {
        // Without its schedule, a rate would send everything at once.
        slots.get_or_insert(SMALL_WAVE as usize);
    }
    let in_batches = matches!(load, Load::Batches(_));
    let stagger = if in_batches {
        Duration::ZERO
    } else {
        due.settings.stagger
    };
    Pacing {
        slots,
        in_batches,
        stagger,
        duration,
        timeouts: due.settings.timeouts,
    }
}

fn label(due: Due, cell: &Cell) -> String {
    match (due.step.kind.when, due.settings.rounds) {
        (When::EachRound, 1) => cell.to_string(),
        (When::EachRound, rounds) => format!("{cell}, round {} of {rounds}", due.step.round + 1),
        _ => format!("{cell}, {}", due.step.kind.name),
    }
}
