//! The KL between two servers' candidates along one text.

use super::distribution::rounding_of;
use super::overlap::Overlap;
use crate::model::{KlLimit, Token, TokenLogprobs, Walk};
use crate::stats::{mean, quantile};

pub struct TokenKl {
    pub position: usize,
    pub kl: f64,
    /// How far the two sides disagree on the lead of the reference's likeliest token over its second.
    pub margin_shift: f64,
    pub same_pick: bool,
}

#[derive(Default)]
pub struct ComparedTokens {
    pub tokens: Vec<TokenKl>,
    /// Tokens for which the reference has logprobs, and the candidate gave none.
    pub untold: u64,
    /// The candidate left the reference's text, and was not put back on it.
    pub cut_short: bool,
}

impl ComparedTokens {
    pub fn mean(&self) -> Option<f64> {
        mean(&Vec::from_iter(self.tokens.iter().map(|token| token.kl)))
    }
}

/// Whether the two servers saw the same prompt, as far as can be told.
pub fn same_prompt(a: &Walk, b: &Walk) -> bool {
    match (a.ids_hash, b.ids_hash) {
        (Some(own), Some(theirs)) => own == theirs,
        _ => a
            .prompt_tokens
            .zip(b.prompt_tokens)
            .is_none_or(|(own, theirs)| own == theirs),
    }
}

/// Compares each position at which both sides had seen the same text.
pub fn compare(reference: &[TokenLogprobs], candidate: &[TokenLogprobs]) -> ComparedTokens {
    let naming = Naming::between(reference, candidate);
    let rounding = rounding_of(reference) + rounding_of(candidate);
    let mut compared = ComparedTokens::default();
    for (position, ours) in reference.iter().enumerate() {
        let is_last = position + 1 == reference.len();
        let Some(theirs) = candidate.get(position) else {
            // Some servers list no end-of-sequence token.
            compared.cut_short = !is_last;
            break;
        };
        let goes_on_alike = naming.same(ours.next_in_text(), theirs.next_in_text());
        if !goes_on_alike && naming.cannot_tell_apart(ours.next_in_text(), theirs.next_in_text()) {
            compared.cut_short = !is_last;
            break;
        }
        if !ours.top.is_empty() && !theirs.top.is_empty() {
            compared.tokens.push(TokenKl {
                position,
                kl: naming
                    .overlap(&ours.top, &theirs.top)
                    .nearest_within(rounding)
                    .kl(),
                margin_shift: naming.margin_shift(&ours.top, &theirs.top),
                same_pick: naming.same(&ours.chosen, &theirs.chosen),
            });
        } else if !ours.top.is_empty() && !is_last {
            compared.untold += 1;
        }
        if !goes_on_alike {
            compared.cut_short = !is_last;
            break;
        }
    }
    compared
}

/// What the two sides list at each position that `compare` takes.
pub fn overlaps(reference: &[TokenLogprobs], candidate: &[TokenLogprobs]) -> Vec<(usize, Overlap)> {
    let naming = Naming::between(reference, candidate);
    let positions = compare(reference, candidate)
        .tokens
        .into_iter()
        .map(|token| token.position);
    positions
        .map(|at| (at, naming.overlap(&reference[at].top, &candidate[at].top)))
        .collect()
}

/// The largest KL at any token that both reached by the same text, if both list candidates there.
pub fn largest_kl(reference: &[TokenLogprobs], candidate: &[TokenLogprobs]) -> Option<f64> {
    let tokens = compare(reference, candidate).tokens;
    tokens.iter().map(|token| token.kl).reduce(f64::max)
}

/// Under `auto`, the KL over which one prompt stands out from these so far that it fails by itself.
pub fn outlier_among(kls: &mut [f64]) -> f64 {
    let usual = KlLimit::OUTLIER_OVER_MEDIAN * quantile(kls, 0.5).unwrap_or(0.0);
    usual.max(KlLimit::OUTLIER * KlLimit::USUAL_ROUNDING)
}

