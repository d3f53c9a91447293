//! Fits a suite to its servers: the ladder's default rungs, and the tasks that are optional.

use anyhow::Result;

use super::resolve::ResolvedSuite;
use crate::model::size_label;

/// Some servers tell a window that is a few tokens short of the model's. A rung leaves room for
/// that.
const WINDOW_SLACK: u64 = 8;

impl ResolvedSuite {
    /// The suite without its optional tasks.
    pub fn without_optional_tasks(&self) -> Result<ResolvedSuite> {
        let mut flags = self.flags.clone();
        flags.task.retain(|choice| {
            let name = choice.label.as_ref().unwrap_or(&choice.name);
            !self
                .work
                .iter()
                .any(|work| work.task.optional && work.answers_to(name))
        });
        ResolvedSuite::resolve(flags)
    }

    /// The suite with a shorter ladder, if its own is over `window`. The rungs are stored as if
    /// they had been typed, so that a candidate is sent the same ones.
    pub fn within_window(&self, window: u64) -> Result<Option<ResolvedSuite>> {
        let (mut flags, mut top) = (self.flags.clone(), None);
        for choice in &mut flags.task {
            let name = choice.label.as_ref().unwrap_or(&choice.name);
            let own = self.work.iter().filter(|work| work.answers_to(name));
            let rungs: Vec<u64> = own.filter_map(|work| work.default_rung()).collect();
            let fitting = fitting(&rungs, window);
            if fitting != rungs {
                top = fitting.last().copied();
                choice.options.lengths = fitting;
            }
        }
        let Some(top) = top else {
            return Ok(None);
        };
        let mut suite = ResolvedSuite::resolve(flags)?;
        suite.notes.push(format!(
            "the ladder goes to {} tokens, since the smallest window is {window}",
            size_label(top)
        ));
        Ok(Some(suite))
    }
}

/// A window that ends well past the last rung that fits is a rung too.
fn fitting(rungs: &[u64], window: u64) -> Vec<u64> {
    let mut fitting = rungs.to_vec();
    fitting.retain(|rung| *rung <= window + WINDOW_SLACK);
    let is_cut = fitting.len() < rungs.len();
    if is_cut && fitting.last().is_none_or(|last| window > last + last / 10) {
        fitting.push(window);
    }
    fitting
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ladder_ends_at_the_window() {
        let rungs = [1024, 2048, 4096];
        assert_eq!(fitting(&rungs, 8192), rungs);
        assert_eq!(fitting(&rungs, 4090), rungs);
        assert_eq!(fitting(&rungs, 2100), [1024, 2048]);
        assert_eq!(fitting(&rungs, 3000), [1024, 2048, 3000]);
    }
}
