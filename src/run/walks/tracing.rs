//! Walks a server along the text of one of its own replies.
//!
//! The steps begin short, so that the server prefills what it had decoded: a fault that comes with
//! the depth of decoding would otherwise agree with itself.

use anyhow::Result;

use super::sender::{SampleWalk, WalkSender};
use super::walker::Walker;
use super::waves::wave_size;
use crate::executor::Ending;
use crate::model::{Response, Walk, WalkKind};
use crate::store::{RunCell, Writer};
use crate::tokens::following::{Course, Said};
use crate::tokens::ties::NEAR_TIE;

const FIRST_STEP: usize = 8;
const LONGEST_STEP: usize = 512;
const MOST_REQUESTS: u64 = 64;
/// No rounding takes a token this many nats down, so the walk has seen enough.
const HOPELESS_NATS: f64 = 8.0;

struct Trace {
    said: Said,
    prompt_ids: Vec<u32>,
    walk: Walk,
    step: usize,
    /// Where the last request began. Asking there again would tell no more.
    asked_at: Option<usize>,
}

impl WalkSender<'_> {
    /// `replies` come with the places of their samples.
    pub fn trace_all(
        &mut self,
        writer: &mut Writer,
        name: &str,
        replies: Vec<(u32, Response)>,
    ) -> Result<Ending> {
        if replies.is_empty() {
            return Ok(Ending::Finished);
        }
        let place = self.batch.due.step.cell;
        let cell = writer.run().cell(place);
        let mut stage = self.batch.progress.stage(
            format!("{}, {name}", cell.cell()),
            Some(replies.len() as u64),
        );
        for group in replies.chunks(wave_size(cell, WalkKind::Reply)) {
            let cell = writer.run().cell(place);
            let (mut members, mut traces) = (Vec::new(), Vec::new());
            for (index, reply) in group {
                let member = self.sample_walk(cell, WalkKind::Reply, *index, None)?;
                if let Some(trace) = begin(cell, &member, reply)? {
                    members.push(member);
                    traces.push(trace);
                }
                stage.advance();
            }
            let (ending, walks) = self.trace(members, traces)?;
            for walk in &walks {
                writer.add_walk(walk)?;
            }
            let is_silent = |walk: &Walk| walk.tokens.iter().all(|token| token.top.is_empty());
            if ending != Ending::Finished || (!walks.is_empty() && walks.iter().all(is_silent)) {
                return Ok(ending);
            }
        }
        Ok(Ending::Finished)
    }

    /// Returns the walks that have ended.
    fn trace(
        &mut self,
        mut members: Vec<SampleWalk>,
        mut traces: Vec<Trace>,
    ) -> Result<(Ending, Vec<Walk>)> {
        let mut ended = Vec::new();
        loop {
            for place in (0..members.len()).rev() {
                if !self.ready_next_step(&mut members[place], &mut traces[place]) {
                    members.remove(place);
                    ended.push(traces.remove(place).walk);
                }
            }
            if members.is_empty() {
                return Ok((Ending::Finished, ended));
            }
            let (ending, replies) = self.wave(&members, 0)?;
            if ending != Ending::Finished {
                return Ok((ending, ended));
            }
            for (place, leg, response) in replies {
                let (member, walk) = (&mut members[place], &mut traces[place].walk);
                walk.failure.clone_from(&response.failure);
                self.take(member, leg, response);
                let step =
                    std::mem::replace(&mut member.walker, Walker::leading(Walk::default(), 0))
                        .finish();
                walk.prompt_tokens = walk.prompt_tokens.or(step.prompt_tokens);
                walk.spent.add(step.spent);
                walk.tokens.extend(step.tokens);
            }
        }
    }

    /// Cuts the walk back to where the reply leaves it, and makes `member` go on from there. Returns
    /// whether there is anything left to ask.
    fn ready_next_step(&mut self, member: &mut SampleWalk, trace: &mut Trace) -> bool {
        let walk = &mut trace.walk;
        if walk.failure.is_some() || walk.spent.requests >= MOST_REQUESTS {
            return false;
        }
        let mut course = trace.said.follow(&walk.tokens, NEAR_TIE).course;
        if let Course::Turns {
            position,
            mut token,
            nats,
        } = course
        {
            self.speller.add_id(&mut token);
            if nats > HOPELESS_NATS || token.id.is_none() {
                return false;
            }
            walk.tokens.truncate(position + 1);
            let turn = &mut walk.tokens[position];
            turn.overruled_by = Some(token).filter(|token| !token.is(&turn.chosen));
            (trace.step, trace.asked_at) = (FIRST_STEP, None);
            course = trace.said.follow(&walk.tokens, NEAR_TIE).course;
        }
        let Course::Open { position } = course else {
            return false;
        };
        let before: Option<Vec<u32>> = walk.tokens[..position]
            .iter()
            .map(|token| token.next_in_text().id)
            .collect();
        let Some(before) = before.filter(|_| trace.asked_at != Some(position)) else {
            return false;
        };
        walk.tokens.truncate(position);
        let ids = [&trace.prompt_ids[..], &before].concat();
        let step = Walk {
            cell: walk.cell.clone(),
            ..Walk::default()
        };
        member.walker = Walker::leading(step, trace.step.min(self.room_after(Some(&ids))));
        member.walker.has_one_leg = true;
        (member.ids, member.shares_cache) = (Some(ids), true);
        (trace.step, trace.asked_at) = ((2 * trace.step).min(LONGEST_STEP), Some(position));
        true
    }
}

/// A trace begins with what the KL pass has found. There is none where our ids would not get the
/// reply that the prompt did, or where the server has given no logprobs.
fn begin(cell: RunCell, member: &SampleWalk, reply: &Response) -> Result<Option<Trace>> {
    let own = member.walker.walk.clone();
    let Some(prompt_ids) = member.ids.clone().filter(|_| member.natural.is_plain()) else {
        return Ok(None);
    };
    if reply
        .usage
        .prompt_tokens
        .is_some_and(|tokens| tokens != prompt_ids.len() as u64)
    {
        return Ok(None);
    }
    let main = cell.walk(WalkKind::Main, own.index)?;
    if main
        .as_ref()
        .is_some_and(|main| main.ids_hash.is_none() || !main.has_text())
    {
        return Ok(None);
    }
    let main = main.unwrap_or_default();
    let stop = [cell.workload().stop.clone(), member.natural.stop()].concat();
    Ok(Some(Trace {
        said: Said::of(reply, stop, cell.hard_limit(own.index.into())),
        prompt_ids,
        walk: Walk {
            tokens: main.tokens,
            prompt_tokens: main.prompt_tokens,
            ..own
        },
        step: FIRST_STEP,
        asked_at: None,
    }))
}
