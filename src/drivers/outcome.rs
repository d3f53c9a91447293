//! How every driver ends: the run is judged, and its folder gets its summary and its page.

use anyhow::Result;

use super::baseline::findings_of;
use crate::analysis::Findings;
use crate::report::{Focus, Format, Report};
use crate::run::Session;
use crate::store::Writer;
use crate::{report, runtime, store};

/// A run whose folder is written, however far it got.
pub struct Outcome {
    pub findings: Findings,
    /// What stopped it early, other than an interrupt.
    pub trouble: Option<anyhow::Error>,
    /// `report.html` was written.
    pub has_page: bool,
}

/// What becomes of a launched server when a session ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Afterwards {
    StopServers,
    KeepServers,
}

/// Scores and closes a session. `sent` is how its sending ended.
pub fn finish(mut session: Session, sent: Result<()>, afterwards: Afterwards) -> Result<Outcome> {
    let sent = sent.and_then(|()| session.ask_for_prompt_ids());
    if afterwards == Afterwards::StopServers {
        session.stop_servers();
    }
    let scored = session.score();
    let (writer, saved) = session.close();
    conclude(writer, sent.and(saved).and(scored).err())
}

/// Writes the files that are derived from the records, and lets go of the folder.
pub fn conclude(writer: Writer, mut trouble: Option<anyhow::Error>) -> Result<Outcome> {
    let (run, _lock) = writer.close();
    run.forget_explanation();
    let findings = findings_of(run)?;
    if runtime::interrupted() {
        trouble = None;
    }
    let written = write_derived_files(&findings);
    Ok(Outcome {
        findings,
        has_page: written.is_ok(),
        trouble: trouble.or(written.err()),
    })
}

pub(super) fn write_derived_files(findings: &Findings) -> Result<()> {
    let (folder, worded) = (
        &findings.subject.run().folder,
        Report::new(findings, Focus::Results),
    );
    for (name, format) in [
        ("summary.json", Format::Json),
        ("report.html", Format::Html),
    ] {
        store::replace_file(
            &folder.join(name),
            report::render(&worded, format)?.as_bytes(),
        )?;
    }
    Ok(())
}
