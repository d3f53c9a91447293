//! For replies that differ where the gate's logprobs did not: is it the prompt, or the text?

use anyhow::Result;

use super::causes::Observed;
use super::conditions::find_condition;
use super::lab::Lab;
use super::query::{
    BASELINE, BothHeard, CANDIDATE, Condition, Heard, Query, Wanted, Wording, wanting,
};
use super::witness::{Witness, shrink};
use crate::model::{Response, Token, TokenLogprobs};
use crate::stats::mean;
use crate::tokens::following::{Course, Said};
use crate::tokens::{is_end, kl};
use crate::wording::counted;

/// What sets two replies to one prompt apart.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Parting {
    AtTies,
    /// A side's reply does not follow the tokens that it gives with logprobs, for no reason that we see.
    WithoutLogprobs,
    /// The distributions differ even after the same ids.
    InLogprobs,
    InText,
    InPrompt,
}

/// The bounds of this pair of servers' rounding.
#[derive(Clone, Copy)]
pub struct Rounding {
    /// Tokens within this many nats of each other may change places.
    pub tie: f64,
    /// The most KL that it gives a prompt.
    pub kl: f64,
}

/// What is left to do.
pub enum RepliesFound {
    Done(Option<Witness>),
    OtherLogprobs,
}

struct Hearing {
    parting: Parting,
    /// How many of the queries part so.
    count: u64,
    odd_side: Option<usize>,
    was_sent_by_ids: bool,
    witness: Witness,
}

struct Judge {
    stop: Vec<String>,
    rounding: Rounding,
}

