//! Sends the requests of one pass to a server that is up, and stores their records.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::barrier::Barrier;
use super::lengths;
use super::pass::{PassKind, SMALL_WAVE, Step};
use super::requests::{RequestLabel, RequestMaker};
use super::unsent::Unsent;
use crate::backend::{self, Backend};
use crate::config::Settings;
use crate::executor::{self, Ending, Pacing};
use crate::model::{
    Cache, Cell, CountSource, Counters, Load, Pass, PassLog, Record, Response, Shard,
};
use crate::progress::Progress;
use crate::store::{Prompts, Run, Writer};
use crate::task::tokenizer::Tokenizer;

pub struct Batch<'a> {
    pub step: Step,
    pub backend: &'a Arc<Backend>,
    pub settings: &'a Settings,
    pub tokenizer: Option<&'a Tokenizer>,
    pub barrier: Option<&'a Barrier>,
    pub progress: &'a Progress,
}

/// What was begun just before the clock started, and must be ended after.
#[derive(Default)]
struct Begun {
    counters: Option<Counters>,
    profile: bool,
}

impl Batch<'_> {
    pub fn send(
        &self,
        unsent: Unsent,
        baseline: Option<&Run>,
        writer: &mut Writer,
    ) -> Result<Ending> {
        let Batch { step, backend, .. } = *self;
        let run = writer.run();
        let (cell, shard) = (run.cell(step.cell).cell().clone(), run.shard());
        let is_untimed = step.pass == Pass::Timed && run.cell(step.cell).is_one_pass();
        let mut maker = RequestMaker::new(run, step, backend, self.settings);
        let prompts = Prompts::open(&run.folder)?;
        if step.pass == Pass::Timed && run.cell(step.cell).is_equal_work() {
            maker.force_lengths(lengths::of_baseline(run.cell(step.cell), baseline)?);
        }
        let pacing = self.pacing(cell.load, shard, unsent.time_left);
        let mut stage = match unsent.count {
            Some(0) => None,
            count => Some(self.progress.stage(self.label(&cell), count)),
        };

        let mut begun = Begun::default();
        let jobs = unsent
            .requests
            .filter(|(index, _)| maker.can_make(*index))
            .map(|(index, due)| maker.job(&prompts, index, due));
        let store = |label: RequestLabel, mut response: Response| {
            self.estimate_output_tokens(&mut response);
            response
                .logprobs
                .retain(|token| token.chosen.logprob.is_finite());
            // The few answers that the KL pass left would give speeds that stand for nothing.
            if is_untimed {
                response.timing = None;
            }
            if let Some(stage) = &mut stage {
                stage.spend(label.tokens);
            }
            let record = Record {
                cell: cell.clone(),
                round: step.round,
                pass: step.pass,
                index: label.index,
                sample: label.sample,
                prompt_hash: label.prompt_hash,
                salt: label.salt,
                response,
            };
            writer.add_record(&record)?;
            Ok(())
        };
        let executed = executor::execute(
            backend,
            pacing,
            jobs,
            |turn| maker.job(&prompts, turn.index, turn.due),
            || self.begin(&cell, shard, &mut begun),
            store,
        );
        drop(stage);

        if begun.profile {
            let _stage = self
                .progress
                .stage(format!("{} is writing its profile", backend.name()), None);
            backend.stop_profile()?;
        }
        let (ending, client) = executed?;
        if PassKind::of(step.pass).logged {
            let mut counters = Counters::default();
            if let Some(before) = begun.counters
                && let Some(after) = backend.counters()
            {
                counters = backend::growth(&before, &after);
            }
            writer.add_pass(PassLog {
                cell,
                round: step.round,
                complete: ending == Ending::Finished,
                client,
                counters,
            })?;
        }
        Ok(ending)
    }

    fn pacing(&self, load: Load, shard: Shard, duration: Option<Duration>) -> Pacing {
        let mut slots = shard.slots(&load);
        let has_schedule = match load {
            Load::Trace { .. } => self.step.pass == Pass::Timed,
            _ => !PassKind::of(self.step.pass).preparatory,
        };
        if load.is_scheduled() && !has_schedule {
            // Without its schedule, a rate would send everything at once.
            slots.get_or_insert(SMALL_WAVE as usize);
        }
        let in_batches = matches!(load, Load::Batches(_));
        let stagger = if in_batches {
            Duration::ZERO
        } else {
            self.settings.stagger
        };
        Pacing {
            slots,
            in_batches,
            stagger,
            duration,
            timeouts: self.settings.timeouts,
        }
    }

    /// Runs when the first requests are ready, just before the clock starts.
    fn begin(&self, cell: &Cell, shard: Shard, begun: &mut Begun) -> Result<()> {
        let kind = PassKind::of(self.step.pass);
        if kind.preparatory {
            return Ok(());
        }
        if cell.cache == Cache::Flush {
            if let Some(barrier) = self.barrier {
                barrier.wait_to_flush(self.step)?;
            }
            if shard.index == 0 {
                self.backend.flush_cache()?;
            }
        }
        if kind.logged {
            begun.counters = self.backend.counters();
        }
        if let Some(barrier) = self.barrier {
            barrier.wait_to_start(self.step)?;
        }
        if kind.profiled {
            self.backend
                .start_profile(self.settings.profile_dir.as_deref())?;
            begun.profile = true;
        }
        Ok(())
    }

    fn label(&self, cell: &Cell) -> String {
        match (self.step.pass, self.settings.rounds) {
            (Pass::Timed, 1) => cell.to_string(),
            (Pass::Timed, rounds) => format!("{cell}, round {} of {rounds}", self.step.round + 1),
            (pass, _) => format!("{cell}, {}", PassKind::of(pass).name),
        }
    }

    /// Each chunk holds at least one token, and text can be encoded in fewer tokens than it was
    /// generated in. So both are lower bounds, and the greater is the better estimate.
    fn estimate_output_tokens(&self, response: &mut Response) {
        if response.usage.output_source != CountSource::Chunks {
            return;
        }
        let Some(tokenizer) = self.tokenizer.and_then(Tokenizer::local) else {
            return;
        };
        let Ok(ids) =
            tokenizer.encode(&format!("{}{}", response.reasoning, response.output), false)
        else {
            return;
        };
        if Some(ids.len() as u64) >= response.usage.output_tokens {
            response.usage.output_tokens = Some(ids.len() as u64);
            response.usage.output_source = CountSource::Tokenizer;
        }
    }
}
