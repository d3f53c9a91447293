//! Walks a server along one text, a request at a time, until it has told its candidates at every
//! token. Nothing is sent from here.

use crate::backend;
use crate::model::{Response, Spent, Token, TokenLogprobs, Walk, WalkKind};

/// After a server has left the text, it is asked for this many tokens, and for twice as many each
/// time that it stays.
const FIRST_STEP: usize = 8;
/// The floor prefills the text up to this many points.
const FLOOR_POINTS: usize = 8;

/// Servers may list neither the end-of-sequence token nor those of a stop string.
const ENDING_TOKENS: u64 = 4;

/// A request: the prompt and this many tokens of the text, and an output limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leg {
    pub from: usize,
    pub tokens: usize,
}

#[derive(Clone, Default)]
struct Told {
    pick: Option<Token>,
    top: Vec<Token>,
    not_a_number: bool,
    /// A request has begun here, so asking again would tell no more.
    began_here: bool,
}

pub struct Walker {
    pub walk: Walk,
    /// Another request would cost a whole prefill, so the walk ends where its first reply does.
    pub has_one_leg: bool,
    /// The text. A walk that leads takes it from the first reply.
    path: Vec<Token>,
    positions: Vec<Told>,
    /// The legs that are sent before any gaps are filled, the last first.
    planned: Vec<Leg>,
    step: usize,
    leads: bool,
    ended: bool,
}

impl Walker {
    /// The server writes a text of its own.
    pub fn leading(walk: Walk, limit: usize) -> Walker {
        Walker {
            leads: true,
            ..Walker::following(walk, Vec::new(), limit)
        }
    }

    /// The first request has this output limit.
    pub fn following(walk: Walk, path: Vec<Token>, limit: usize) -> Walker {
        Walker {
            walk,
            has_one_leg: false,
            positions: vec![Told::default(); path.len()],
            path,
            planned: vec![Leg {
                from: 0,
                tokens: limit,
            }],
            step: FIRST_STEP,
            leads: false,
            ended: false,
        }
    }

    /// The text is taken in pieces from its end, so that what was decoded before is now prefilled,
    /// even by a server with a cache.
    pub fn in_pieces(walk: Walk, path: Vec<Token>) -> Walker {
        let mut walk = Walker::following(walk, path, 0);
        let length = walk.reach();
        let piece = length.div_ceil(FLOOR_POINTS).max(2);
        walk.planned = (0..length)
            .step_by(piece)
            .map(|from| Leg {
                from,
                tokens: piece.min(length - from),
            })
            .collect();
        walk
    }

    pub fn leads(&self) -> bool {
        self.leads
    }

    pub fn is_at_start(&self) -> bool {
        self.walk.spent.requests == 0
    }

    /// The ids of the text before `leg`.
    pub fn ids_before(&self, leg: Leg) -> impl Iterator<Item = u32> {
        self.path[..leg.from].iter().filter_map(|token| token.id)
    }

    /// How many positions a request can begin at. It takes the ids of all the tokens before.
    fn reach(&self) -> usize {
        if self.walk.ids_hash.is_none() {
            return self.path.len().min(1);
        }
        match self.path.iter().position(|token| token.id.is_none()) {
            Some(unknown) => unknown + 1,
            None => self.path.len(),
        }
    }

    pub fn next_leg(&self) -> Option<Leg> {
        if self.ended {
            return None;
        }
        if let Some(leg) = self.planned.last() {
            return Some(*leg);
        }
        let open = &self.positions[..self.reach()];
        if let Some(from) = open
            .iter()
            .position(|own| own.pick.is_none() && !own.began_here)
        {
            return Some(Leg {
                from,
                tokens: self.step.min(self.path.len() - from),
            });
        }
        // Under speculation some engines tell candidates only for a request's first token.
        let from = open
            .iter()
            .position(|own| own.top.is_empty() && !own.began_here)?;
        Some(Leg { from, tokens: 1 })
    }

    /// Takes in the reply to `leg`.
    pub fn take(&mut self, leg: Leg, response: &Response) {
        let (is_first, usage) = (self.is_at_start(), &response.usage);
        self.planned.pop();
        self.walk.spent.add(Spent::of(usage));
        if let Some(failure) = &response.failure {
            self.walk.not_a_number = backend::is_about_nan(failure);
            if !self.walk.not_a_number {
                self.walk.failure = Some(failure.clone());
            }
            self.ended = true;
            return;
        }
        if is_first {
            self.walk.prompt_tokens = usage
                .prompt_tokens
                .map(|tokens| tokens.saturating_sub(leg.from as u64));
            let tells_nothing = response
                .logprobs
                .iter()
                .all(|token| token.top.is_empty() && !token.is_not_a_number());
            self.ended = self.has_one_leg
                || (tells_nothing && (self.leads || !response.full_text().is_empty()));
            if self.leads {
                let listed = response.logprobs.len() as u64 + ENDING_TOKENS;
                self.walk.unlisted = usage.output_tokens.unwrap_or(0).saturating_sub(listed);
                self.path = response
                    .logprobs
                    .iter()
                    .map(|own| own.chosen.clone())
                    .collect();
                self.positions = vec![Told::default(); self.path.len()];
            }
        }
        if let Some(first) = self.positions.get_mut(leg.from) {
            first.began_here = true;
        }
        self.step = self.step.saturating_mul(2);
        for (place, told) in (leg.from..self.path.len()).zip(&response.logprobs) {
            self.positions[place].learn(told);
            if !told.chosen.is(&self.path[place]) {
                self.step = FIRST_STEP;
                break;
            }
        }
    }

