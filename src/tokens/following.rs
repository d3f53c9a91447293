//! Follows the text of a reply through a server's tokens, to where it ends or leaves them.
//!
//! The reply has no logprobs of its own. A parser may have trimmed it and taken out its markers, and
//! engines spell the parts of a wide character each in its own way, so those are stepped over.

use super::alignment::{begins_with_wide_character, find_piece};
use super::kl::{is_garbled, shows_spaces};
use super::ties::{is_end, looks_special};
use crate::model::{Finish, Response, Token, TokenLogprobs, is_part_of_a_marker};

/// Stands at a reply's two ends, and between its reasoning and its answer.
const SEAM: char = '\u{1}';
/// No stop string takes more tokens than this.
const TOKENS_OF_A_STOP: usize = 16;
/// The same text can be split into tokens in several ways, of slightly different lengths.
const SLACK_OF_LIMIT: usize = 2;

/// A reply, and what could have ended it.
pub struct Said {
    text: String,
    has_reasoning: bool,
    pub has_calls: bool,
    was_cut: bool,
    stop: Vec<String>,
    /// Its output limit, unless reasoning had room besides.
    limit: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Course {
    /// The tokens account for the whole reply, and for its end.
    Ends,
    /// It goes on with another candidate, which lies this many nats below the likeliest.
    Turns {
        position: usize,
        token: Token,
        nats: f64,
    },
    /// It goes on with none of the candidates, the last of which lies this far below.
    Strays { position: usize, nats: f64 },
    /// The tokens run out here, or list no candidates.
    Open { position: usize },
    /// The tokens cannot tell.
    Unknown,
}

pub struct Traced {
    pub course: Course,
    /// Where in the text each token begins that the reply went along, and then where they end.
    starts: Vec<usize>,
    /// The place of the least likely of those tokens, and its nats below the likeliest.
    pub worst: (usize, f64),
    /// At one of them was a tie between candidates that the text cannot tell apart.
    pub has_blind_tie: bool,
}

impl Traced {
    /// How many tokens the reply went along.
    pub fn tokens(&self) -> usize {
        self.starts.len() - 1
    }

    /// The reply's text up to the end of this many of them.
    pub fn text_of<'a>(&self, said: &'a Said, tokens: usize) -> &'a str {
        said.text[..self.starts[tokens]].trim_end_matches(is_blank)
    }

    /// Whether the reply has any more text after this many.
    pub fn goes_on_after(&self, said: &Said, tokens: usize) -> bool {
        !is_over(&said.text[self.starts[tokens]..])
    }
}

fn is_blank(c: char) -> bool {
    c == SEAM || c.is_whitespace()
}

fn is_over(rest: &str) -> bool {
    rest.chars().all(is_blank)
}

/// SGLang spells each byte of a wide character as Latin-1.
fn is_part_of_a_character(piece: &str) -> bool {
    is_garbled(piece)
        || piece.starts_with("<0x")
        || piece.contains(|c| ('\u{80}'..='\u{ff}').contains(&c))
}

/// The token with which the text goes on, as this server spells it if it lists it.
fn on_path(token: &TokenLogprobs) -> &Token {
    let next = token.next_in_text();
    match token.top.iter().find(|listed| listed.is(next)) {
        // llama.cpp gives the last part of a character the whole character's text.
        Some(listed) if !is_garbled(&listed.text) => listed,
        _ => next,
    }
}

fn best(token: &TokenLogprobs) -> f64 {
    token
        .top
        .iter()
        .map(|listed| listed.logprob)
        .fold(f64::NEG_INFINITY, f64::max)
}

/// How many nats at least `taken` lies below the likeliest candidate. `None` is an unlisted one.
fn below_best(token: &TokenLogprobs, taken: Option<&Token>) -> f64 {
    let possible = || token.top.iter().filter(|listed| listed.is_possible());
    let logprob = match possible().find(|listed| taken.is_some_and(|taken| listed.is(taken))) {
        Some(listed) => Some(listed.logprob),
        None => possible().map(|listed| listed.logprob).reduce(f64::min),
    };
    logprob.map_or(0.0, |logprob| best(token) - logprob)
}

impl Said {
    pub fn of(response: &Response, stop: Vec<String>, limit: Option<u64>) -> Said {
        let reasoning = response.reasoning.trim();
        let mut text = String::from(SEAM);
        for part in [reasoning, response.output.trim()] {
            if !part.is_empty() {
                text.extend(part.chars().filter(|c| *c != SEAM));
                text.push(SEAM);
            }
        }
        Said {
            text,
            has_reasoning: !reasoning.is_empty(),
            has_calls: !response.tool_calls.is_empty(),
            was_cut: response.finish == Some(Finish::Length),
            stop,
            limit: limit.map(|tokens| tokens as usize),
        }
    }

