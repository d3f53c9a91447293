//! Holds every reply of the candidate that is unlike the baseline's against its own server's tokens.
//! It must follow them, and they must have a tie where the two replies part.

use std::collections::HashSet;

use anyhow::Result;

use super::classes::{Class, DifferingPair};
use crate::analysis::cell::{CellView, RequestFacts};
use crate::analysis::compare::pairing::SamplePairs;
use crate::analysis::reasons::{Departed, Departure};
use crate::model::{Limits, Pass, Response, TokenLogprobs, WalkKind};
use crate::store::Prompts;
use crate::tokens::common_prefix;
use crate::tokens::following::{Course, Said, Traced};

/// A departure of this many widths of a tie is no rounding, even where that flips a mixture's route.
const FAR: f64 = 4.0;

#[derive(Clone, Debug, Default)]
pub struct Replies {
    /// The replies of every round count, and the repeats that fill a load.
    pub compared: u64,
    pub ties: u64,
    /// Neither side has an answer.
    pub without_answer: u64,
    /// These two have the ids of samples.
    pub other_counts: Vec<String>,
    pub untraced: Vec<String>,
    /// The worst of each sample, and the worst first.
    pub departures: Vec<Departure>,
    /// What the tokens make of the pairs that had no class, by the places of the candidate's samples.
    pub classes: Vec<(u32, Class)>,
    width: f64,
}

enum Account {
    Tie,
    Untraced,
    Departs(Departed, f64),
}

/// One reply of each side to one prompt.
struct ReplyPair<'a> {
    sides: [CellView<'a>; 2],
    places: [u32; 2],
    requests: [RequestFacts; 2],
    responses: [Response; 2],
    /// What the logprobs passes of both sides made of these two, if anything.
    classed: Option<DifferingPair>,
}

/// The answered requests of a sample: its first in each round, and its repeats.
fn requests_of(side: CellView, place: u32) -> Vec<RequestFacts> {
    let last = side
        .facts
        .requests
        .last()
        .map_or(0, |request| request.handle.index);
    let indices = (place..=last).step_by(side.samples().len());
    let all = indices.flat_map(|index| side.facts.requests_at(index as usize));
    all.filter(|request| !request.handle.failed)
        .copied()
        .collect()
}

impl Replies {
    /// Two tokens within `width` nats of each other are tied. `class_of` takes the place of one of the
    /// candidate's samples.
    pub fn of(
        sides: [CellView; 2],
        pairs: &SamplePairs,
        class_of: impl Fn(u32) -> Option<DifferingPair>,
        width: f64,
        limits: Limits,
    ) -> Result<Replies> {
        let mut replies = Replies {
            width,
            ..Replies::default()
        };
        for &places in pairs.places() {
            let before = requests_of(sides[0], places[0]);
            let classed = class_of(places[1]);
            let mut seen = HashSet::new();
            for request in requests_of(sides[1], places[1]) {
                let mut partners = before.clone();
                partners.retain(|own| {
                    own.prompt_hash == request.prompt_hash && own.prompt_hash.is_some()
                });
                if partners.is_empty() {
                    continue;
                }
                replies.compared += 1;
                replies.without_answer += u64::from(
                    request.lacks_an_answer && partners.iter().all(|own| own.lacks_an_answer),
                );
                if seen.insert((request.text_hash, request.prompt_tokens)) {
                    replies.add(sides, places, request, &partners, classed, limits)?;
                }
            }
        }
        replies.departures.sort_by(|a, b| b.nats.total_cmp(&a.nats));
        let mut samples = HashSet::new();
        replies
            .departures
            .retain(|own| samples.insert(own.sample.clone()));
        replies.other_counts.dedup();
        replies.untraced.dedup();
        Ok(replies)
    }

