//! Works through a run's steps. A new run and a resumed one differ only in how much is left.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;

use super::barrier::Barrier;
use super::order::{Step, steps};
use super::setups::Setups;
use super::{Outcome, conclude, scoring, windows};
use crate::backend::Backend;
use crate::config::Settings;
use crate::executor::Ending;
use crate::model::{Cache, Pass};
use crate::progress::Progress;
use crate::servers::Servers;
use crate::store::Writer;
use crate::task::tokenizer::Tokenizer;

pub struct Session<'a> {
    pub writer: Writer,
    pub servers: Servers<'a>,
    pub settings: &'a Settings,
    pub tokenizer: Option<Tokenizer>,
    pub barrier: Option<Barrier>,
    pub retry_failed: bool,
    pub progress: &'a Progress,
}

impl Session<'_> {
    pub fn work(mut self) -> Outcome {
        let mut setups = Setups::default();
        let sent = self.send_all(&mut setups);
        if sent.is_ok() {
            self.servers.running().for_each(|backend| _ = setups.ask(&self.writer, &backend));
            setups.conclude(&mut self.writer.run.manifest, self.tokenizer.as_ref(), self.servers.running().next());
        }
        self.servers.stop_launched();
        for info in &mut self.writer.run.manifest.backends {
            info.gave_up = self.servers.given_up.get(&info.name).cloned();
        }
        let saved = self.writer.save_manifest();
        // Scoring waits until now, so that it never takes a core from a timed pass.
        let scored = scoring::score_new(&mut self.writer, self.progress);
        conclude(self.writer, sent.and(saved).and(scored).err())
    }

    fn send_all(&mut self, setups: &mut Setups) -> Result<()> {
        let manifest = &self.writer.run.manifest;
        let any_launched = manifest.backends.iter().any(|info| self.servers.is_launched(&info.name));
        let mut warmed = HashSet::new();
        for step in steps(manifest, self.settings.profile, any_launched) {
            let name = self.writer.run.manifest.cells[step.cell].cell.backend.clone();
            if self.barrier.is_none() && self.is_done(step) {
                continue;
            }
            let server_round = if step.pass == Pass::Timed { step.round } else { self.writer.run.manifest.rounds - 1 };
            if self.servers.needs_start(&name, server_round) && !self.servers.given_up.contains_key(&name) {
                self.servers
                    .launched_name()
                    .and_then(|name| self.servers.get(name))
                    .iter()
                    .for_each(|backend| _ = setups.ask(&self.writer, backend));
                warmed.retain(|cell: &usize| self.writer.run.manifest.cells[*cell].cell.backend != name);
                if let Err(error) = self.start(&name, server_round) {
                    crate::runtime::check_interrupt()?;
                    self.servers.give_up(&name, &format!("{error:#}"));
                }
            }
            let Some(backend) = self.servers.get(&name) else {
                self.barrier.iter().try_for_each(|barrier| barrier.pass_by(step))?;
                continue;
            };
            match self.take_step(step, &backend, warmed.insert(step.cell))? {
                Ending::Finished => {}
                Ending::Interrupted => anyhow::bail!("interrupted"),
                Ending::BackendDied(why) => {
                    self.servers.give_up(&name, &format!("it stopped answering ({why})"));
                    self.barrier.iter().try_for_each(|barrier| barrier.pass_by(step))?;
                }
            }
        }
        Ok(())
    }

    fn start(&mut self, name: &str, round: u32) -> Result<()> {
        self.servers.start(name, round, self.writer.folder())?;
        let Some(backend) = self.servers.get(name) else { return Ok(()) };
        let run = &mut self.writer.run;
        for info in run.manifest.backends.iter_mut().filter(|info| info.name == name) {
            crate::drivers::check_same_server(info, backend.info())?;
            info.clone_from(backend.info());
        }
        windows::check(run, backend.info())?;
        self.writer.save_manifest()
    }

    fn take_step(&mut self, step: Step, backend: &Arc<Backend>, needs_warm_up: bool) -> Result<Ending> {
        let cache = self.writer.run.manifest.cells[step.cell].cell.cache;
        let before = [needs_warm_up.then_some(Pass::Warmup), (cache == Cache::Warm).then_some(Pass::Prime)];
        for pass in before.into_iter().flatten().chain([step.pass]) {
            let ending = self.send(Step { pass, ..step }, backend)?;
            if ending != Ending::Finished {
                return Ok(ending);
            }
        }
        Ok(Ending::Finished)
    }
}
