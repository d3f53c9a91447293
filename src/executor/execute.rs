//! Sets the threads of a batch going, and waits for them.

use std::sync::{Arc, mpsc};

use anyhow::Result;

use super::dispatch::{Dispatcher, News};
use super::job::{Ending, Job, NextTurn, Pacing};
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
    make_turn: impl Fn(NextTurn) -> Result<Job<Tag>> + Send,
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
    let (taken_sender, taken_receiver) = mpsc::channel();
    let (wanted_sender, wanted_receiver) = mpsc::channel();
    let news = mpsc::channel();
    let prepared = news.0.clone();
    let ready_jobs = job_receiver.into_iter().inspect(move |job| {
        // Nobody listens once the last job is made.
        let _ = taken_sender.send(size_of(job));
    });
    std::thread::scope(|scope| {
        scope.spawn(move || keep_ahead(jobs, bytes, job_sender, taken_receiver));
        scope.spawn(move || {
            for (after, turn) in wanted_receiver {
                let _ = prepared.send(News::Prepared(after, make_turn(turn).map(Box::new)));
            }
        });
        let storing = scope.spawn(move || {
            for (tag, response) in response_receiver {
                store(tag, response)?;
            }
            anyhow::Ok(())
        });
        let outcome = Dispatcher::new(backend, pacing, response_sender, wanted_sender, news)
            .run(ready_jobs, || storing.is_finished());
        storing
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        outcome
    })
}

fn size_of<Tag>(job: &Result<Job<Tag>>) -> usize {
    job.as_ref().map_or(0, |job| job.request.size())
}

/// Makes jobs as others are taken. It counts their bytes, since a trace's later prompts may be a
/// thousand times as long as its first.
fn keep_ahead<Tag>(
    jobs: impl Iterator<Item = Result<Job<Tag>>>,
    mut bytes: usize,
    ready: mpsc::SyncSender<Result<Job<Tag>>>,
    taken: mpsc::Receiver<usize>,
) {
    let most_bytes = bytes.max(LOOK_AHEAD_BYTES);
    for job in jobs {
        bytes += size_of(&job);
        if ready.send(job).is_err() {
            return;
        }
        bytes -= taken.try_iter().sum::<usize>();
        while bytes > most_bytes {
            let Ok(size) = taken.recv() else { return };
            bytes -= size;
        }
    }
}