    pub fn ends_by_itself(&self) -> bool {
        !self.was_cut && !self.has_calls
    }

    /// Candidates within `tie` nats of the likeliest are taken to be as likely.
    pub fn follow(&self, tokens: &[TokenLogprobs], tie: f64) -> Traced {
        let mut follower = Follower {
            said: self,
            tokens,
            tie,
            lacks_spaces: !shows_spaces(tokens),
            followed: Traced {
                course: Course::Unknown,
                starts: vec![0],
                worst: (0, 0.0),
                has_blind_tie: false,
            },
        };
        let is_spelled = tokens.iter().any(|token| !on_path(token).text.is_empty());
        if is_spelled || tokens.is_empty() {
            follower.followed.course = follower.course();
        }
        if let Course::Turns { position, .. } = follower.followed.course {
            follower.followed.starts.truncate(position + 1);
        }
        follower.followed
    }

    /// Whether `ahead` is the `rest` of the reply and then a stop string. Unless it `goes_on`, the
    /// beginning of one will do.
    fn stops_in(&self, rest: &str, ahead: &str, goes_on: bool) -> bool {
        let Some(after) = ahead
            .strip_prefix(rest.trim_matches(SEAM))
            .filter(|_| !self.was_cut)
        else {
            return false;
        };
        let space = after.len() - after.trim_start().len();
        for start in (0..=space).filter(|start| after.is_char_boundary(*start)) {
            let text = &after[start..];
            let may_be = |stop: &String| {
                text.starts_with(stop) || (!goes_on && !text.is_empty() && stop.starts_with(text))
            };
            if self.stop.iter().any(may_be) {
                return true;
            }
        }
        false
    }

    fn is_markup(&self, piece: &str) -> bool {
        let piece = piece.trim();
        piece.is_empty()
            || looks_special(piece)
            || (self.has_reasoning && is_part_of_a_marker(piece))
    }
}

struct Follower<'a> {
    said: &'a Said,
    tokens: &'a [TokenLogprobs],
    tie: f64,
    /// A SentencePiece token that is decoded alone loses the space that it begins with.
    lacks_spaces: bool,
    followed: Traced,
}