fn mean_kl(a: &Heard, b: &Heard) -> Option<f64> {
    kl::compare(&a.response.logprobs, &b.response.logprobs).mean()
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

impl Judge {
    fn course(&self, query: &Query, reply: &Response, tokens: &[TokenLogprobs]) -> Course {
        let mut stop = self.stop.clone();
        if let Wording::AsWritten(body) = &query.wording {
            stop.extend(body.prompt.iter().flat_map(|prompt| prompt.stop()));
        }
        Said::of(reply, stop, None)
            .follow(tokens, self.rounding.tie)
            .course
    }

    fn has_tie(&self, tokens: &[TokenLogprobs]) -> bool {
        tokens.iter().any(|token| match &token.top[..] {
            [first, second, ..] => first.logprob - second.logprob <= self.rounding.tie,
            _ => false,
        })
    }

    /// Whether a reply is unlike the `traced` one, with no tie to account for it.
    fn leaves(&self, query: &Query, reply: &Response, traced: &Response) -> bool {
        if traced.logprobs.is_empty()
            || !reply.is_ok()
            || reply.message(true) == traced.message(true)
        {
            return false;
        }
        match self.course(query, reply, &traced.logprobs) {
            Course::Turns { nats, .. } => nats > self.rounding.tie,
            Course::Strays { .. } => true,
            Course::Open { .. } if traced.finish != reply.finish => true,
            _ => !self.has_tie(&traced.logprobs),
        }
    }

    /// Whether a reply is the text of these tokens up to their first tie that it turns at, but for
    /// pieces that are left out, spaces or its end. A model that picks another token does not come back so.
    fn is_clipped(&self, reply: &Response, tokens: &[TokenLogprobs]) -> bool {
        let text = without_spaces(&reply.full_text());
        let (mut rest, mut left_out, mut kept_after) = (text.as_str(), 0, 0);
        for token in tokens {
            let piece = without_spaces(&token.chosen.text);
            let is_taken = |other: &Token| {
                token.top[0].logprob - other.logprob <= self.rounding.tie
                    && rest.starts_with(&without_spaces(&other.text))
            };
            match rest.strip_prefix(&piece) {
                _ if rest.is_empty() => break,
                _ if piece.is_empty() || is_end(&token.chosen) => {}
                Some(after) => (rest, kept_after) = (after, kept_after + usize::from(left_out > 0)),
                None if token.top.iter().any(is_taken) => break,
                None => left_out += 1,
            }
        }
        left_out == 0 || kept_after >= left_out.max(2)
    }

    /// Whether a reply's text is not that of the tokens that came with it.
    fn belies_its_tokens(&self, query: &Query, traced: &Response) -> bool {
        !traced.logprobs.is_empty()
            && traced.tool_calls.is_empty()
            && matches!(
                self.course(query, traced, &traced.logprobs),
                Course::Strays { .. }
            )
    }

    /// `by_ids` is the KL after the same ids, if they could be sent.
    fn parting(
        &self,
        query: &Query,
        plain: [&Heard; 2],
        traced: [&Heard; 2],
        by_ids: Option<f64>,
    ) -> (Parting, Option<usize>) {
        let [ours, theirs] = plain.map(|own| own.response.usage.prompt_tokens);
        let as_written = mean_kl(traced[BASELINE], traced[CANDIDATE]);
        let is_other = |kl: Option<f64>| kl > Some(self.rounding.kl);
        if ours
            .zip(theirs)
            .is_some_and(|(ours, theirs)| ours != theirs)
            && !is_other(by_ids)
        {
            return (Parting::InPrompt, None);
        }
        if is_other(by_ids.or(as_written)) {
            return (Parting::InLogprobs, None);
        }
        if is_other(as_written) && as_written > by_ids.map(|kl| 10.0 * kl) {
            return (Parting::InPrompt, None);
        }
        let [ours, theirs] = traced.map(|own| &own.response);
        let belies = [ours, theirs].map(|own| self.belies_its_tokens(query, own));
        if belies[BASELINE] != belies[CANDIDATE] && ours.message(true) != theirs.message(true) {
            return (Parting::InText, belies.iter().position(|own| *own));
        }
        let picks = ours.logprobs.iter().zip(&theirs.logprobs);
        if picks.len() > 0
            && picks.clone().all(|(a, b)| a.chosen.is(&b.chosen))
            && self.leaves(query, theirs, ours)
        {
            return (Parting::InText, None);
        }
        for side in [CANDIDATE, BASELINE] {
            let (reply, own) = (&plain[side].response, &traced[side].response);
            if self.leaves(query, reply, own) {
                let is_text = self.is_clipped(reply, &own.logprobs);
                return (
                    if is_text {
                        Parting::InText
                    } else {
                        Parting::WithoutLogprobs
                    },
                    Some(side),
                );
            }
        }
        (Parting::AtTies, None)
    }

    /// Sends each query as users do, with logprobs, and as ids. The gravest way of parting stands for all.
    fn hear(&self, lab: &mut Lab, queries: &[Query]) -> Result<Hearing> {
        let plain_queries = wanting(queries, Wanted::Reply);
        let plain = lab.ask_both(&plain_queries, Condition::Alone)?;
        let traced = lab.ask_both(&wanting(queries, Wanted::Logprobs), Condition::Alone)?;
        let same_ids: Option<Vec<Query>> = queries.iter().map(as_ids).collect();
        let heard = lab.ask_both(&same_ids.unwrap_or_default(), Condition::Alone)?;
        let by_ids = mean(&Vec::from_iter(
            heard[BASELINE]
                .iter()
                .zip(&heard[CANDIDATE])
                .filter_map(|(a, b)| mean_kl(a, b)),
        ));
        let mut partings = Vec::new();
        for (place, query) in queries.iter().enumerate() {
            let at =
                |all: &'_ BothHeard| [all[BASELINE][place].clone(), all[CANDIDATE][place].clone()];
            let mut found =
                self.parting(query, at(&plain).each_ref(), at(&traced).each_ref(), by_ids);
            if let (Parting::WithoutLogprobs, Some(side)) = found {
                let whole = lab
                    .ask(
                        side,
                        &wanting(&queries[place..=place], Wanted::UnstreamedReply),
                        Condition::Alone,
                    )?
                    .remove(0);
                if whole.response.is_ok()
                    && whole.response.message(true) == traced[side][place].response.message(true)
                {
                    found.0 = Parting::InText;
                }
            }
            partings.push(found);
        }
        let (parting, odd_side) =
            partings
                .iter()
                .copied()
                .fold((Parting::AtTies, None), |worst, own| {
                    if own.0 > worst.0 { own } else { worst }
                });
        let mut witness = Witness {
            queries: Vec::new(),
            condition: Condition::Alone,
            heard: BothHeard::default(),
        };
        for place in (0..queries.len()).filter(|place| partings[*place].0 == parting) {
            witness.queries.push(plain_queries[place].clone());
            for side in [BASELINE, CANDIDATE] {
                witness.heard[side].push(plain[side][place].clone());
            }
        }
        Ok(Hearing {
            parting,
            count: witness.queries.len() as u64,
            odd_side,
            was_sent_by_ids: by_ids.is_some(),
            witness,
        })
    }
}

fn as_ids(query: &Query) -> Option<Query> {
    let Wording::AsWritten(body) = &query.wording else {
        return None;
    };
    Some(Query {
        wording: Wording::Ids(body.ids.clone()?),
        wants: Wanted::Logprobs,
        ..query.clone()
    })
}

pub fn examine(
    lab: &mut Lab,
    seen: &mut Observed,
    queries: &[Query],
    rounding: Rounding,
) -> Result<RepliesFound> {
    let judge = Judge {
        stop: lab.cells[CANDIDATE].workload().stop.clone(),
        rounding,
    };
    let first = judge.hear(lab, queries)?;
    let parting = first.parting;
    if parting == Parting::InLogprobs {
        return Ok(RepliesFound::OtherLogprobs);
    }
    if parting == Parting::AtTies {
        seen.note(
            "alone",
            Some(false),
            "Alone and cold, the replies are the same or part at ties.",
        );
        let leaves = |query: &Query, heard: &Heard, [own, _]: [&Heard; 2]| {
            Some(f64::from(judge.leaves(
                query,
                &heard.response,
                &own.response,
            )))
        };
        return find_condition(lab, seen, &first.witness.queries, 1.0, &leaves)
            .map(RepliesFound::Done);
    }
    seen.comes_again = true;
    let differ = format!(
        "Alone and cold, the replies to {} of {} differ",
        first.count,
        counted(queries.len() as u64, "sample")
    );
    if judge.hear(lab, &first.witness.queries)?.parting != parting {
        seen.note(
            "alone",
            None,
            differ + ", but a second try did not repeat how.",
        );
        return Ok(RepliesFound::Done(Some(first.witness)));
    }
    seen.note("alone", Some(true), differ + ", and did so twice.");
    match (first.was_sent_by_ids, parting) {
        (false, _) => seen.note(
            "same ids",
            None,
            "The two sides could not be compared after the same token ids.",
        ),
        (true, Parting::InPrompt) => seen.note(
            "same ids",
            Some(false),
            "After the same token ids, the two sides differ only by rounding.",
        ),
        (true, _) => seen.note(
            "same ids",
            Some(false),
            "The prompts are alike, and the logprobs differ only by rounding.",
        ),
    }
    match parting {
        Parting::InPrompt => seen.other_prompt = true,
        Parting::InText => {
            seen.other_text = true;
            seen.note(
                "text",
                Some(true),
                "The two sides pick the same tokens, and a reply's text, end or calls are not \
                 what those tokens give.",
            );
        }
        _ => {
            seen.only_without_logprobs = true;
            seen.note(
                "text",
                None,
                "A reply follows its server's tokens when logprobs are asked for, and leaves them \
                 when none are.",
            );
        }
    }
    seen.odd_side = first.odd_side;
    let again = |lab: &mut Lab, queries: &[Query]| {
        let hearing = judge.hear(lab, queries)?;
        Ok((hearing.parting == parting).then_some(hearing.witness))
    };
    Ok(RepliesFound::Done(Some(shrink(lab, first.witness, again)?)))
}
