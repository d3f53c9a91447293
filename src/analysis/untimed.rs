//! How a cell's logprobs pass and KL pass went.

use anyhow::Result;

use crate::model::{Pass, Spent, TraceKind};
use crate::store::RunCell;

/// A server that refuses to give logprobs has lost nothing: it lacks a feature, which is said
/// apart.
#[derive(Default)]
pub struct Untimed {
    pub failed: u64,
    pub missing: u64,
    pub first_failure: Option<String>,
    /// Why the logprobs pass explains nothing, if it was sent and does not.
    pub logprobs_trouble: Option<String>,
    /// What the KL pass cost, if there was one.
    pub kl_spent: Option<Spent>,
}

impl Untimed {
    pub fn read(cell: RunCell) -> Result<Untimed> {
        let mut untimed = Untimed::default();
        untimed.read_logprobs(cell)?;
        if cell.run.manifest.kl {
            untimed.read_traces(cell)?;
        }
        Ok(untimed)
    }

    fn note_failure(&mut self, message: &str) {
        self.failed += 1;
        self.first_failure.get_or_insert_with(|| message.into());
    }

    fn read_logprobs(&mut self, cell: RunCell) -> Result<()> {
        let slots = cell.slots(Pass::Logprobs);
        let has_none = !slots.is_empty() && slots.iter().all(|slot| !slot.has_logprobs);
        for slot in slots.iter().filter(|slot| slot.failed) {
            let Some(failure) = cell.run.response(*slot)?.failure else {
                continue;
            };
            if has_none {
                self.logprobs_trouble.get_or_insert_with(|| {
                    format!(
                        "logprobs are not supported, or their pass failed: {:.200}",
                        failure.message
                    )
                });
            }
            if !(has_none && failure.is_refusal()) {
                self.note_failure(&failure.message);
            }
        }
        if has_none {
            self.logprobs_trouble.get_or_insert(
                "logprobs are not supported: the server ignored the request for them".into(),
            );
        }
        if !cell.run.manifest.logprobs || cell.workload().forced {
            return Ok(());
        }
        for index in 0..cell.planned().samples_due() {
            let is_ours = cell.owns(index);
            self.missing += u64::from(is_ours && cell.slot(Pass::Logprobs, 0, index).is_none());
        }
        Ok(())
    }

    fn read_traces(&mut self, cell: RunCell) -> Result<()> {
        let mut spent = Spent::default();
        let refuses_all = cell.trace_slots(TraceKind::Main).all(|slot| slot.failed);
        for kind in [TraceKind::Main, TraceKind::Floor, TraceKind::Resend] {
            for slot in cell.trace_slots(kind) {
                let Some(trace) = cell.trace(kind, slot.index)? else {
                    continue;
                };
                spent.add(trace.spent);
                if let Some(failure) = trace.failure
                    && !(refuses_all && failure.is_refusal())
                {
                    self.note_failure(&failure.message);
                }
            }
        }
        self.kl_spent = Some(spent);
        for index in 0..cell.planned().samples_due() {
            let is_ours = cell.run.shard().owns_trace(index);
            self.missing +=
                u64::from(is_ours && cell.trace_slot(TraceKind::Main, index as u32).is_none());
        }
        Ok(())
    }
}
