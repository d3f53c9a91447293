//! The file of known failures.

use std::path::Path;

use anyhow::Result;

use super::groups::RULES;
use super::matrix::{RuleResult, RuleVerdict};
use crate::{lenient, text_file};

#[derive(Default)]
pub struct Allowed {
    /// A rule or a group, and the backend for which it may fail, if not for all.
    entries: Vec<(String, Option<String>)>,
    /// Notes on lines that match nothing. They hide no failure, so they are not errors.
    pub remarks: Vec<String>,
}

impl Allowed {
    /// Each line is a rule's id or a group, and optionally the names of backends. `#` begins a comment.
    pub fn read(path: &Path, backends: &[&str]) -> Result<Allowed> {
        let names = || {
            let rules = RULES.into_iter().flatten();
            rules.flat_map(|rule| [rule.id, rule.group()])
        };
        let mut allowed = Allowed::default();
        for (number, line) in (1..).zip(text_file::read(path)?.lines()) {
            let line = line.split('#').next().unwrap_or_default().trim();
            let place = format!("{}:{number}", path.display());
            let words = line
                .split(|c: char| c.is_whitespace() || ",:`".contains(c))
                .filter(|word| !["", "-", "*", "on"].contains(word));
            let (mut ids, mut named) = (Vec::new(), Vec::new());
            for word in words.clone() {
                let name = word.trim_end_matches(".*").to_lowercase();
                let is_known = names().any(|known| known == name);
                if backends.contains(&word) && !(is_known && ids.is_empty()) {
                    named.push(Some(word.to_owned()));
                } else if is_known {
                    ids.push(name);
                } else if !ids.is_empty()
                    && !word.contains('.')
                    && words.clone().any(|other| backends.contains(&other))
                {
                    // That is a backend of another job.
                } else {
                    let hint = lenient::did_you_mean(word, names().chain(backends.iter().copied()));
                    allowed.remarks.push(format!(
                        "{place}: `{word:.60}` is no rule, group or backend{hint}, so the line \
                         allows nothing; a comment begins with #"
                    ));
                    ids.clear();
                    break;
                }
            }
            if named.is_empty() {
                named.push(None);
            }
            for id in ids {
                for backend in &named {
                    allowed.entries.push((id.clone(), backend.clone()));
                }
            }
        }
        Ok(allowed)
    }

    /// An entry that outlives its failure would hide the next one.
    pub(super) fn stale(&self, results: &[RuleResult]) -> Vec<String> {
        let mut remarks = Vec::new();
        for (id, backend) in &self.entries {
            let own = results.iter().filter(|result| {
                result.id == *id && backend.as_ref().is_none_or(|name| *name == result.backend)
            });
            let verdicts = Vec::from_iter(own.map(|result| result.verdict));
            if verdicts.contains(&RuleVerdict::Pass) && !verdicts.contains(&RuleVerdict::Allowed) {
                remarks.push(format!(
                    "{id} is allowed to fail, but passes; take it off the list"
                ));
            }
        }
        remarks
    }

    pub fn allows(&self, id: &str, backend: &str) -> bool {
        let group = id.split('.').next().unwrap_or_default();
        self.entries.iter().any(|(name, own)| {
            (name == id || name == group) && own.as_ref().is_none_or(|own| own == backend)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_may_name_several_backends_in_any_place() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "tools.markup a b\nc prompt\n").unwrap();
        let allowed = Allowed::read(file.path(), &["a", "b", "c"]).unwrap();
        assert!(allowed.remarks.is_empty());
        assert_eq!(
            ["a", "b", "c"].map(|name| allowed.allows("tools.markup", name)),
            [true, true, false]
        );
        assert_eq!(
            ["a", "c"].map(|name| allowed.allows("prompt.chat", name)),
            [false, true]
        );
    }
}
