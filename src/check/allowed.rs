//! The file of known failures.

use std::path::Path;

use anyhow::Result;

use super::groups::RULES;
use crate::{lenient, text_file};

#[derive(Default)]
pub struct Allowed {
    /// A rule or a group, and the backend for which it may fail, if not for all.
    entries: Vec<(String, Option<String>)>,
    /// A line that allows nothing can hide no failure, so it is only told of.
    pub remarks: Vec<String>,
}

impl Allowed {
    /// Each line is a rule's id or a group, and optionally a backend's name. `#` begins a comment.
    pub fn read(path: &Path, backends: &[&str]) -> Result<Allowed> {
        let names = || {
            RULES
                .into_iter()
                .flatten()
                .flat_map(|rule| [rule.id, rule.group()])
        };
        let mut allowed = Allowed::default();
        for (number, line) in (1..).zip(
            text_file::read(path)?
                .replace("\r\n", "\n")
                .split(['\n', '\r']),
        ) {
            let line = line.split('#').next().unwrap_or_default().trim();
            let (name, backend) = line
                .split_once([' ', '\t', ',', '\u{a0}'])
                .unwrap_or((line, ""));
            let (name, backend) = (name.trim_end_matches(".*").to_lowercase(), backend.trim());
            let place = format!("{}:{number}", path.display());
            if name.is_empty() {
                continue;
            } else if !names().any(|known| known == name) {
                let hint = lenient::did_you_mean(&name, names());
                allowed.remarks.push(format!(
                    "{place}: `{name:.60}` is no rule or group{hint}, so it allows nothing"
                ));
            } else if !backend.is_empty() && !backends.contains(&backend) {
                allowed.remarks.push(format!("{place}: `{backend:.60}` is no backend of this check, so the line allows nothing; a comment begins with #"));
            }
            allowed
                .entries
                .push((name, (!backend.is_empty()).then(|| backend.into())));
        }
        Ok(allowed)
    }

    pub fn allows(&self, id: &str, backend: &str) -> bool {
        let group = id.split('.').next().unwrap_or_default();
        self.entries.iter().any(|(name, own)| {
            (name == id || name == group) && own.as_ref().is_none_or(|own| own == backend)
        })
    }
}
