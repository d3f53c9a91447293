//! Sets the threads of a batch going, and waits for them.

use std::sync::{Arc, mpsc};

use anyhow::Result;

use super::dispatch::Dispatcher;
use super::job::{Ending, Job, Pacing};
use crate::backend::Backend;
use crate::model::{ClientHealth, Response};

/// How much is prepared before the clock starts, and kept ready after.
const LOOK_AHEAD_BYTES: usize = 32 << 20;
const LOOK_AHEAD_REQUESTS: usize = 16_384;

/// Sends `jobs`, and hands each response to `store` as it finishes. `on_ready` runs just before the
/// clock starts.
pub fn execute<Tag: Send + 'static>(
    backend: &Arc<Backend>,
    pacing: Pacing,
    mut jobs: impl Iterator<Item = Result<Job<Tag>>> + Send,
    on_ready: impl FnOnce() -> Result<()>,
    mut store: impl FnMut(Tag, Response) -> Result<()> + Send,
) -> Result<(Ending, ClientHealth)> {
    let (mut ready, mut bytes) = (Vec::new(), 0);
    while (ready.len() < pacing.slots.unwrap_or(1)
        || (bytes < LOOK_AHEAD_BYTES && ready.len() < LOOK_AHEAD_REQUESTS))
        && let Some(job) = jobs.next().transpose()?
    {
        bytes += job.request.size();
        ready.push(job);
    }
    on_ready()?;
    let all_at_once = if ready.first().is_some_and(|job| job.due.is_none()) {
        ready.len()
    } else {
        1
    };
    backend.open_connections(pacing.slots.unwrap_or(all_at_once).min(ready.len()))?;

    let (job_sender, job_receiver) = mpsc::sync_channel(ready.len().max(1));
    for job in ready {
        // The channel has room for them all, and its receiver is still here.
        let _ = job_sender.send(Ok(job));
    }
    let (response_sender, response_receiver) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || jobs.all(|job| job_sender.send(job).is_ok()));
        let storing = scope.spawn(move || {
            for (tag, response) in response_receiver {
                store(tag, response)?;
            }
            anyhow::Ok(())
        });
        let outcome = Dispatcher::new(backend, pacing, response_sender)
            .run(job_receiver, || storing.is_finished());
        storing
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        outcome
    })
}
