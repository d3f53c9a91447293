//! A run folder and its servers, for a driver to steer: open, send, score, close.

use std::collections::HashSet;

use anyhow::{Result, anyhow, bail};

use super::barrier::Barrier;
use super::batch::Batch;
use super::order::steps;
use super::pass::Step;
use super::prompt_ids::PromptIds;
use super::unsent::{Failed, has_unsent, unsent};
use super::{scoring, windows};
use crate::config::Settings;
use crate::executor::Ending;
use crate::model::{Cache, Pass};
use crate::progress::Progress;
use crate::runtime;
use crate::servers::{Servers, check_same_server};
use crate::store::Writer;
use crate::task::tokenizer::Tokenizer;

/// The servers are borrowed, so that they can stay up from one session to the next.
pub struct Session<'a> {
    writer: Writer,
    servers: &'a mut Servers,
    settings: &'a Settings,
    tokenizer: Option<Tokenizer>,
    barrier: Option<Barrier>,
    /// The cells whose server has been warmed up for them since it started.
    warmed: HashSet<usize>,
    prompt_ids: PromptIds,
    progress: &'a Progress,
}

impl<'a> Session<'a> {
    pub fn open(
        writer: Writer,
        servers: &'a mut Servers,
        settings: &'a Settings,
        tokenizer: Option<Tokenizer>,
        barrier: Option<Barrier>,
        progress: &'a Progress,
    ) -> Session<'a> {
        Session {
            writer,
            servers,
            settings,
            tokenizer,
            barrier,
            warmed: HashSet::new(),
            prompt_ids: PromptIds::default(),
            progress,
        }
    }

    /// Every step of the run, in the order that keeps its comparisons fair.
    pub fn steps(&self) -> Vec<Step> {
        steps(
            &self.writer.run().manifest,
            self.settings.profile,
            self.servers.launches_any(),
        )
    }

    /// Sends what is left of a step, starting and warming up its server first if need be. A server
    /// that cannot be started, or dies, is given up on, and its later steps send nothing.
    pub fn send(&mut self, step: Step, failed: Failed) -> Result<()> {
        // Other shards wait for us at every step, even one of which we have nothing to send.
        if self.barrier.is_none() && !has_unsent(self.writer.run(), self.settings, step, failed)? {
            return Ok(());
        }
        let cell = self.writer.run().cell(step.cell).cell().clone();
        self.bring_up(&cell.backend, step)?;
        let Some(backend) = self.servers.get(&cell.backend) else {
            return self.pass_by(step);
        };

        let mut passes = Vec::new();
        if self.warmed.insert(step.cell) {
            passes.push(Pass::Warmup);
        }
        if cell.cache == Cache::Warm {
            passes.push(Pass::Prime);
        }
        passes.push(step.pass);

        for pass in passes {
            let batch = Batch {
                step: Step { pass, ..step },
                backend: &backend,
                settings: self.settings,
                tokenizer: self.tokenizer.as_ref(),
                barrier: self.barrier.as_ref(),
                progress: self.progress,
            };
            let requests = unsent(self.writer.run(), self.settings, batch.step, failed)?;
            match batch.send(requests, &mut self.writer)? {
                Ending::Finished => {}
                Ending::Interrupted => bail!("interrupted"),
                Ending::BackendDied(why) => {
                    self.servers
                        .give_up(&cell.backend, &anyhow!("it stopped answering ({why})"));
                    return self.pass_by(step);
                }
            }
        }
        Ok(())
    }

    fn pass_by(&self, step: Step) -> Result<()> {
        match &self.barrier {
            Some(barrier) => barrier.pass_by(step),
            None => Ok(()),
        }
    }

    fn bring_up(&mut self, name: &str, step: Step) -> Result<()> {
        let run = self.writer.run();
        // Untimed passes use the server of the last round.
        let round = if step.pass == Pass::Timed {
            step.round
        } else {
            run.manifest.rounds - 1
        };
        if !self.servers.needs_start(name, round) {
            return Ok(());
        }
        if let Some(leaving) = self.servers.launched() {
            self.prompt_ids.ask(run, &leaving);
        }
        self.warmed
            .retain(|cell| run.cell(*cell).cell().backend != name);
        if let Err(error) = self.start(name, round) {
            runtime::check_interrupt()?;
            self.servers.give_up(name, &error);
        }
        Ok(())
    }

    fn start(&mut self, name: &str, round: u32) -> Result<()> {
        self.servers.start(name, round, &self.writer.run().folder)?;
        let Some(backend) = self.servers.get(name) else {
            return Ok(());
        };
        if let Some(before) = self.writer.run().manifest.backend(name) {
            check_same_server(before, backend.info())?;
        }
        self.writer.update_manifest(|manifest| {
            for info in &mut manifest.backends {
                if info.name == name {
                    info.clone_from(backend.info());
                }
            }
        })?;
        windows::check(self.writer.run(), backend.info())
    }

    /// Asks the servers what reports will need of them, so that those need no server.
    pub fn explain_prompt_counts(&mut self) -> Result<()> {
        let running = self.servers.running();
        for backend in &running {
            self.prompt_ids.ask(self.writer.run(), backend);
        }
        let found = self.prompt_ids.mismatches(
            &self.writer.run().manifest,
            self.tokenizer.as_ref(),
            running.first(),
        );
        self.writer.update_manifest(|manifest| {
            for mismatch in found {
                if !manifest.prompt_mismatches.contains(&mismatch) {
                    manifest.prompt_mismatches.push(mismatch);
                }
            }
        })
    }

    pub fn stop_servers(&mut self) {
        self.servers.stop_launched();
    }

    /// Scores the answers that have no score yet. Call it between batches, so that it takes no core
    /// from a timed one.
    pub fn score(&mut self) -> Result<()> {
        scoring::score_new(&mut self.writer, self.progress)
    }

    /// Returns the folder, and whether the last of the manifest could be stored.
    pub fn close(mut self) -> (Writer, Result<()>) {
        let saved = self.writer.update_manifest(|manifest| {
            for info in &mut manifest.backends {
                info.gave_up = self.servers.why_given_up(&info.name);
            }
        });
        (self.writer, saved)
    }
}
