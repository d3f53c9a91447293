//! Which requests of a pass are still to be sent. A new run and a resumed one differ only in this.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::pass::{Due, Failed, Step};
use crate::model::{BusyTime, Chats, Extent, Pass};
use crate::pace;
use crate::store::{Run, RunCell};

/// Where the indices of a pass with a duration end, so that it cannot go on for ever.
const MOST_REQUESTS: u64 = 10_000_000;

pub struct Unsent {
    /// Each request's place in its pass, and its due time under a schedule. Of a chat that goes
    /// turn by turn, only the first turn is here.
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

/// This shard's share of what is due.
pub fn unsent(run: &Run, due: Due) -> Result<Unsent> {
    let (cell, step) = (run.cell(due.step.cell), due.step);
    match due.extent(run) {
        Extent::Requests(count) => Ok(of_count(cell, step, count.min(due.up_to), due.failed)),
        Extent::Seconds(seconds) => of_duration(cell, step, seconds, due.failed),
        Extent::Unplanned => Ok(Unsent::listed(Vec::new())),
    }
}

/// The requests that go with this one: in a timed pass its whole chat, and otherwise itself.
fn unit(cell: RunCell, step: Step, index: u64) -> Range<u64> {
    match step.pass() {
        Pass::TIMED => cell.chats().around(index),
        _ => index..index + 1,
    }
}

/// A chat that was interrupted is sent again from its start, since its cache is lost.
fn is_unsent(cell: RunCell, step: Step, unit: Range<u64>, failed: Failed) -> bool {
    for index in unit {
        match cell.handle(step.pass(), step.round, index) {
            Some(handle) if handle.failed => return failed == Failed::Retry,
            Some(_) => {}
            None => return true,
        }
    }
    false
}

fn of_count(cell: RunCell, step: Step, count: u64, failed: Failed) -> Unsent {
    let (load, preparatory) = (cell.cell().load, step.is_preparatory());
    let (chats, is_timed) = (cell.chats(), step.pass() == Pass::TIMED);
    let by_rate = if preparatory {
        None
    } else {
        let most = cell.planned().requests.unwrap_or(0).max(count);
        let arrivals = if is_timed { chats.of(most) } else { most };
        pace::schedule(&load, arrivals, cell.run.manifest.seed, step.round)
    };
    let due_at = |index: u64| match (load.speedup(), is_timed) {
        (Some(speedup), true) => Some(pace::replayed(cell.sample_of(index).at_ms()?, speedup)),
        (_, true) => by_rate.as_ref()?.get(chats.of(index) as usize).copied(),
        (_, false) => by_rate.as_ref()?.get(index as usize).copied(),
    };
    // Requests that are done give up their gaps, so that the rest go at the same rate.
    let (mut previous, mut skipped) = (Duration::ZERO, Duration::ZERO);
    let (mut requests, mut turns) = (Vec::new(), 0);
    for index in 0..count {
        let is_ours = if step.kind.filler {
            cell.run.shard().owns(index, &load)
        } else {
            cell.owns(index)
        };
        if !is_ours || (is_timed && !chats.opens(index)) {
            continue;
        }
        let (due, unit) = (due_at(index), unit(cell, step, index));
        if preparatory || is_unsent(cell, step, unit.clone(), failed) {
            requests.push((index, due.map(|due| due.saturating_sub(skipped))));
            turns += unit.end - unit.start;
        } else if let Some(due) = due {
            skipped += due.saturating_sub(previous);
        }
        previous = due.unwrap_or_default();
    }
    Unsent {
        count: Some(turns),
        ..Unsent::listed(requests)
    }
}

fn of_duration(cell: RunCell, step: Step, seconds: f64, failed: Failed) -> Result<Unsent> {
    let (load, shard) = (cell.cell().load, cell.run.shard());
    let sent = cell.handles_in_round(step.pass(), step.round);
    if cell.round_is_complete(step.round) || shard.slots(&load) == Some(0) {
        let again = sent
            .iter()
            .filter(|handle| handle.failed && failed == Failed::Retry);
        return Ok(Unsent::listed(
            again
                .map(|handle| (unit(cell, step, handle.index.into()).start, None))
                .collect(),
        ));
    }

    let mut busy = BusyTime::default();
    for handle in sent {
        if let Some(timing) = cell.run.response(*handle)?.timing {
            busy.add(&timing);
        }
    }
    let next = sent
        .last()
        .map_or(0, |handle| unit(cell, step, handle.index.into()).end);
    let gaps: Vec<u64> = (0..next)
        .filter(|index| is_unsent(cell, step, unit(cell, step, *index), failed))
        .collect();
    let (samples, planned) = (Arc::clone(&cell.run.samples), cell.planned().clone());
    let indices = gaps
        .into_iter()
        .chain(next..MOST_REQUESTS)
        .filter(move |index| {
            let chats = Chats(&samples[planned.workload][..planned.samples as usize]);
            chats.opens(*index) && shard.owns(chats.of(*index), &load)
        });
    Ok(Unsent {
        requests: Box::new(indices.map(|index| (index, None))),
        count: None,
        time_left: Some(
            Duration::try_from_secs_f64(seconds - busy.seconds().unwrap_or(0.0))
                .unwrap_or_default(),
        ),
    })
}
