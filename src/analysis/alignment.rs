//! Finds the token at which two answers part, and how far apart the two sides were there.
//!
//! Only a token's text is common to all engines, and it is unreliable inside a character: vLLM gives empty texts
//! and then the whole character, SGLang gives each byte as Latin-1, and llama.cpp merges the entries. Such stretches
//! are stepped over, and a parting inside one is not judged.

use std::ops::Range;

use crate::model::{Candidate, TokenLogprobs};

/// The bytes of the answer that one token, or one stretch of partial characters, produced.
struct Span<'a> {
    bytes: Range<usize>,
    /// `None` for a stretch of partial characters.
    token: Option<&'a TokenLogprobs>,
}

/// Servers floor logprobs at -9999; such a value is no measurement.
const FLOOR: f64 = -9000.0;

fn looks_special(text: &str) -> bool {
    text.starts_with('<') && text.ends_with('>') && text.len() > 3
}

/// llama.cpp gives a merged entry the whole character as its text, but only the last piece among the candidates.
fn is_merged(token: &TokenLogprobs) -> bool {
    token.chosen.id.is_some()
        && token.top.iter().any(|other| other.id == token.chosen.id && other.text != token.chosen.text)
}

/// Ends early where the tokens no longer account for the text. A token past the text's end, such as
/// end-of-sequence or a stop string, gets an empty span.
fn spans<'a>(text: &str, tokens: &'a [TokenLogprobs]) -> Vec<Span<'a>> {
    let (mut spans, mut place, mut in_character) = (Vec::new(), 0, false);
    for token in tokens {
        let (piece, rest) = (token.chosen.text.as_str(), &text[place..]);
        let partial_ahead =
            !rest.trim_start_matches(' ').starts_with(|c: char| c.is_ascii()) && !rest.trim().is_empty();
        // After Latin-1 pieces, the next whole token shows where the stretch ended.
        let stretch = rest
            .char_indices()
            .take_while(|(offset, c)| !c.is_ascii() || (*offset == 0 && *c == ' '))
            .map(|(offset, c)| offset + c.len_utf8());
        let mut starts = [0].into_iter().chain(stretch.filter(|_| in_character));
        match starts.find(|start| !piece.is_empty() && rest[*start..].starts_with(piece)) {
            Some(start) => {
                spans.extend((start > 0).then_some(Span { bytes: place..place + start, token: None }));
                let whole = !is_merged(token) && (start > 0 || !in_character);
                spans.push(Span { bytes: place + start..place + start + piece.len(), token: whole.then_some(token) });
                (place, in_character) = (place + start + piece.len(), false);
            }
            None if partial_ahead && !looks_special(piece) => in_character = true,
            // The text ends inside this token, or before it, when a stop string was cut off.
            None if piece.starts_with(rest) => {
                spans.push(Span { bytes: place..text.len(), token: Some(token) });
                break;
            }
            None if piece.trim().is_empty() || looks_special(piece) => {}
            None => break,
        }
    }
    spans
}

#[derive(Clone, Debug)]
pub struct Parting {
    pub shift: f64,
    /// False when a token was missing from the other's candidates, so that `shift` is only a lower bound.
    pub exact: bool,
    /// The largest difference between the two sides' logprobs before the parting.
    pub largest_before: Option<f64>,
    /// `None` for a side that ended here, on an engine that lists no end-of-sequence token.
    pub choices: [Option<TokenLogprobs>; 2],
}

/// `None` if the logprobs do not reach the place where `texts` part.
pub fn parting(texts: [&str; 2], tokens: [&[TokenLogprobs]; 2]) -> Option<Parting> {
    let common = common_prefix(texts[0], texts[1]);
    let [ours, theirs] = [0, 1].map(|side| spans(texts[side], tokens[side]));
    let at = |spans: &'_ [Span], place: usize| {
        Some(spans.partition_point(|span| span.bytes.start < place))
            .filter(|index| spans.get(*index).is_some_and(|span| span.bytes.start == place))
    };
    let (mut place, mut largest_before) = (0, None::<f64>);
    loop {
        let here = [at(&ours, place).map(|index| &ours[index]), at(&theirs, place).map(|index| &theirs[index])];
        match here {
            [Some(a), Some(b)] if a.token.is_none() || b.token.is_none() => {
                // Both are whole again at the next boundary that they share.
                let shared_end = |span: &&Span| {
                    span.bytes.end > place && theirs.iter().any(|other| other.bytes.end == span.bytes.end)
                };
                place = Some(ours.iter().find(shared_end)?.bytes.end).filter(|end| *end <= common)?;
            }
            [Some(Span { token: Some(a), bytes }), Some(Span { token: Some(b), .. })]
                if a.chosen.text == b.chosen.text =>
            {
                // The same token with different text after it: the servers handled a stop differently.
                if bytes.is_empty() || bytes.end > common {
                    return None;
                }
                largest_before =
                    largest_before.into_iter().chain([(a.chosen.logprob - b.chosen.logprob).abs()]).reduce(f64::max);
                place = bytes.end;
            }
            _ => {
                // A side may have no token here only if its text ends here.
                let token = |side: usize| {
                    here[side].map_or((texts[side].len() == place).then_some(None), |span| span.token.map(Some))
                };
                return judge([token(0)?, token(1)?], largest_before);
            }
        }
    }
}

fn judge(tokens: [Option<&TokenLogprobs>; 2], largest_before: Option<f64>) -> Option<Parting> {
    let margins =
        [0, 1].map(|side| tokens[side].and_then(|own| margin(own, tokens[1 - side].map(|other| &other.chosen))));
    margins.iter().any(Option::is_some).then(|| Parting {
        shift: margins.iter().flatten().map(|(margin, _)| margin).sum(),
        exact: margins.iter().all(|margin| margin.is_some_and(|(_, exact)| exact)),
        largest_before,
        choices: tokens.map(Option::<&TokenLogprobs>::cloned),
    })
}

/// How far one side preferred its own token to the other's, and whether that is exact rather than a lower bound.
fn margin(own: &TokenLogprobs, other: Option<&Candidate>) -> Option<(f64, bool)> {
    let is_end = |candidate: &Candidate| candidate.text.is_empty() || looks_special(&candidate.text);
    let rivals = || own.top.iter().filter(|rival| rival.text != own.chosen.text && rival.logprob > FLOOR);
    let is_other = |rival: &&Candidate| match other {
        Some(other) if rival.id.is_some() && other.id.is_some() => rival.id == other.id,
        // Engines differ in whether they spell out the end-of-sequence token.
        Some(other) => {
            rival.text == other.text
                || (is_end(rival) && is_end(other) && (rival.text.is_empty() || other.text.is_empty()))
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
