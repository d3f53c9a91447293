//! The requests that a run sent, made again from its folder as `curl` commands.

use anyhow::{Context, Result};

use super::pass::{Step, TOP_LOGPROBS};
use super::passes::kind_of;
use super::requests::RequestMaker;
use crate::backend::{Backend, CacheUse, Request};
use crate::config::Settings;
use crate::model::Pass;
use crate::model::{Prompt, SampleBody, WalkKind};
use crate::store::{Handle, RunCell};
use crate::{backend, config};

pub struct Replay<'a> {
    cell: RunCell<'a>,
    backend: Backend,
    settings: Settings,
}

impl<'a> Replay<'a> {
    pub fn of(cell: RunCell<'a>) -> Result<Replay<'a>> {
        let flags = config::stored_flags(cell.run)?;
        let settings = Settings::of(&flags);
        let spec = flags
            .backend
            .iter()
            .find(|spec| spec.name == cell.cell().backend);
        let (spec, info) = spec
            .zip(cell.backend())
            .context("its answers were imported")?;
        Ok(Replay {
            cell,
            backend: backend::restore(spec, info, &settings.sampling)?,
            settings,
        })
    }

    /// The request that got the answer in `handle`.
    pub fn answer(&self, handle: Handle, body: SampleBody) -> Result<String> {
        let (cell, record) = (self.cell, self.cell.run.record(handle)?);
        // The KL pass leaves no salt in a record.
        if cell.was_answered_by_ids() && record.salt.is_none() && self.went_as_ids(handle.index)? {
            let limit = cell.sample_of(record.index).max_tokens;
            return self.by_ids(body, &[], limit, &cell.workload().stop);
        }
        // Leftovers are stored as the timed pass that they stand in for.
        let pass = if record.pass == Pass::TIMED && cell.has(Pass::LEFTOVERS) {
            Pass::LEFTOVERS
        } else {
            record.pass
        };
        let step = Step {
            cell: cell.index,
            kind: kind_of(pass)?,
            round: record.round,
        };
        let maker = RequestMaker::new(cell.run, step, &self.backend, &self.settings, None);
        let salt = record.salt.unwrap_or_else(|| maker.salt_of(record.index));
        let (_, request) = maker.request(body, record.index, salt)?;
        Ok(self.backend.curl(&request))
    }

    /// A request for the one token at `position` of the text that the KL pass followed.
    pub fn one_token(&self, index: u32, position: usize, body: SampleBody) -> Result<String> {
        let walk = self.cell.walk(WalkKind::Main, index)?.unwrap_or_default();
        let before: Option<Vec<u32>> = walk
            .tokens
            .iter()
            .take(position)
            .map(|own| own.next_in_text().id)
            .collect();
        match before {
            Some(before) if walk.ids_hash.is_some() => self.by_ids(body, &before, 1, &[]),
            _ => anyhow::bail!("the server takes no token ids, so it cannot be put on that token"),
        }
    }

    fn went_as_ids(&self, index: u32) -> Result<bool> {
        let walk = self.cell.walk(WalkKind::Main, index)?;
        Ok(walk.is_some_and(|walk| walk.ids_hash.is_some()))
    }

    fn by_ids(
        &self,
        body: SampleBody,
        reply_so_far: &[u32],
        limit: u64,
        stop: &[String],
    ) -> Result<String> {
        let workload = self.cell.workload();
        let api = body.prompt.as_ref().map_or(workload.api, Prompt::api);
        let mut ids = body.ids.context("the run has no ids of the prompt")?;
        ids.extend(reply_so_far);
        let prompt = Prompt::ids(ids);
        let request = Request {
            stop,
            stop_after_reasoning: self.cell.planned().thinks,
            keep_tokens: &workload.keep_tokens,
            cache: CacheUse::Never(crate::seed::hash(crate::runtime::unix_micros().to_string())),
            logprobs: Some(TOP_LOGPROBS),
            ..Request::greedy(&prompt, limit)
        };
        Ok(self
            .backend
            .curl(&self.backend.prepare_by_ids(&request, api, false)?))
    }
}
