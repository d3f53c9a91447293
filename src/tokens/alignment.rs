//! Finds the token at which two answers first differ, and how far apart the two sides were there.
//!
//! Only a token's text is common to all engines, and it is unreliable inside a character: vLLM
//! gives empty texts and then the whole character, SGLang gives each byte as Latin-1, and llama.cpp
//! merges the entries. Such stretches are stepped over, and a difference inside one is not judged.

use std::ops::Range;

use super::ties::{TokenDifference, judge, looks_special};
use crate::model::TokenLogprobs;

/// The bytes of the answer that one token, or one stretch of partial characters, produced.
struct Span<'a> {
    bytes: Range<usize>,
    /// `None` for a stretch of partial characters.
    token: Option<&'a TokenLogprobs>,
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
pub fn find_piece(rest: &str, piece: &str, in_character: bool) -> Option<usize> {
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

pub fn begins_with_wide_character(text: &str) -> bool {
    !text
        .trim_start_matches(' ')
        .starts_with(|c: char| c.is_ascii())
        && !text.trim().is_empty()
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

/// In bytes, at a character's boundary.
pub fn common_prefix(a: &str, b: &str) -> usize {
    a.floor_char_boundary(a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count())
}

pub fn is_wide(token: &TokenLogprobs) -> bool {
    token.chosen.text.is_empty() || !token.chosen.text.is_ascii()
}

/// The text that tokens spell. With `hide_wide`, one character that no token has stands for each
/// stretch of wide ones, which is then stepped over.
pub fn text_of(tokens: &[TokenLogprobs], hide_wide: bool) -> String {
    const STRETCH: char = '\u{10fffd}';
    let mut text = String::new();
    for token in tokens {
        if !(hide_wide && is_wide(token)) {
            text += &token.chosen.text;
        } else if !text.ends_with(STRETCH) && !token.chosen.text.is_empty() {
            text.push(STRETCH);
        }
    }
    text
}
