//! The one dispatch loop, for every kind of load.
//!
//! Four things run side by side, so that none can delay a stamp: a thread that prepares bodies ahead of need, the
//! calling thread, which lets requests go when they are due and have a slot, the event loop, which sends and stamps,
//! and a thread that stores what comes back.

mod dispatch;
mod health;
mod slots;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;

use self::dispatch::Dispatcher;
use crate::backend::{Backend, Patience, Prepared};
use crate::record::{ClientHealth, Response};

/// How much is prepared before the clock starts, and kept ready after.
const LOOK_AHEAD_BYTES: usize = 32 << 20;
const LOOK_AHEAD_REQUESTS: usize = 16_384;

pub struct Job<Tag> {
    pub tag: Tag,
    pub request: Prepared,
    /// From the start of the pass. Without one, a request is due when a slot comes free.
    pub due: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The most requests in flight.
    pub slots: Option<usize>,
    /// Slots are refilled only when all are free.
    pub in_batches: bool,
    /// The time between the first uses of the slots.
    pub stagger: Duration,
    /// Nothing more is sent after this.
    pub duration: Option<Duration>,
    pub patience: Patience,
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    Finished,
    Interrupted,
    /// With the last failure's message.
    BackendDied(String),
}

/// Sends `jobs`, and hands each response to `store` as it finishes. `on_ready` runs just before the clock starts.
pub fn execute<Tag: Send + 'static>(
    backend: &Arc<Backend>,
    plan: Plan,
    mut jobs: impl Iterator<Item = Result<Job<Tag>>> + Send,
    on_ready: impl FnOnce() -> Result<()>,
    mut store: impl FnMut(Tag, Response) -> Result<()> + Send,
) -> Result<(Ending, ClientHealth)> {
    let (mut ready, mut bytes) = (Vec::new(), 0);
    while (ready.len() < plan.slots.unwrap_or(1) || (bytes < LOOK_AHEAD_BYTES && ready.len() < LOOK_AHEAD_REQUESTS))
        && let Some(job) = jobs.next().transpose()?
    {
        bytes += job.request.size();
        ready.push(job);
    }
    on_ready()?;
    let all_at_once = if ready.first().is_some_and(|job| job.due.is_none()) { ready.len() } else { 1 };
    backend.open_connections(plan.slots.unwrap_or(all_at_once).min(ready.len()))?;

    let (job_sender, job_receiver) = mpsc::sync_channel(ready.len().max(1));
    ready.into_iter().for_each(|job| drop(job_sender.send(Ok(job))));
    let (response_sender, response_receiver) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || jobs.all(|job| job_sender.send(job).is_ok()));
        let storing =
            scope.spawn(move || response_receiver.into_iter().try_for_each(|(tag, response)| store(tag, response)));
        let outcome = Dispatcher::new(backend, plan, response_sender).run(job_receiver, || storing.is_finished());
        storing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        outcome
    })
}
