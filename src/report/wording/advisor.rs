//! Fits advice to one run: commands name its folder, and no flag that it had is advised again.

use serde_json::json;

use super::text::{quoted, quoted_path};
use crate::analysis::{Across, Comparison, Findings};
use crate::config;
use crate::config::Flags;
use crate::lazy_regex::LazyRegex;
use crate::model::{Origin, plain_text, size_label};
use crate::store::Run;

pub struct Advisor {
    /// This is ready for a shell.
    pub folder: String,
    pub flags: Flags,
    /// The report is made to be published, and the run has the user's own requests.
    pub withholds_text: bool,
    origin: Origin,
}

impl Advisor {
    pub fn of(run: &Run, is_public: bool) -> Advisor {
        Advisor {
            withholds_text: is_public && run.manifest.workloads.iter().any(|own| own.is_private),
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

    /// A server's message may quote a request, so then only its status is given.
    pub fn server_said<'a>(&self, message: &'a str) -> &'a str {
        static STATUS: LazyRegex = LazyRegex::new(r"^[a-z ]*\(?HTTP [0-9]{3}");
        match STATUS.find(message) {
            _ if !self.withholds_text => message,
            Some(status) => status.as_str(),
            None => "a message that is left out",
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