impl Follower<'_> {
    fn course(&mut self) -> Course {
        let (said, mut at, mut in_character) = (self.said, 0, false);
        for (position, token) in self.tokens.iter().enumerate() {
            let piece = on_path(token).text.as_str();
            let was_in_character = in_character;
            if in_character && !is_part_of_a_character(piece) {
                at += wide_stretch(&said.text[at..], piece);
                self.followed.starts[position] = at;
                in_character = false;
            }
            let rest = &said.text[at..];
            if self.ends_at(position, rest) {
                return Course::Ends;
            }
            if said
                .limit
                .is_some_and(|limit| position > limit + SLACK_OF_LIMIT)
                && !is_over(rest)
            {
                return Course::Strays {
                    position,
                    nats: f64::INFINITY,
                };
            }
            match self.bytes_taken(rest, piece) {
                _ if in_character => {}
                Some(bytes) => at += bytes,
                None if is_part_of_a_character(piece) && begins_wide(rest) => {
                    at += usize::from(rest.starts_with(SEAM));
                    in_character = true;
                }
                None if is_end(on_path(token)) && position + 1 < self.tokens.len() => {}
                None if was_in_character || self.followed.has_blind_tie => return Course::Unknown,
                None => return self.leaves_at(position),
            }
            self.go_along(position, at, in_character);
        }
        if in_character {
            return Course::Unknown;
        }
        let position = self.tokens.len();
        if is_over(&said.text[at..]) && (said.has_calls || self.is_at_limit(position)) {
            return Course::Ends;
        }
        Course::Open { position }
    }

    fn is_at_limit(&self, position: usize) -> bool {
        self.said.was_cut && self.said.limit.is_none_or(|limit| position >= limit)
    }

    fn ends_at(&self, position: usize, rest: &str) -> bool {
        let (said, token) = (self.said, on_path(&self.tokens[position]));
        if is_over(rest) {
            let is_cut_in_character = said.was_cut && is_part_of_a_character(&token.text);
            if said.has_calls || is_end(token) || is_cut_in_character || self.is_at_limit(position)
            {
                return true;
            }
        }
        if said.stop.is_empty() {
            return false;
        }
        let next = self.tokens[position..].iter().take(TOKENS_OF_A_STOP);
        let ahead = String::from_iter(next.map(|token| on_path(token).text.as_str()));
        said.stops_in(
            rest,
            &ahead,
            self.tokens.len() > position + TOKENS_OF_A_STOP,
        )
    }

    /// How much of `rest` a token accounts for, if it fits there.
    fn bytes_taken(&self, rest: &str, piece: &str) -> Option<usize> {
        if piece.is_empty() {
            return None;
        }
        let (opening, wanted) = match rest.strip_prefix(SEAM) {
            Some(_) => (1, piece.trim_start()),
            None if self.lacks_spaces && rest.starts_with(' ') && !piece.starts_with(' ') => {
                (1, piece)
            }
            None => (0, piece),
        };
        let text = &rest[opening..];
        if !wanted.is_empty() && text.starts_with(wanted) {
            return Some(opening + wanted.len());
        }
        // A token may reach past the end of the reasoning, or of the answer.
        let seam = text
            .bytes()
            .take(wanted.len())
            .position(|byte| char::from(byte) == SEAM);
        if let Some(length @ 1..) = seam
            && let Some(beyond) = wanted.strip_prefix(&text[..length])
            && self.said.is_markup(beyond)
        {
            return Some(opening + length);
        }
        // An end token before the answer is no markup.
        let is_taken_out = self.said.has_reasoning || piece.trim().is_empty();
        (rest.starts_with(SEAM) && is_taken_out && self.said.is_markup(piece)).then_some(0)
    }

    fn go_along(&mut self, position: usize, end: usize, in_character: bool) {
        let token = &self.tokens[position];
        let taken = on_path(token);
        let is_near = |listed: &&Token| best(token) - listed.logprob <= self.tie;
        let near = token.top.iter().filter(is_near);
        let alike = near.filter(|listed| in_character || listed.text == taken.text);
        self.followed.has_blind_tie |= alike.count() > 1;
        let nats = below_best(token, Some(taken));
        if nats > self.followed.worst.1 && !is_part_of_a_character(&taken.text) {
            self.followed.worst = (position, nats);
        }
        self.followed.starts.push(end);
    }

    /// Finds the likeliest candidate that the reply could have gone on with. That may stand a
    /// little earlier, since the token before may fit the text by chance.
    fn leaves_at(&self, position: usize) -> Course {
        let starts = &self.followed.starts;
        let mut turns = Vec::new();
        for place in (0..=position).rev() {
            if place + 3 < position && starts[place] < starts[position] {
                break;
            }
            let token = &self.tokens[place];
            for other in &token.top {
                if other.is_possible()
                    && !other.is(token.next_in_text())
                    && self.could_be(other, place, position)
                {
                    turns.push((best(token) - other.logprob, place, other));
                }
            }
        }
        let token = &self.tokens[position];
        match turns.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((nats, place, other)) if nats <= self.tie || !token.top.is_empty() => {
                Course::Turns {
                    position: place,
                    token: other.clone(),
                    nats,
                }
            }
            _ if token.top.is_empty() => Course::Open { position },
            _ => match below_best(token, None) {
                nats if nats > self.tie => Course::Strays { position, nats },
                _ => Course::Unknown,
            },
        }
    }

    /// Whether the reply could have taken `other` at `place`, given that it has left at `position`.
    fn could_be(&self, other: &Token, place: usize, position: usize) -> bool {
        let (said, starts) = (self.said, &self.followed.starts);
        let rest = &said.text[starts[place]..];
        if is_over(rest) && !said.was_cut && is_end(other)
            || said.stops_in(rest, &other.text, false)
        {
            return true;
        }
        match self.bytes_taken(rest, &other.text) {
            // A place is not turned at twice for a shorter token, or a walk could go round.
            Some(bytes) if starts[place] + bytes <= starts[position] && place < position => {
                bytes > 0 && place + 1 == position && self.tokens[place].overruled_by.is_none()
            }
            Some(_) => true,
            None => {
                is_part_of_a_character(&other.text)
                    && (begins_wide(rest) || is_over(rest) && said.was_cut)
            }
        }
    }
}

fn begins_wide(rest: &str) -> bool {
    begins_with_wide_character(rest.trim_start_matches(SEAM))
}