    fn add(
        &mut self,
        sides: [CellView; 2],
        places: [u32; 2],
        request: RequestFacts,
        partners: &[RequestFacts],
        classed: Option<DifferingPair>,
        limits: Limits,
    ) -> Result<()> {
        let sample = sides[1].sample_of(places[1].into());
        let counted_otherwise = |own: &RequestFacts| {
            own.prompt_tokens
                .zip(request.prompt_tokens)
                .is_some_and(|(a, b)| a != b)
        };
        if partners.iter().all(counted_otherwise) {
            // A candidate that agrees with the model's tokenizer is not to blame for its baseline.
            let is_right = sides[1]
                .tokenized(places[1])
                .is_some_and(|told| told.checked && told.departure.is_none());
            if !is_right || request.prompt_tokens.map(u64::from) != sample.prompt_tokens {
                self.other_counts.push(sample.id.to_string());
            } else if partners
                .iter()
                .all(|own| own.text_hash != request.text_hash)
            {
                self.untraced.push(sample.id.to_string());
            }
            return Ok(());
        }
        if partners
            .iter()
            .any(|own| own.text_hash == request.text_hash)
        {
            return Ok(());
        }
        let response = sides[1].run.response(request.handle)?;
        let (text, mut nearest) = (response.full_text(), Vec::new());
        for partner in partners {
            nearest.push((*partner, sides[0].run.response(partner.handle)?));
        }
        nearest.sort_by_cached_key(|(_, own)| {
            std::cmp::Reverse(common_prefix(&own.full_text(), &text))
        });
        let (partner, theirs) = nearest.swap_remove(0);
        let pair = ReplyPair {
            sides,
            places,
            requests: [partner, request],
            responses: [theirs, response],
            classed: classed.filter(|pair| pair.handles[1].line == request.handle.line),
        };
        let account = pair.account(self.width, limits)?;
        if pair
            .classed
            .is_some_and(|own| own.class == Class::Unexplained && !own.calls_differ)
        {
            match account {
                // A fault widens the ties too, so this class keeps to the tolerance.
                Account::Tie
                    if matches!(pair.account(limits.tie_tolerance(), limits)?, Account::Tie) =>
                {
                    self.classes.push((places[1], Class::Tie))
                }
                Account::Departs(Departed::OwnTokens(_) | Departed::OtherReply, _)
                    if limits.max_diverged.is_none() =>
                {
                    self.classes.push((places[1], Class::Diverged))
                }
                _ => {}
            }
        }
        match account {
            Account::Tie => self.ties += 1,
            Account::Untraced => self.untraced.push(sample.id.to_string()),
            Account::Departs(how, nats) => self.departures.push(Departure {
                sample: sample.id.to_string(),
                how,
                nats,
            }),
        }
        Ok(())
    }

    /// One departure only keeps a gate from passing, since it could be a rare accident of rounding.
    pub fn show_a_fault(&self) -> bool {
        let is_far = |own: &&Departure| {
            own.nats > FAR * self.width && !matches!(own.how, Departed::BaselinesTokens(_))
        };
        self.departures.iter().filter(is_far).count() >= 2
    }
}

/// Where a reply leaves the likeliest tokens furthest, and by how many nats.
fn furthest(followed: &Traced) -> (usize, f64) {
    let left = match followed.course {
        Course::Turns { position, nats, .. } => (position, nats),
        Course::Strays { position, .. } => (position, f64::INFINITY),
        _ => return followed.worst,
    };
    if left.1 > followed.worst.1 {
        left
    } else {
        followed.worst
    }
}

