//! `--stop-early`: sends the cheapest cells first, and looks at the gate as their samples come.

use anyhow::{Context, Result};

use super::baseline::baseline_for;
use crate::analysis;
use crate::analysis::{Analysis, Verdict};
use crate::model::Load;
use crate::model::Pass;
use crate::run::{Failed, Session};
use crate::stats::looks;
use crate::store::{Run, RunCell};

pub fn send_until_decided(session: &mut Session, failed: Failed) -> Result<()> {
    let baseline = baseline_for(session.run(), None)?.context("the baseline is gone")?;
    let order = cheapest_first(session);
    for (done, &cell) in order.iter().enumerate() {
        if send_cell(session, &baseline, cell, failed)? == Verdict::Fail {
            let mut unreached = Vec::new();
            for &later in &order[done + 1..] {
                if session.run().cell(later).handles(Pass::TIMED).is_empty() {
                    unreached.push((later, 0));
                }
            }
            return session.stop_cells(&unreached);
        }
    }
    Ok(())
}

/// Each launched server still has all of its cells in one go.
fn cheapest_first(session: &Session) -> Vec<usize> {
    let run = session.run();
    let mut cells: Vec<RunCell> = run.cells().collect();
    cells.sort_by_cached_key(|cell| {
        let backend = run
            .manifest
            .backends
            .iter()
            .position(|info| info.name == cell.cell().backend);
        let tokens: u64 = cell
            .samples()
            .iter()
            .map(|sample| sample.most_tokens())
            .sum();
        (
            if session.launches_servers() {
                backend
            } else {
                None
            },
            tokens,
        )
    });
    cells.iter().map(|cell| cell.index).collect()
}

fn send_cell(
    session: &mut Session,
    baseline: &Analysis,
    cell: usize,
    failed: Failed,
) -> Result<Verdict> {
    let mut steps = session.steps();
    steps.retain(|step| step.cell == cell);
    let planned = session.run().cell(cell).planned().clone();
    let last = planned.samples_due();
    // A resumed run goes on from what it has.
    let mut sent = session
        .run()
        .cell(cell)
        .handles(Pass::TIMED)
        .last()
        .map_or(0, |handle| handle.index.into());
    loop {
        sent = next_look(session.run().cell(cell), sent);
        let is_last = sent >= last || planned.requests.is_none();
        for step in &steps {
            session.send_up_to(*step, if is_last { u64::MAX } else { sent }, failed)?;
        }
        session.score()?;
        // A server that has died is left for `resume`.
        let has_failures = session
            .run()
            .cell(cell)
            .handles(Pass::TIMED)
            .iter()
            .any(|handle| handle.failed);
        if session.has_lost(&planned.cell.backend, has_failures) {
            return Ok(Verdict::Inconclusive);
        }
        let mut so_far = Run::open(&session.run().folder)?;
        if !is_last {
            so_far.manifest.cells[cell].stopped_at = Some(sent);
        }
        let verdict = analysis::verdict_so_far(baseline, so_far, cell)?;
        if is_last {
            return Ok(verdict);
        }
        if verdict != Verdict::Inconclusive {
            session.stop_cells(&[(cell, sent)])?;
            return Ok(verdict);
        }
    }
}

/// Each look has a full wave of requests, so that the load is reached. KL is looked at as the samples
/// double, and a score after any wave.
fn next_look(cell: RunCell, sent: u64) -> u64 {
    let planned = cell.planned();
    // A rung's questions cost little beside its prefill.
    if cell.workload().ladder {
        return u64::MAX;
    }
    let wave = match planned.cell.load {
        Load::AllAtOnce => return u64::MAX,
        load => u64::from(load.concurrency().unwrap_or(8)),
    };
    let doubled = looks(planned.samples)
        .into_iter()
        .find(|look| *look > sent)
        .unwrap_or(u64::MAX);
    // Each look reads the whole run, so they thin out as it grows.
    let mut step = if cell.workload().limits.needs_score() {
        (sent * sent / 1000).min(sent / 2)
    } else {
        u64::MAX
    };
    if cell.has(Pass::KL) || step == u64::MAX {
        step = step.min(doubled - sent);
    }
    sent + step.max(wave)
}
