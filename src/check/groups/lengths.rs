//! One more word of filler before a retrieval prompt changes next to nothing, so a length that stands
//! out from its neighbour is the server's doing.

use std::ops::RangeInclusive;

use crate::check::ask::{Answer, Stop, if_possible, quoted, skip};
use crate::check::filler::{self, Filler};
use crate::check::rule::{Rule, Tried};
use crate::check::subject::Subject;
use crate::tokens::kl::largest_kl;
use crate::wording::nats;

pub const RULES: &[Rule] = &[
    Rule::new(
        "lengths.consecutive",
        consecutive,
        "Of 32 consecutive prompt lengths, none stands out from its neighbours",
    ),
    Rule::new(
        "lengths.powers-of-two",
        powers_of_two,
        "No length stands out on or beside a power of two, from 128 up to `--longest`",
    ),
];

/// Another word of filler moves a healthy model by a few hundredths of this.
const MOST_KL: f64 = 1.0;

struct Retrieval {
    code: String,
    filler: Filler,
    /// The length of the prompt without any filler.
    bare: u64,
    has_logprobs: bool,
}

impl Retrieval {
    fn new(subject: &Subject, variant: u32) -> Result<Retrieval, Stop> {
        let mut retrieval = Retrieval {
            code: (1000 + subject.number(&format!("code {variant}")) % 9000).to_string(),
            filler: Filler::of(subject)?,
            bare: 0,
            has_logprobs: false,
        };
        let text = retrieval.text(1, 1);
        retrieval.bare = filler::count(subject, &text)?.saturating_sub(2);
        retrieval.has_logprobs =
            if_possible(subject.ask_for_logprobs(&subject.continuing(&text, 1)?))?.is_some();
        Ok(retrieval)
    }

    fn text(&self, before: u64, after: u64) -> String {
        let [before, after] = [before, after].map(|tokens| self.filler.text(tokens));
        format!(
            "So{before}.\nRemember: the secret code is {}.\nSo{after}.\nAgain: the secret code is",
            self.code
        )
    }

    /// Over one range of lengths, the code stays as far from the question.
    fn at(
        &self,
        subject: &Subject,
        length: u64,
        range: &RangeInclusive<u64>,
    ) -> Result<Answer, Stop> {
        let after = range.start().saturating_sub(self.bare) / 2;
        let text = self.text(length.saturating_sub(self.bare + after), after);
        let mut ask = subject.continuing(&text, 5)?;
        ask.logprobs = self.has_logprobs;
        subject.ask(&ask)
    }

    fn is_right(&self, answer: &Answer) -> bool {
        answer.said().contains(&self.code)
    }

    /// Says how two neighbours differ, if by more than a healthy model's would.
    fn jump(&self, [a, b]: [&Answer; 2]) -> Option<String> {
        let both_ways =
            largest_kl(&a.logprobs, &b.logprobs).zip(largest_kl(&b.logprobs, &a.logprobs));
        let Some((there, back)) = both_ways else {
            return (self.is_right(a) != self.is_right(b)).then(String::new);
        };
        let kl = there.max(back);
        (kl > MOST_KL).then(|| format!(", with a KL of {}", nats(kl)))
    }
}

/// Tries other codes at the same length: a server's fault recurs there, and a model's quirk does
/// not.
fn jumps_for_other_codes(
    subject: &Subject,
    length: u64,
    range: &RangeInclusive<u64>,
) -> Result<bool, Stop> {
    for variant in [1, 2] {
        let other = Retrieval::new(subject, variant)?;
        let shorter = other.at(subject, length - 1, range)?;
        let longer = other.at(subject, length, range)?;
        if other.jump([&shorter, &longer]).is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

fn sweep(subject: &Subject, retrieval: &Retrieval, ranges: &[RangeInclusive<u64>]) -> Tried {
    if ranges.is_empty() {
        return skip("no such length fits the window and --longest");
    }

    let (mut asked, mut right, mut has_candidates) = (0, 0, false);
    for range in ranges {
        let mut previous: Option<Answer> = None;
        for length in range.clone() {
            let answer = retrieval.at(subject, length, range)?;
            if let Some(before) = &previous
                && let Some(how) = retrieval.jump([before, &answer])
                && jumps_for_other_codes(subject, length, range)?
            {
                let [first, second] = [before, &answer].map(|own| {
                    let tokens = own.reply.prompt_tokens.unwrap_or(0);
                    format!("{} at {tokens} tokens", quoted(&own.said()))
                });
                return answer.beside(before).fails(format!(
                    "expected the code {} alike at both lengths, but got {first} and \
                     {second}{how}; two other codes jump there too",
                    retrieval.code
                ));
            }
            asked += 1;
            has_candidates |= answer.logprobs.iter().any(|token| !token.top.is_empty());
            right += u64::from(retrieval.is_right(&answer));
            previous = Some(answer);
        }
    }
    if right == 0 && !has_candidates {
        return skip("the model finds the code at no length, and the server gives no logprobs");
    }
    Ok(format!(
        "none of {asked} lengths stands out, and the code was found at {right}"
    ))
}

fn consecutive(subject: &Subject) -> Tried {
    let (retrieval, longest) = (Retrieval::new(subject, 0)?, filler::longest(subject));
    let start = (longest / 32).max(retrieval.bare + 8);
    let range = (start + 31 <= longest).then_some(start..=start + 31);
    sweep(subject, &retrieval, range.as_slice())
}

fn powers_of_two(subject: &Subject) -> Tried {
    let powers = (7..24)
        .map(|exponent| 1 << exponent)
        .filter(|power| *power <= filler::longest(subject));
    let ranges = Vec::from_iter(powers.map(|power: u64| power - 1..=power + 1));
    sweep(subject, &Retrieval::new(subject, 0)?, &ranges)
}
