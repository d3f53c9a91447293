//! Finds the token at which two answers first differ, and how far apart the two sides were there.
//!
//! Only a token's text is common to all engines, and it is unreliable inside a character: vLLM
//! gives empty texts and then the whole character, SGLang gives each byte as Latin-1, and llama.cpp
//! merges the entries. Such stretches are stepped over, and a difference inside one is not judged.

use std::ops::Range;

use crate::model::{Candidate, TokenLogprobs};

/// The bytes of the answer that one token, or one stretch of partial characters, produced.
struct Span<'a> {
    bytes: Range<usize>,
    /// `None` for a stretch of partial characters.
    token: Option<&'a TokenLogprobs>,
}

fn looks_special(text: &str) -> bool {
    text.starts_with('<') && text.ends_with('>') && text.len() > 3
}

/// llama.cpp gives a merged entry the whole character as its text, but only the last piece among
/// the candidates.
fn is_merged(token: &TokenLogprobs) -> bool {
    token.chosen.id.is_some()
        && token
            .top
            .iter()
            .any(|other| other.id == token.chosen.id && other.text != token.chosen.text)
}

/// Ends early where the tokens no longer account for the text. A token past the text's end, such as
/// end-of-sequence or a stop string, gets an empty span.
fn spans<'a>(text: &str, tokens: &'a [TokenLogprobs]) -> Vec<Span<'a>> {
    let (mut spans, mut place, mut in_character) = (Vec::new(), 0, false);
    for token in tokens {
        let (piece, rest) = (token.chosen.text.as_str(), &text[place..]);
        if let Some(offset) = find_piece(rest, piece, in_character) {
            let start = place + offset;
            if offset > 0 {
                spans.push(Span {
                    bytes: place..start,
                    token: None,
                });
            }
            let is_whole = !is_merged(token) && (offset > 0 || !in_character);
            place = start + piece.len();
            spans.push(Span {
                bytes: start..place,
                token: is_whole.then_some(token),
            });
            in_character = false;
        } else if begins_with_wide_character(rest) && !looks_special(piece) {
            in_character = true;
        } else if piece.starts_with(rest) {
            // The text ends inside this token, or before it, when a stop string was cut off.
            spans.push(Span {
                bytes: place..text.len(),
                token: Some(token),
            });
            break;
        } else if !piece.trim().is_empty() && !looks_special(piece) {
            break;
        }
    }
    spans
}

/// Where `piece` stands in `rest`: at its start or, after pieces of characters, where those
/// characters end.
fn find_piece(rest: &str, piece: &str, in_character: bool) -> Option<usize> {
    if piece.is_empty() {
        return None;
    }
    for (offset, character) in rest.char_indices() {
        if rest[offset..].starts_with(piece) {
            return Some(offset);
        }
        let may_be_in_stretch = !character.is_ascii() || (offset == 0 && character == ' ');
        if !(in_character && may_be_in_stretch) {
            break;
        }
    }
    None
}

fn begins_with_wide_character(text: &str) -> bool {
    !text
        .trim_start_matches(' ')
        .starts_with(|c: char| c.is_ascii())
        && !text.trim().is_empty()
}

#[derive(Clone, Debug)]
pub struct TokenDifference {
    pub shift: f64,
    /// False when a token was missing from the other's candidates, so that `shift` is only a lower
    /// bound.
    pub exact: bool,
    /// The largest difference between the two sides' logprobs before this token.
    pub largest_before: Option<f64>,
    /// `None` for a side that ended here, on an engine that lists no end-of-sequence token.
    pub choices: [Option<TokenLogprobs>; 2],
}

/// `None` if the logprobs do not reach the place where `texts` first differ.
pub fn first_differing_token(
    texts: [&str; 2],
    tokens: [&[TokenLogprobs]; 2],
) -> Option<TokenDifference> {
    let common = common_prefix(texts[0], texts[1]);
    let [ours, theirs] = [0, 1].map(|side| spans(texts[side], tokens[side]));
    let at = |spans: &'_ [Span], place: usize| {
        Some(spans.partition_point(|span| span.bytes.start < place)).filter(|index| {
            spans
                .get(*index)
                .is_some_and(|span| span.bytes.start == place)
        })
    };
    let (mut place, mut largest_before) = (0, None::<f64>);
    loop {
        let here = [
            at(&ours, place).map(|index| &ours[index]),
            at(&theirs, place).map(|index| &theirs[index]),
        ];
        match here {
            [Some(a), Some(b)] if a.token.is_none() || b.token.is_none() => {
                // Both are whole again at the next boundary that they share.
                let shared_end = |span: &&Span| {
                    span.bytes.end > place
                        && theirs.iter().any(|other| other.bytes.end == span.bytes.end)
                };
                place =
                    Some(ours.iter().find(shared_end)?.bytes.end).filter(|end| *end <= common)?;
            }
            [
                Some(Span {
                    token: Some(a),
                    bytes,
                }),
                Some(Span { token: Some(b), .. }),
            ] if a.chosen.text == b.chosen.text => {
                // The same token with different text after it: the servers handled a stop
                // differently.
                if bytes.is_empty() || bytes.end > common {
                    return None;
                }
                largest_before = largest_before
                    .into_iter()
                    .chain([(a.chosen.logprob - b.chosen.logprob).abs()])
                    .reduce(f64::max);
                place = bytes.end;
            }
            _ => {
                // A side may have no token here only if its text ends here.
                let token = |side: usize| {
                    here[side].map_or((texts[side].len() == place).then_some(None), |span| {
                        span.token.map(Some)
                    })
                };
                return judge([token(0)?, token(1)?], largest_before);
            }
        }
    }
}

pub fn is_end(candidate: &Candidate) -> bool {
    candidate.text.is_empty() || looks_special(&candidate.text)
}

pub fn judge(
    tokens: [Option<&TokenLogprobs>; 2],
    largest_before: Option<f64>,
) -> Option<TokenDifference> {
    let margins = [0, 1].map(|side| {
        tokens[side].and_then(|own| margin(own, tokens[1 - side].map(|other| &other.chosen)))
    });
    margins
        .iter()
        .any(Option::is_some)
        .then(|| TokenDifference {
            shift: margins.iter().flatten().map(|(margin, _)| margin).sum(),
            exact: margins
                .iter()
                .all(|margin| margin.is_some_and(|(_, exact)| exact)),
            largest_before,
            choices: tokens.map(Option::<&TokenLogprobs>::cloned),
        })
}

/// How far one side preferred its own token to the other's, and whether that is exact rather than a
/// lower bound.
fn margin(own: &TokenLogprobs, other: Option<&Candidate>) -> Option<(f64, bool)> {
    let rivals = || {
        own.top
            .iter()
            .filter(|rival| rival.text != own.chosen.text && rival.is_possible())
    };
    let is_other = |rival: &&Candidate| match other {
        Some(other) if rival.id.is_some() && other.id.is_some() => rival.id == other.id,
        // Engines differ in whether they spell out the end-of-sequence token.
        Some(other) => {
            rival.text == other.text
                || (is_end(rival)
                    && is_end(other)
                    && (rival.text.is_empty() || other.text.is_empty()))
        }
        None => is_end(rival),
    };
    match rivals().find(is_other) {
        Some(rival) => Some(((own.chosen.logprob - rival.logprob).abs(), true)),
        None => rivals()
            .map(|rival| rival.logprob)
            .reduce(f64::min)
            .map(|least| ((own.chosen.logprob - least).max(0.0), false)),
    }
}

/// In bytes, at a character's boundary.
pub fn common_prefix(a: &str, b: &str) -> usize {
    a.floor_char_boundary(a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count())
}
