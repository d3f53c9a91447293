//! Fits advice to one run: commands name its folder, and no flag that it had is advised again.

use serde_json::json;

use super::text::{quoted, quoted_path};
use crate::analysis::{Across, Comparison, Findings};
use crate::config;
use crate::config::Flags;
use crate::model::{Origin, plain_text, size_label};
use crate::store::Run;

pub struct Advisor {
    /// This is ready for a shell.
    pub folder: String,
    pub flags: Flags,
    origin: Origin,
}

impl Advisor {
    pub fn of(run: &Run) -> Advisor {
        Advisor {
            folder: quoted_path(&run.folder),
            flags: config::stored_flags(run).unwrap_or_default(),
            origin: run.manifest.origin,
        }
    }

    /// How to send what the run lacks. `flags` follow the folder.
    pub fn how_to_go_on(&self, flags: &str) -> String {
        match self.origin {
            Origin::Measured => format!("`paribench resume {}{flags}` goes on", self.folder),
            Origin::Merged => "resume the shards, and merge them again into a new folder".into(),
            Origin::Baseline | Origin::Imported | Origin::Unknown => {
                "finish the run that this came from".into()
            }
        }
    }

    pub fn tokenizer(&self) -> &'static str {
        if self.flags.tokenizer.is_some() {
            ""
        } else {
            "; pass --tokenizer"
        }
    }
}

/// The command that shows one sample of a comparison.
pub fn show_command(findings: &Findings, comparison: &Comparison, sample: &str) -> String {
    let (run, cell) = (findings.subject.run(), &comparison.cell);
    let mut flags = format!("--task {}", quoted(&cell.task));
    if let Some(length) = cell.length {
        flags += &format!(" --length {}", size_label(length));
    }
    match (&findings.baseline, findings.compared.across) {
        (Some(_), _) if findings.has_own_baseline() => {}
        (Some(baseline), _) => {
            flags += &format!(" --baseline {}", quoted_path(&baseline.run().folder))
        }
        (None, Across::Backend) if run.manifest.baseline.is_none() => {}
        (None, across) => flags += &format!(" --across {}", plain_text(&json!(across))),
    }
    let (folder, id) = (quoted_path(&run.folder), quoted(sample));
    if sample.starts_with('-') {
        format!("paribench show {flags} -- {folder} {id}")
    } else {
        format!("paribench show {folder} {id} {flags}")
    }
}
