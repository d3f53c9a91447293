//! How a cell's logprobs pass and KL pass went.

use anyhow::Result;

use crate::analysis::reasons::NoLogprobs;
use crate::model::{Pass, Spent, WalkKind};
use crate::store::RunCell;

/// A server that refuses to give logprobs has lost nothing: it lacks a feature, which is said
/// apart.
#[derive(Default)]
pub struct Untimed {
    pub failed: u64,
    pub missing: u64,
    pub first_failure: Option<String>,
    /// Why the logprobs pass explains nothing, if it was sent and does not.
    pub logprobs_trouble: Option<NoLogprobs>,
    /// What the KL pass cost, if there was one.
    pub kl_spent: Option<Spent>,
}

impl Untimed {
    pub fn read(cell: RunCell) -> Result<Untimed> {
        let mut untimed = Untimed::default();
        untimed.read_logprobs(cell)?;
        if cell.has(Pass::KL) {
            untimed.read_walks(cell)?;
        }
        let has_answers = !cell.handles(cell.answer_pass()).is_empty();
        untimed.missing += u64::from(cell.planned().has_new_replies && has_answers);
        Ok(untimed)
    }

    fn note_failure(&mut self, message: &str) {
        self.failed += 1;
        self.first_failure.get_or_insert_with(|| message.into());
    }

    fn read_logprobs(&mut self, cell: RunCell) -> Result<()> {
        let handles = cell.handles(Pass::LOGPROBS);
        let has_none = !handles.is_empty() && handles.iter().all(|handle| !handle.has_logprobs);
        for handle in handles.iter().filter(|handle| handle.failed) {
            let Some(failure) = cell.run.response(*handle)?.failure else {
                continue;
            };
            if has_none {
                self.logprobs_trouble
                    .get_or_insert(NoLogprobs::Failed(failure.message.clone()));
            }
            if !(has_none && failure.is_refusal()) {
                self.note_failure(&failure.message);
            }
        }
        if has_none {
            self.logprobs_trouble.get_or_insert(NoLogprobs::Ignored);
        }
        if !cell.has(Pass::LOGPROBS) {
            return Ok(());
        }
        for index in 0..cell.planned().samples_due() {
            let is_ours = cell.owns(index);
            self.missing += u64::from(is_ours && cell.handle(Pass::LOGPROBS, 0, index).is_none());
        }
        Ok(())
    }

    fn read_walks(&mut self, cell: RunCell) -> Result<()> {
        let mut spent = Spent::default();
        let refuses_all = cell
            .walk_handles(WalkKind::Main)
            .all(|handle| handle.failed);
        for kind in WalkKind::KNOWN {
            for handle in cell.walk_handles(kind) {
                let Some(walk) = cell.walk(kind, handle.index)? else {
                    continue;
                };
                spent.add(walk.spent);
                // A title can take a prompt over a window that we do not know.
                let may_refuse = refuses_all || kind == WalkKind::Twin;
                if let Some(failure) = &walk.failure
                    && !(may_refuse && cell.lacks_logprobs(&walk))
                {
                    self.note_failure(&failure.message);
                }
            }
        }

        self.kl_spent = Some(spent);
        for index in cell.walk_order() {
            let lacks_twin =
                cell.has(Pass::TWINS) && cell.walk_handle(WalkKind::Twin, index).is_none();
            let is_missing = match cell.walk_handle(WalkKind::Main, index) {
                Some(_) if lacks_twin => cell
                    .walk(WalkKind::Main, index)?
                    .is_some_and(|main| main.has_text()),
                Some(_) => false,
                None => cell.run.shard().owns_walk(index.into()),
            };
            self.missing += u64::from(is_missing);
        }
        Ok(())
    }
}
