use std::path::PathBuf;

use anyhow::Result;

use super::backends_again::BackendsAgain;
use super::console;
use super::exit::Exit;
use super::output::Output;
use crate::model::Explanation;
use crate::report::Format;
use crate::{drivers, report};

#[derive(clap::Args)]
#[command(
    after_help = "For a stored baseline, --backend baseline=URL gives a live server of the same \
                  build.\n\nExample:\n  paribench explain reports/nightly"
)]
pub struct Explain {
    /// The run folder of a gate that did not pass
    run: PathBuf,
    #[command(flatten)]
    servers: BackendsAgain,
    #[command(flatten)]
    output: Output,
}

impl Explain {
    pub fn execute(self) -> Result<Exit> {
        self.output.check()?;
        // A format that has no form for it is refused before anything is sent.
        report::explanation(&Explanation::default(), self.output.format)?;
        let (suite, flags) = (self.servers.suite.as_deref(), self.servers.flags());
        let found = drivers::explain(&self.run, suite, &flags, &console::progress())?;
        self.output
            .append_to_summary(|| report::explanation(&found, Format::Markdown))?;
        console::print(&report::explanation(&found, self.output.format)?)?;
        console::say(&format!(
            "The bug report is in {}.",
            report::quoted_path(&self.run.join("explain.md"))
        ));
        Ok(Exit::Done)
    }
}