impl ReplyPair<'_> {
    fn account(&self, width: f64, limits: Limits) -> Result<Account> {
        let class = self.classed.map(|pair| pair.class);
        if class == Some(Class::Setup) {
            return Ok(Account::Untraced);
        }
        let (said, tokens) = ([self.said(0), self.said(1)], self.trace(1)?);
        let followed = said.each_ref().map(|said| said.follow(&tokens, width));
        let (position, nats) = furthest(&followed[1]);
        let found = match (class, self.classed.and_then(|pair| pair.shift)) {
            _ if nats > width => Account::Departs(Departed::OwnTokens(position), nats),
            // That limit counts these.
            (Some(_), _) if limits.max_diverged.is_some() => Account::Untraced,
            (Some(Class::Parser), _) => Account::Departs(Departed::OtherText, f64::INFINITY),
            (Some(Class::Diverged), Some(shift)) if shift > width => {
                Account::Departs(Departed::OtherReply, shift)
            }
            (Some(Class::Tie | Class::Diverged), _) => Account::Tie,
            _ => parting(&said, &followed, width),
        };
        // Then the fault may be the baseline's, or tokens may not tell of these replies at all.
        if let Account::Departs(..) = found {
            let (position, nats) = furthest(&said[0].follow(&self.trace(0)?, width));
            if nats > width {
                return Ok(Account::Departs(Departed::BaselinesTokens(position), nats));
            }
        }
        Ok(found)
    }

    fn said(&self, side: usize) -> Said {
        let (cell, place) = (self.sides[side], self.places[side].into());
        let mut stop = cell.workload().stop.clone();
        // The two sides have one prompt, and an exported baseline has none.
        let candidate = self.sides[1];
        if candidate.workload().whole_messages
            && let Ok(prompts) = Prompts::open(&candidate.run.folder)
            && let Ok(body) = prompts.read(candidate.sample_of(self.places[1].into()))
        {
            stop.extend(body.prompt.iter().flat_map(|prompt| prompt.stop()));
        }
        Said::of(&self.responses[side], stop, cell.hard_limit(place))
    }

    /// A side's own candidates after this prompt, as far along its reply as it was asked for them.
    fn trace(&self, side: usize) -> Result<Vec<TokenLogprobs>> {
        let (cell, place, request) = (self.sides[side], self.places[side], self.requests[side]);
        let walk = |kind| {
            let is_unchanged = request.prompt_hash == cell.sample_of(place.into()).prompt_hash;
            let counted = request.prompt_tokens.map(u64::from);
            let walk = cell.walk(kind, place)?.filter(|walk| {
                is_unchanged
                    && walk.has_text()
                    && walk.prompt_tokens.zip(counted).is_none_or(|(a, b)| a == b)
            });
            anyhow::Ok(walk.map(|walk| walk.tokens))
        };
        if let Some(tokens) = walk(WalkKind::Reply)? {
            return Ok(tokens);
        }
        if let Some(handle) = cell.handle(Pass::LOGPROBS, 0, place.into())
            && cell.run.record(handle)?.prompt_hash == request.prompt_hash
        {
            let tokens = cell.run.response_with_logprobs(handle)?.logprobs;
            if !tokens.is_empty() {
                return Ok(tokens);
            }
        }
        // A grammar or a parser may stand between a whole message and its prompt's ids.
        if cell.workload().whole_messages {
            return Ok(Vec::new());
        }
        Ok(walk(WalkKind::Main)?.unwrap_or_default())
    }
}

/// Why two replies differ, given how each follows the candidate's tokens.
fn parting(said: &[Said; 2], followed: &[Traced; 2], width: f64) -> Account {
    let tokens = followed[0].tokens().min(followed[1].tokens());
    let is_blind = followed
        .iter()
        .any(|own| own.has_blind_tie || own.course == Course::Unknown);
    let [before, after] = [0, 1].map(|side| followed[side].text_of(&said[side], tokens));
    if before != after && !is_blind {
        return Account::Departs(Departed::OtherText, f64::INFINITY);
    }
    match (&followed[0].course, &followed[1].course) {
        // The candidate has left these tokens at a tie, and they say nothing of what came after.
        (_, Course::Turns { .. }) if followed[1].tokens() <= followed[0].tokens() => Account::Tie,
        (Course::Turns { nats, .. }, _) if *nats <= width => Account::Tie,
        (Course::Turns { .. } | Course::Strays { .. }, _) => {
            Account::Departs(Departed::OtherReply, furthest(&followed[0]).1)
        }
        (Course::Ends, _)
            if said[0].ends_by_itself()
                && followed[1].goes_on_after(&said[1], tokens)
                && !is_blind =>
        {
            Account::Departs(Departed::PastItsEnd, f64::INFINITY)
        }
        (Course::Ends, Course::Ends) if !is_blind && said.iter().all(|own| !own.has_calls) => {
            Account::Tie
        }
        _ => Account::Untraced,
    }
}