/// The length of the wide characters that `rest` begins with, up to the token that follows them.
fn wide_stretch(rest: &str, next: &str) -> usize {
    let all = rest
        .trim_start_matches(' ')
        .trim_start_matches(|c: char| !c.is_ascii());
    find_piece(rest, next, true).unwrap_or(rest.len() - all.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIE: f64 = 0.5;

    /// `a|b` is the token `a`, all but tied with `b`. Any other is far ahead of `#`.
    fn trace(tokens: &[&str]) -> Vec<TokenLogprobs> {
        let listed = |text: &str, logprob| Token {
            text: text.into(),
            id: None,
            logprob,
        };
        let token = |spec: &&str| {
            let mut top = vec![listed(spec, -0.7), listed(" zz", -9.0)];
            if let Some((first, second)) = spec.split_once('|') {
                top = vec![
                    listed(first, -0.7),
                    listed(second, -0.8),
                    listed(" zz", -9.0),
                ];
            }
            TokenLogprobs {
                chosen: top[0].clone(),
                top,
                ..TokenLogprobs::default()
            }
        };
        tokens.iter().map(token).collect()
    }

    fn reply(output: &str, finish: Finish) -> Response {
        Response {
            output: output.into(),
            finish: Some(finish),
            ..Response::default()
        }
    }

    fn course(output: &str, tokens: &[&str]) -> Course {
        Said::of(&reply(output, Finish::Stop), vec!["\nQ:".into()], Some(8))
            .follow(&trace(tokens), TIE)
            .course
    }

    fn turn(course: Course) -> (usize, String) {
        match course {
            Course::Turns {
                position,
                token,
                nats,
            } if nats < TIE => (position, token.text),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_reply_ends_at_an_end_token_a_stop_string_or_its_limit() {
        assert_eq!(
            course("a b", &["\n", " a", " b", "\n", "<eos>"]),
            Course::Ends
        );
        assert_eq!(
            course("a b.", &[" a", " b", ".\n", "Q", ":", " c"]),
            Course::Ends
        );
        let tokens = trace(&[" a", " b", " c"]);
        let cut = |limit| Said::of(&reply(" a b", Finish::Length), Vec::new(), Some(limit));
        assert_eq!(cut(2).follow(&tokens, TIE).course, Course::Ends);
        assert!(matches!(
            cut(3).follow(&tokens, TIE).course,
            Course::Strays { position: 2, .. }
        ));
    }

    #[test]
    fn a_wrong_word_a_lost_space_and_a_wrong_end_stray() {
        for (output, position) in [("a x", 1), ("ab", 1), ("a", 1), ("a b c", 2), ("", 0)] {
            let course = course(output, &[" a", " b", "<eos>"]);
            assert!(
                matches!(course, Course::Strays { position: at, .. } if at == position),
                "{output}: {course:?}"
            );
        }
    }

    #[test]
    fn a_tie_is_a_turn_even_where_the_other_token_fits_at_first() {
        assert_eq!(
            turn(course("a c", &[" a", " b| c", " d"])),
            (1, " c".into())
        );
        assert_eq!(
            turn(course("a there", &[" a", " the| there", " d"])),
            (1, " there".into())
        );
        assert_eq!(turn(course("a", &[" a", " b|<eos>"])), (1, "<eos>".into()));
        assert_eq!(turn(course("a b", &[" a", "<eos>| b"])), (1, " b".into()));
        assert_eq!(turn(course("a", &[" a", " b|\nQ"])), (1, "\nQ".into()));
    }

    #[test]
    fn wide_characters_and_lost_leading_spaces_are_stepped_over() {
        assert_eq!(
            course("a 鬱 b", &[" a", " \u{fffd}", "\u{fffd}", " b", "<eos>"]),
            Course::Ends
        );
        assert_eq!(course("鬱", &["é", "¬", "±", "<eos>"]), Course::Ends);
        let mut bare = trace(&["a", "b", "<eos>"]);
        for token in &mut bare {
            token.top[1].text = "zz".into();
        }
        let said = Said::of(&reply("a b", Finish::Stop), Vec::new(), None);
        assert_eq!(said.follow(&bare, TIE).course, Course::Ends);
    }

    #[test]
    fn reasoning_is_followed_whoever_took_it_apart() {
        let tokens = trace(&[
            "<", "think", ">\n", "so", ".\n", "</think>", "\n\n", "b", " c", "<eos>",
        ]);
        for reasoning in ["so.", "<think>\nso.\n</think>\n\n"] {
            let course = |output| {
                let response = Response {
                    reasoning: reasoning.into(),
                    ..reply(output, Finish::Stop)
                };
                Said::of(&response, Vec::new(), None)
                    .follow(&tokens, TIE)
                    .course
            };
            assert_eq!(course("b c"), Course::Ends);
            assert!(matches!(course("b x"), Course::Strays { position: 8, .. }));
        }
    }

    #[test]
    fn tokens_that_run_out_leave_it_open() {
        assert_eq!(course("a b", &[" a"]), Course::Open { position: 1 });
        assert_eq!(course("a", &[" a"]), Course::Open { position: 1 });
    }
}
