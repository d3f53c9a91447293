//! How every driver ends: the folder gets its summary and its page.

use anyhow::Result;

use crate::analysis::{Analysis, Findings};
use crate::report::{self, Format};
use crate::run::Session;
use crate::runtime;
use crate::store::{self, Writer};

/// A run whose folder is written, however far it got.
pub struct Outcome {
    pub analysis: Analysis,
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
    let analysis = Analysis::of(run)?;
    if runtime::interrupted() {
        trouble = None;
    }
    let written = write_derived_files(&analysis);
    Ok(Outcome {
        analysis,
        has_page: written.is_ok(),
        trouble: trouble.or(written.err()),
    })
}

fn write_derived_files(analysis: &Analysis) -> Result<()> {
    let folder = &analysis.run().folder;
    store::replace_file(
        &folder.join("summary.json"),
        store::pretty_json(&analysis.summary)?.as_bytes(),
    )?;
    let page = report::render(&Findings::of_run(analysis)?, Format::Html)?;
    store::replace_file(&folder.join("report.html"), page.as_bytes())
}