/// The KL over which a prompt is resent. A floor is not known until later, so its least is taken.
pub fn far_over(limit: Option<KlLimit>, kls: &mut [f64]) -> f64 {
    match limit {
        Some(KlLimit::Nats(nats)) => KlLimit::OUTLIER * nats,
        Some(KlLimit::Floor) => KlLimit::OUTLIER * KlLimit::LEAST_NATS,
        _ => outlier_among(kls),
    }
}

/// How many nats at least a server's greedy pick lies below its own likeliest token.
pub fn shortfall(token: &TokenLogprobs) -> f64 {
    let pick = &token.chosen;
    let (Some(best), Some(last)) = (token.top.first(), token.top.last()) else {
        return 0.0;
    };
    let listed = match token.top.iter().find(|listed| listed.is(pick)) {
        Some(listed) => listed,
        None if is_garbled(&pick.text) && (pick.id.is_none() || best.id.is_none()) => {
            return 0.0;
        }
        None => last,
    };
    best.logprob - listed.logprob
}

/// Engines spell a part of a character, and a special token, each in a way of its own.
pub fn is_garbled(text: &str) -> bool {
    text.is_empty() || text.contains(char::REPLACEMENT_CHARACTER) || text.starts_with("bytes:")
}

/// A SentencePiece token that is decoded alone loses the space that it begins with.
pub fn shows_spaces(walk: &[TokenLogprobs]) -> bool {
    let mut listed = walk.iter().flat_map(|token| &token.top);
    listed.any(|listed| {
        listed
            .text
            .strip_prefix(' ')
            .is_some_and(|word| word.starts_with(char::is_alphabetic))
    })
}

/// How tokens are matched where a side gives no ids.
struct Naming {
    without_space: bool,
}

impl Naming {
    fn between(reference: &[TokenLogprobs], candidate: &[TokenLogprobs]) -> Naming {
        Naming {
            without_space: shows_spaces(reference) != shows_spaces(candidate),
        }
    }

