//! A run folder and its servers, for a driver to steer: open, send, score, close.

use std::collections::HashSet;

use anyhow::{Result, anyhow, bail};

use super::barrier::Barrier;
use super::order::{steps, with_preparations};
use super::pass::{Batch, Due, Failed, Step, When};
use super::plan::{Source, more_samples};
use super::prompt_ids::IdsInquiry;
use super::{forecast, scoring, windows};
use crate::config::Settings;
use crate::config::Work;
use crate::executor::Ending;
use crate::model::{Api, Pass};
use crate::progress::{Event, Progress};
use crate::runtime;
use crate::servers::{Servers, check_same_server};
use crate::store::{Run, Writer};
use crate::task::tokenizer::Tokenizer;
use std::rc::Rc;

/// The servers are borrowed, so that they can stay up from one session to the next.
pub struct Session<'a> {
    writer: Writer,
    baseline: Option<Rc<Run>>,
    servers: &'a mut Servers,
    settings: &'a Settings,
    tokenizer: Option<Tokenizer>,
    barrier: Option<Barrier>,
    /// The cells whose server has been warmed up for them since it started.
    warmed: HashSet<usize>,
    prompt_ids: IdsInquiry,
    progress: &'a Progress,
}

impl<'a> Session<'a> {
    pub fn open(
        writer: Writer,
        baseline: Option<Run>,
        servers: &'a mut Servers,
        settings: &'a Settings,
        tokenizer: Option<Tokenizer>,
        barrier: Option<Barrier>,
        progress: &'a Progress,
    ) -> Session<'a> {
        progress.send(Event::TokensAhead(forecast::tokens_ahead(
            writer.run(),
            baseline.as_ref(),
            settings,
        )));
        Session {
            writer,
            baseline: baseline.map(Rc::new),
            servers,
            settings,
            tokenizer,
            barrier,
            warmed: HashSet::new(),
            prompt_ids: IdsInquiry::default(),
            progress,
        }
    }

    pub fn run(&self) -> &Run {
        self.writer.run()
    }

    pub fn launches_servers(&self) -> bool {
        self.servers.launches_any()
    }

    /// Every step of the run, in the order that keeps its comparisons fair.
    pub fn steps(&self) -> Vec<Step> {
        steps(&self.writer.run().manifest, self.servers.launches_any())
    }

    /// Sends what is left of a step, starting and warming up its server first if need be. A server
    /// that cannot be started, or dies, is given up on, and its later steps send nothing.
    pub fn send(&mut self, step: Step, failed: Failed) -> Result<()> {
        self.send_up_to(step, u64::MAX, failed)
    }

    /// Sends only what is left of a step's first `up_to` requests.
    pub fn send_up_to(&mut self, step: Step, up_to: u64, failed: Failed) -> Result<()> {
        let baseline = self.baseline.clone();
        let due = Due {
            step,
            up_to,
            failed,
            baseline: baseline.as_deref(),
            settings: self.settings,
        };
        // Other shards wait for us at every step, even one of which we have nothing to send.
        if self.barrier.is_none() && !due.has_unsent(self.run())? {
            return Ok(());
        }
        let cell = self.writer.run().cell(step.cell).cell().clone();
        self.bring_up(&cell.backend, step)?;
        let Some(backend) = self.servers.get(&cell.backend) else {
            return self.pass_by(step);
        };

        let own = self.run().cell(step.cell);
        if step.pass() == own.answer_pass()
            && own.has(Pass::REPLIES)
            && !own.planned().has_new_replies
        {
            self.writer
                .update_manifest(|manifest| manifest.cells[step.cell].has_new_replies = true)?;
        }
        if [Pass::LOGPROBS, Pass::KL, Pass::TWINS, Pass::REPLIES].contains(&step.pass()) {
            backend.guard_against_logprobs();
        }
        let is_first = self.warmed.insert(step.cell);
        for own in with_preparations(&self.run().manifest, step, is_first) {
            let batch = Batch {
                due: Due { step: own, ..due },
                backend: &backend,
                tokenizer: self.tokenizer.as_ref(),
                barrier: self.barrier.as_ref(),
                progress: self.progress,
            };
            match (own.kind.send)(&batch, &mut self.writer)? {
                Ending::Finished => {}
                Ending::Interrupted => bail!("interrupted"),
                Ending::NotFound(message) => {
                    let advice = match self.run().cell(step.cell).workload().api {
                        Api::Completions => {
                            "if it has only the chat route, pass --api chat; else check its URL \
                             and model=NAME"
                        }
                        Api::Chat => "check its URL and model=NAME",
                    };
                    self.servers.give_up(
                        &cell.backend,
                        &anyhow!("it lacks the route or the model ({message}); {advice}"),
                    );
                    return self.pass_by(step);
                }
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
            Some(barrier) => barrier.pass_by(&step.key()),
            None => Ok(()),
        }
    }

    fn bring_up(&mut self, name: &str, step: Step) -> Result<()> {
        let round = match step.kind.when {
            When::LastRound => self.run().manifest.rounds - 1,
            _ => step.round,
        };
        if !self.servers.needs_start(name, round) {
            return Ok(());
        }
        if let Some(leaving) = self.servers.launched() {
            self.prompt_ids.ask(
                &mut self.writer,
                &leaving,
                self.settings,
                self.tokenizer.as_ref(),
            )?;
        }
        let run = self.writer.run();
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
    pub fn ask_for_prompt_ids(&mut self) -> Result<()> {
        for backend in self.servers.running() {
            self.prompt_ids.ask(
                &mut self.writer,
                &backend,
                self.settings,
                self.tokenizer.as_ref(),
            )?;
        }
        Ok(())
    }

    /// Whether a backend has been given up on. `in_doubt` has it asked first whether it is still
    /// there, which small batches never get to.
    pub fn has_lost(&mut self, name: &str, in_doubt: bool) -> bool {
        if in_doubt
            && self
                .servers
                .get(name)
                .is_some_and(|backend| !backend.is_alive())
        {
            self.servers.give_up(name, &anyhow!("it stopped answering"));
        }
        self.servers.why_given_up(name).is_some()
    }

    /// Ends each of these cells after the number of requests beside it.
    pub fn stop_cells(&mut self, ends: &[(usize, u64)]) -> Result<()> {
        self.writer.update_manifest(|manifest| {
            for &(cell, requests) in ends {
                manifest.cells[cell].stopped_at = Some(requests);
            }
        })
    }

    /// Has the KL pass of a workload take this many samples.
    pub fn walk_more(&mut self, workload: usize, samples: u64) -> Result<()> {
        self.writer.update_manifest(|manifest| {
            for planned in manifest
                .cells
                .iter_mut()
                .filter(|own| own.workload == workload)
            {
                planned.walked = Some(samples);
            }
        })
    }

    /// Doubles the samples of the workload that was made of `work`, as far as it has more.
    pub fn double_samples(&mut self, workload: usize, work: &Work) -> Result<()> {
        let source = Source {
            work,
            settings: self.settings,
            tokenizer: self.tokenizer.as_ref(),
            progress: self.progress,
        };
        let count = self.writer.add_samples(workload, |run, store| {
            more_samples(&source, &run.manifest, &run.samples[workload], store)
        })?;
        self.writer.update_manifest(|manifest| {
            manifest.workloads[workload].doublings += 1;
            for planned in manifest
                .cells
                .iter_mut()
                .filter(|own| own.workload == workload)
            {
                (planned.samples, planned.requests) = (count, Some(count));
            }
        })?;
        let run = self.writer.run();
        for backend in &run.manifest.backends {
            windows::check(run, backend)?;
        }
        Ok(())
    }

    pub fn note(&self, text: String) {
        self.progress.note(text);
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
