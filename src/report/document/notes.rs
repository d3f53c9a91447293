//! Numbers a document's warnings, so that each is said once however many entries it qualifies.

use std::collections::{HashMap, HashSet};

use super::blocks::Entry;
use crate::analysis::Measure;
use crate::report::wording::Caveat;

#[derive(Default)]
pub struct Notes {
    numbers: HashMap<String, usize>,
    unsaid: Vec<(usize, String)>,
}

impl Notes {
    /// Marks `entry` with those of `warnings` that are about this measure.
    pub fn mark(&mut self, mut entry: Entry, warnings: &[&Caveat], measure: Measure) -> Entry {
        for warning in warnings {
            if !warning.measures.contains(&measure) {
                continue;
            }
            let next = self.numbers.len() + 1;
            let number = *self.numbers.entry(warning.brief.clone()).or_insert(next);
            if number == next {
                self.unsaid.push((number, warning.brief.clone()));
            }
            if !entry.notes.contains(&number) {
                entry.notes.push(number);
            }
        }
        entry
    }

    /// The notes that were made since the last call.
    pub fn take_new(&mut self) -> Vec<(usize, String)> {
        std::mem::take(&mut self.unsaid)
    }

    /// A line for each warning that has not been said. Those about a whole run come first.
    pub fn all_warnings(&mut self, warnings: &[Caveat]) -> Vec<String> {
        let mut lines = self.others(warnings);
        for (number, note) in self.take_new() {
            lines.push(format!("[{number}] {note}"));
        }
        lines
    }

    /// The warnings that mark no entry, so that none is lost.
    pub fn others(&self, warnings: &[Caveat]) -> Vec<String> {
        let (mut messages, mut seen) = (Vec::new(), HashSet::new());
        for warning in warnings {
            if !self.numbers.contains_key(&warning.brief) && seen.insert(&warning.message) {
                messages.push(warning.message.clone());
            }
        }
        messages
    }
}
