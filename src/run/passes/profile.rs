//! One wave of requests under the server's profiler.

use anyhow::Result;

use crate::config::Settings;
use crate::executor::Ending;
use crate::model::{Extent, Pass, PlannedCell};
use crate::run::pass::{Batch, PassKind, SMALL_WAVE};
use crate::run::plain;
use crate::run::plain::PLAIN;
use crate::store::Writer;

pub const KIND: PassKind = PassKind {
    pass: Pass::PROFILE,
    name: "profiled",
    is_planned: |settings, _, _| settings.profile,
    extent,
    send,
    ..PLAIN
};

fn extent(planned: &PlannedCell, _: &Settings) -> Extent {
    let most = planned.stopped_at.or(planned.requests).unwrap_or(u64::MAX);
    Extent::Requests(most.min(planned.cell.load.concurrency().unwrap_or(SMALL_WAVE).into()))
}

fn send(batch: &Batch, writer: &mut Writer) -> Result<Ending> {
    let (backend, mut has_begun) = (batch.backend, false);
    let sent = plain::send(batch, writer, None, || {
        backend.start_profile(batch.due.settings.profile_dir.as_deref())?;
        has_begun = true;
        Ok(())
    });
    if has_begun {
        let _stage = batch
            .progress
            .stage(format!("{} is writing its profile", backend.name()), None);
        backend.stop_profile()?;
    }
    Ok(sent?.0)
}