    fn text<'a>(&self, token: &'a Token) -> &'a str {
        match token.text.strip_prefix(' ') {
            Some(rest) if self.without_space => rest,
            _ => &token.text,
        }
    }

    fn same(&self, a: &Token, b: &Token) -> bool {
        match (a.id, b.id) {
            (Some(own), Some(theirs)) => own == theirs,
            _ => self.text(a) == self.text(b),
        }
    }

    /// A side that names tokens by text may have merged the parts of a character into one entry.
    fn cannot_tell_apart(&self, a: &Token, b: &Token) -> bool {
        (a.id.is_none() || b.id.is_none()) && (is_garbled(&a.text) || is_garbled(&b.text))
    }

    fn margin_shift(&self, reference: &[Token], candidate: &[Token]) -> f64 {
        let shift = |place: usize| {
            let ours = reference.get(place).filter(|own| own.is_possible())?;
            let theirs = candidate
                .iter()
                .find(|own| own.is_possible() && self.same(ours, own))?;
            Some(ours.logprob - theirs.logprob)
        };
        shift(0)
            .zip(shift(1))
            .map_or(0.0, |(first, second)| (first - second).abs())
    }

    fn overlap(&self, reference: &[Token], candidate: &[Token]) -> Overlap {
        let by_id = reference
            .iter()
            .chain(candidate)
            .all(|listed| listed.id.is_some());
        let same = |a: &Token, b: &Token| {
            if by_id {
                a.id == b.id
            } else {
                self.text(a) == self.text(b)
            }
        };
        let is_ambiguous = |listed: &Token| {
            let twice_in =
                |list: &[Token]| list.iter().filter(|other| same(listed, other)).count() > 1;
            (!by_id && is_garbled(self.text(listed))) || twice_in(reference) || twice_in(candidate)
        };
        let mut overlap = Overlap::default();
        for ours in reference {
            match candidate.iter().find(|theirs| same(ours, theirs)) {
                _ if is_ambiguous(ours) => {}
                Some(theirs) => overlap
                    .shared
                    .push((ours.probability(), theirs.probability())),
                None => overlap.only_reference.push(ours.probability()),
            }
        }
        for theirs in candidate {
            if is_ambiguous(theirs) {
                overlap.unnamed_candidate.push(theirs.probability());
            } else if !reference.iter().any(|ours| same(ours, theirs)) {
                overlap.only_candidate.push(theirs.probability());
            }
        }
        overlap
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(top: &[(&str, f64)]) -> TokenLogprobs {
        let listed = |(text, probability): &(&str, f64)| Token {
            text: text.to_string(),
            id: None,
            logprob: probability.ln(),
        };
        let top: Vec<Token> = top.iter().map(listed).collect();
        TokenLogprobs {
            chosen: top[0].clone(),
            top,
            ..TokenLogprobs::default()
        }
    }

    fn kl(reference: &[(&str, f64)], candidate: &[(&str, f64)]) -> f64 {
        compare(&[at(reference)], &[at(candidate)]).mean().unwrap()
    }

    #[test]
    fn the_worked_values_hold() {
        let close = |value: f64, expected: f64| {
            assert!((value - expected).abs() < 1e-5, "{value} for {expected}")
        };
        close(
            kl(&[("a", 0.7), ("b", 0.2)], &[("a", 0.6), ("b", 0.3)]),
            0.02681,
        );
        close(
            kl(&[("a", 0.7), ("b", 0.2)], &[("a", 0.6), ("c", 0.3)]),
            0.13667,
        );
        close(
            kl(&[("a", 0.9), ("b", 0.05)], &[("c", 0.9), ("d", 0.05)]),
            2.65,
        );
    }

    #[test]
    fn another_spelling_of_the_same_tokens_is_no_difference() {
        assert!(
            kl(
                &[("a", 0.5), ("<|end|>", 0.4), ("b", 0.01)],
                &[("a", 0.5), ("", 0.4), ("b", 0.01)]
            ) < 1e-6
        );
        assert!(
            kl(
                &[(" the", 0.5), (" a", 0.3), ("a", 0.1)],
                &[("the", 0.5), ("a", 0.1)]
            ) < 1e-6
        );
    }

    #[test]
    fn comparing_ends_where_the_texts_part_unless_the_candidate_was_put_back() {
        let reference = vec![at(&[("a", 0.6), ("b", 0.3)]); 3];
        let mut candidate = reference.clone();
        candidate[1] = at(&[("b", 0.6), ("a", 0.3)]);
        let compared = compare(&reference, &candidate);
        assert_eq!((compared.tokens.len(), compared.cut_short), (2, true));
        candidate[1].overruled_by = Some(reference[1].chosen.clone());
        let compared = compare(&reference, &candidate);
        assert!(!compared.cut_short);
        assert_eq!(
            Vec::from_iter(compared.tokens.iter().map(|token| token.same_pick)),
            [true, false, true]
        );
    }

    proptest! {
        #![proptest_config(crate::seed::property_config(500))]
        #[test]
        fn the_bound_never_exceeds_the_true_kl(weights in prop::collection::vec((0.01..1.0_f64, 0.01..1.0_f64), 8), listed in 1..8_usize) {
            let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
            let normalised = |side: Vec<f64>| {
                let sum: f64 = side.iter().map(|weight| weight.powi(2)).sum();
                Vec::from_iter(names.into_iter().zip(side.iter().map(|weight| weight.powi(2) / sum)))
            };
            let (p, q): (Vec<f64>, Vec<f64>) = weights.into_iter().unzip();
            let (mut p, mut q) = (normalised(p), normalised(q));
            let exact: f64 = p.iter().zip(&q).map(|((_, p), (_, q))| p * (p / q).ln()).sum();
            p.sort_by(|a, b| b.1.total_cmp(&a.1));
            q.sort_by(|a, b| b.1.total_cmp(&a.1));
            prop_assert!(kl(&p[..listed], &q[..listed]) <= exact + 0.01);
            prop_assert!((kl(&p, &q) - exact).abs() < 1e-4);
        }
    }
}