    pub fn finish(mut self) -> Walk {
        let told = self
            .positions
            .iter()
            .rposition(|own| own.pick.is_some())
            .map_or(0, |last| last + 1);
        // Short of where the text can be followed, a gap is a token that the server would not tell
        // of.
        let length = if self.ended {
            told
        } else {
            told.max(self.reach())
        };
        for (token, mut own) in self.path.into_iter().zip(self.positions).take(length) {
            // A floor is held only against its own server, so ids will do, and keep a baseline
            // small.
            if self.walk.kind == WalkKind::Floor && own.top.iter().all(|listed| listed.id.is_some())
            {
                for listed in &mut own.top {
                    listed.text.clear();
                }
            }
            let picked = own.pick.filter(|pick| !pick.is(&token));
            self.walk.tokens.push(TokenLogprobs {
                overruled_by: picked.is_some().then(|| token.clone()),
                chosen: Token {
                    logprob: f64::NAN,
                    ..picked.unwrap_or(token)
                },
                top: own.top,
                untold: !own.not_a_number,
            });
        }
        self.walk
    }
}

impl Told {
    /// The first pick stands, so that a wrongly accepted draft is held against the candidates that
    /// come later.
    fn learn(&mut self, told: &TokenLogprobs) {
        self.pick.get_or_insert_with(|| told.chosen.clone());
        self.not_a_number |= told.is_not_a_number();
        if !self.top.is_empty() {
            return;
        }
        for candidate in &told.top {
            let mut listed = candidate.clone();
            // Where candidates are keyed by text, a less likely one with the same text may have
            // replaced the pick.
            if candidate.id.is_none()
                && candidate.text == told.chosen.text
                && told.chosen.logprob.is_finite()
            {
                listed.logprob = told.chosen.logprob;
            }
            listed.logprob = listed.logprob.clamp(-1e4, 1e4);
            self.top.push(listed);
        }
        self.top.sort_by(|a, b| b.logprob.total_cmp(&a.logprob));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Token;
    use crate::seed::Fingerprint;

    fn by_ids() -> Walk {
        Walk {
            ids_hash: Some(Fingerprint::of("ids")),
            ..Walk::default()
        }
    }

    fn path(length: u32) -> Vec<Token> {
        (0..length)
            .map(|id| Token {
                id: Some(id),
                ..Token::default()
            })
            .collect()
    }

    /// `pick` gives the server's token at each position. A drafting server tells candidates only
    /// for a request's first token.
    fn walked(
        mut walk: Walker,
        drafts: bool,
        pick: impl Fn(u32) -> u32,
    ) -> (Vec<(usize, usize)>, Walk) {
        let mut legs = Vec::new();
        while let Some(leg) = walk.next_leg() {
            let mut response = Response::default();
            for position in leg.from..leg.from + leg.tokens {
                let chosen = Token {
                    id: Some(pick(position as u32)),
                    ..Token::default()
                };
                let top = if drafts && position > leg.from {
                    Vec::new()
                } else {
                    vec![chosen.clone()]
                };
                response.logprobs.push(TokenLogprobs {
                    chosen,
                    top,
                    ..TokenLogprobs::default()
                });
            }
            legs.push((leg.from, leg.tokens));
            walk.take(leg, &response);
        }
        (legs, walk.finish())
    }

    #[test]
    fn a_server_that_leaves_the_text_is_put_back_on_it_in_short_steps() {
        let walk = Walker::following(by_ids(), path(40), 40);
        let (legs, walk) = walked(
            walk,
            false,
            |position| if position == 4 { 99 } else { position },
        );
        assert_eq!(legs, [(0, 40), (5, 8), (13, 16), (29, 11)]);
        assert_eq!(walk.tokens[4].chosen.id, Some(99));
        assert_eq!(
            Vec::from_iter(walk.tokens.iter().map(|own| own.next_in_text().id)),
            Vec::from_iter((0..40).map(Some))
        );
    }

    #[test]
    fn drafted_tokens_are_asked_about_one_by_one() {
        let (legs, walk) = walked(Walker::leading(by_ids(), 3), true, |position| position);
        assert_eq!(legs, [(0, 3), (1, 1), (2, 1)]);
        assert!(walk.tokens.iter().all(|token| token.top.len() == 1));
    }

    #[test]
    fn the_floor_goes_from_the_end_of_the_text() {
        let (legs, walk) = walked(Walker::in_pieces(by_ids(), path(5)), false, |position| {
            position
        });
        assert_eq!((legs, walk.tokens.len()), (vec![(4, 1), (2, 2), (0, 2)], 5));
    }
}
