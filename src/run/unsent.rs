//! Which requests of a pass are still to be sent. A new run and a resumed one differ only in this.

use std::time::Duration;

use anyhow::Result;

use super::pass::{PassKind, Step};
use crate::config::Settings;
use crate::model::{BusyTime, Extent};
use crate::pace;
use crate::store::{Run, RunCell};

/// Where the indices of a pass with a duration end, so that it cannot go on for ever.
const MOST_REQUESTS: u64 = 10_000_000;

/// What to do about a request whose record is a failure.
#[derive(Clone, Copy, PartialEq)]
pub enum Failed {
    Keep,
    Retry,
}

pub struct Unsent {
    /// Each request's place in its pass, and its due time under a rate.
    pub requests: Box<dyn Iterator<Item = (u64, Option<Duration>)> + Send>,
    /// How many there are, unless a duration ends the pass.
    pub count: Option<u64>,
    pub time_left: Option<Duration>,
}

impl Unsent {
    fn listed(requests: Vec<(u64, Option<Duration>)>) -> Unsent {
        Unsent {
            count: Some(requests.len() as u64),
            requests: Box::new(requests.into_iter()),
            time_left: None,
        }
    }
}

/// This shard's share of what is left of a step, among its first `up_to` requests.
pub fn unsent(
    run: &Run,
    settings: &Settings,
    step: Step,
    up_to: u64,
    failed: Failed,
) -> Result<Unsent> {
    let cell = run.cell(step.cell);
    match PassKind::of(step.pass).extent(cell.planned(), settings) {
        Extent::Requests(count) => Ok(of_count(cell, step, count.min(up_to), failed)),
        Extent::Seconds(seconds) => of_duration(cell, step, seconds, failed),
        Extent::Unplanned => Ok(Unsent::listed(Vec::new())),
    }
}

fn is_unsent(cell: RunCell, step: Step, index: u64, failed: Failed) -> bool {
    match cell.slot(step.pass, step.round, index) {
        Some(slot) => slot.failed && failed == Failed::Retry,
        None => true,
    }
}

fn of_count(cell: RunCell, step: Step, count: u64, failed: Failed) -> Unsent {
    let (load, preparatory) = (cell.cell().load, PassKind::of(step.pass).preparatory);
    let schedule = if preparatory {
        None
    } else {
        let timed = cell.planned().requests.unwrap_or(0);
        pace::schedule(&load, timed.max(count), cell.run.manifest.seed, step.round)
    };

    // Requests that are done give up their gaps, so that the rest go at the same rate.
    let (mut previous, mut skipped, mut requests) = (Duration::ZERO, Duration::ZERO, Vec::new());
    for index in 0..count {
        if !cell.run.shard().owns(index, &load) {
            continue;
        }
        let due = schedule.as_ref().map(|times| times[index as usize]);
        if preparatory || is_unsent(cell, step, index, failed) {
            requests.push((index, due.map(|due| due - skipped)));
        } else if let Some(due) = due {
            skipped += due - previous;
        }
        previous = due.unwrap_or_default();
    }
    Unsent::listed(requests)
}

fn of_duration(cell: RunCell, step: Step, seconds: f64, failed: Failed) -> Result<Unsent> {
    let (load, shard) = (cell.cell().load, cell.run.shard());
    let sent = cell.slots_in_round(step.pass, step.round);
    if cell.round_is_complete(step.round) || shard.slots(&load) == Some(0) {
        let again = sent
            .iter()
            .filter(|slot| slot.failed && failed == Failed::Retry);
        return Ok(Unsent::listed(
            again.map(|slot| (slot.index.into(), None)).collect(),
        ));
    }

    let mut busy = BusyTime::default();
    for slot in sent {
        if let Some(timing) = cell.run.response(*slot)?.timing {
            busy.add(&timing);
        }
    }
    let next = sent.last().map_or(0, |slot| u64::from(slot.index) + 1);
    let gaps: Vec<u64> = (0..next)
        .filter(|index| is_unsent(cell, step, *index, failed))
        .collect();
    let indices = gaps
        .into_iter()
        .chain(next..MOST_REQUESTS)
        .filter(move |index| shard.owns(*index, &load));
    Ok(Unsent {
        requests: Box::new(indices.map(|index| (index, None))),
        count: None,
        time_left: Some(
            Duration::try_from_secs_f64(seconds - busy.seconds().unwrap_or(0.0))
                .unwrap_or_default(),
        ),
    })
}
