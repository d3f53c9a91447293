//! Walks each sample's text again after its twin, so that KL can be split into bias and noise.

use anyhow::Result;

use super::kl;
use crate::executor::Ending;
use crate::model::{Pass, WalkKind};
use crate::run::pass::{Batch, PassKind};
use crate::run::walks;
use crate::run::walks::references::Lead;
use crate::store::Writer;

pub const KIND: PassKind = PassKind {
    pass: Pass::TWINS,
    name: "twins",
    is_planned: |settings, workload, planned| {
        (kl::KIND.is_planned)(settings, workload, planned) && settings.has_twins(workload.limits)
    },
    is_only_compared: true,
    unsent: |run, due| {
        let unwalked = walks::unwalked(run.cell(due.step.cell), WalkKind::Twin, due)?;
        Ok(Some(unwalked.len() as u64))
    },
    costs: crate::run::plain::costs,
    send,
    ..kl::KIND
};

fn send(batch: &Batch, writer: &mut Writer) -> Result<Ending> {
    let cell = writer.run().cell(batch.due.step.cell);
    let indices = walks::unwalked(cell, WalkKind::Twin, batch.due)?;
    let mut sender = walks::begin(batch, cell)?;
    sender.walk_all(
        writer,
        WalkKind::Twin,
        KIND.name,
        &indices,
        Lead::along_main,
    )
}
