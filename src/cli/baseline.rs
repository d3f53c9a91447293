use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::console;
use super::exit::Exit;
use crate::analysis::Analysis;
use crate::model::Pass;
use crate::report::{quoted, quoted_path};
use crate::store;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  paribench baseline reports/nightly --backend vllm --out \
                  baselines/main"
)]
pub struct Baseline {
    /// The run folder
    run: PathBuf,
    /// The folder to make
    #[arg(long, value_name = "BASELINE", required_unless_present = "store")]
    out: Option<PathBuf>,
    /// File it in this store, under the run's label `commit` or else under git's HEAD
    #[arg(long, value_name = "DIR", conflicts_with = "out")]
    store: Option<PathBuf>,
    /// Keep only this backend
    #[arg(long, value_name = "NAME", help_heading = "What to keep")]
    backend: Option<String>,
    /// Keep the logprobs even where the run's own limits do not need them; they are large
    #[arg(long, help_heading = "What to keep")]
    logprobs: bool,
    /// Leave the replies to your own requests readable. By default only their prompts can open them
    #[arg(long, help_heading = "What to keep")]
    with_text: bool,
}

impl Baseline {
    pub fn execute(self) -> Result<Exit> {
        let analysis = Analysis::open(&self.run)?;
        let run = analysis.run();
        ensure!(
            run.shard().count == 1,
            "{} is only one shard; export the merged run",
            run.name()
        );

        ensure!(
            !run.manifest.stop_early,
            "{} was run with --stop-early, so it may lack samples; record the baseline without \
             that",
            run.name()
        );
        let mut kept = analysis.results.iter().filter(|result| {
            self.backend
                .as_ref()
                .is_none_or(|name| *name == result.cell.backend)
        });
        ensure!(
            kept.all(|result| result.is_complete()),
            "{0} has failed or missing requests, so no gate could pass against it; first run \
             `paribench resume {0} --retry-failed`",
            quoted_path(&run.folder)
        );
        ensure!(
            !self.logprobs || run.manifest.has(Pass::LOGPROBS),
            "{} has no logprobs; run it with --logprobs",
            run.name()
        );
        let export = store::Export {
            backend: self.backend.as_deref(),
            logprobs: self.logprobs,
            text: self.with_text,
        };
        let named = self
            .store
            .as_ref()
            .or(self.out.as_ref())
            .context("give --out or --store")?;
        let out = match &self.store {
            Some(folder) => folder.join(store::commit_of(run)?),
            None => named.clone(),
        };
        ensure!(
            self.store.is_none() || !out.exists(),
            "{} holds this commit's baseline already; remove it to record another",
            out.display()
        );
        store::export_baseline(run, export, &out)?;
        if !run.manifest.has(Pass::KL) && run.manifest.greedy {
            console::say(
                "This baseline has no distributions for a gate to judge; record it with --max-kl \
                 auto to have them.",
            );
        }
        let mut command = String::from("paribench run");
        for info in &run.manifest.backends {
            if let Some(url) = &info.url
                && self.backend.as_ref().is_none_or(|name| *name == info.name)
            {
                command += &format!(" --backend {}", quoted(&format!("{}={url}", info.name)));
            }
        }
        console::say(&format!(
            "To gate against it: {command} --baseline {} --gate",
            quoted_path(named)
        ));
        Ok(Exit::Done)
    }
}
