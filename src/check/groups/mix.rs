//! The seeded mix of bursts, shared prefixes, cancels and retries that the stress rules judge.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rand::RngExt;

use crate::backend::HangUp;
use crate::check::ask::{Answer, Ask, Stop, if_possible, skip};
use crate::check::filler;
use crate::check::refusal::is_for_lack_of_room;
use crate::check::subject::Subject;
use crate::seed::{self, Rng};
use crate::task::prompt::warm_up_text;

const LARGEST_BURST: usize = 16;
const SUSPECTS_KEPT: usize = 3;
const MARKER_DIGITS: usize = 8;

#[derive(Clone)]
pub struct Suspect {
    pub ask: Ask,
    pub answer: Answer,
    pub wave: u64,
}

#[derive(Default)]
pub struct Mix {
    pub shed: u64,
    pub answered: u64,
    pub cancelled: u64,
    pub has_logprobs: bool,
    /// Each with the marker of another request that it holds.
    pub leaking: Vec<(Suspect, String)>,
    /// The replies without their own markers, from the largest bursts, each with the size of its burst.
    pub unmarked: Vec<(usize, Suspect)>,
    pub looping: Vec<Suspect>,
    pub not_numbers: Vec<Suspect>,
    pub failed: Vec<Suspect>,
    /// A request on each shared prefix, with its cold answer from before the mix.
    pub canaries: Vec<(Ask, Answer)>,
    markers: HashSet<String>,
}

impl Mix {
    pub fn of(subject: &Subject) -> Result<Rc<Mix>, Stop> {
        subject.once("mix", || Mix::send(subject).map(Rc::new))
    }

    fn send(subject: &Subject) -> Result<Mix, Stop> {
        let Some(duration) = subject.options.stress else {
            return skip("it runs only with --stress");
        };
        let mut rng = seed::rng(subject.options.seed, "stress");
        let words = filler::longest(subject).min(512) / 2;
        let prefixes = [0, words / 8, words / 2, words]
            .map(|words| warm_up_text(words, &format!("stress {words}")));
        let mut mix = Mix {
            has_logprobs: if_possible(subject.ask_for_logprobs(&subject.continuing("Hello", 1)?))?
                .is_some(),
            ..Mix::default()
        };
        for prefix in &prefixes {
            let ask = mix.request(subject, prefix, &mut rng)?;
            mix.canaries
                .push((ask.clone(), subject.ask(&Ask { cache: None, ..ask })?));
        }

        let (start, mut retries) = (Instant::now(), Vec::new());
        for wave in 1.. {
            let mut asks: Vec<Ask> = std::mem::take(&mut retries);
            for _ in 0..rng.random_range(2..=LARGEST_BURST) {
                let prefix = &prefixes[rng.random_range(0..prefixes.len())];
                let mut ask = mix.request(subject, prefix, &mut rng)?;
                ask.streamed = rng.random_bool(0.7);
                ask.logprobs = rng.random_bool(0.3) && mix.has_logprobs;
                ask.hang_up = match rng.random_range(0..8) {
                    0 => Some(HangUp::After(Duration::from_millis(
                        rng.random_range(1..200),
                    ))),
                    1 => Some(HangUp::AtChunk(rng.random_range(1..5))),
                    _ => None,
                };
                // The plan must not depend on timing, so a request is retried even if it got through.
                if ask.hang_up.is_some() {
                    retries.push(Ask {
                        hang_up: None,
                        ..ask.clone()
                    });
                }
                asks.push(ask);
            }
            let burst = asks.len();
            for (answer, ask) in subject.send(&asks)?.into_iter().zip(asks) {
                match answer {
                    Some(answer) => mix.examine(Suspect { ask, answer, wave }, burst),
                    None => mix.cancelled += 1,
                }
            }
            if start.elapsed() >= duration || !mix.failed.is_empty() {
                break;
            }
        }
        Ok(mix)
    }

    /// A request whose reply begins with a marker that no other request has.
    fn request(&mut self, subject: &Subject, prefix: &str, rng: &mut Rng) -> Result<Ask, Stop> {
        let marker = rng.random_range(10_000_000..100_000_000_u64).to_string();
        let text =
            format!("{prefix}\nThe ticket is {marker}. The ticket is {marker}. The ticket is");
        self.markers.insert(marker);
        Ok(subject
            .continuing(&text, rng.random_range(12..28))?
            .sharing("stress"))
    }

    fn examine(&mut self, suspect: Suspect, burst: usize) {
        let keep = |list: &mut Vec<Suspect>| {
            if list.len() < SUSPECTS_KEPT {
                list.push(suspect.clone());
            }
        };
        let answer = &suspect.answer;
        match &answer.reply.failure {
            Some(failure) if crate::backend::is_about_nan(failure) => {
                return keep(&mut self.not_numbers);
            }
            // A server may shed load.
            Some(failure) if is_for_lack_of_room(failure) => {
                self.shed += 1;
                return;
            }
            Some(_) => return keep(&mut self.failed),
            None => self.answered += 1,
        }
        if answer.first_nan().is_some() {
            keep(&mut self.not_numbers);
        }
        let (prompt, said) = (suspect.ask.prompt.display(), answer.said());
        let is_own = |word: &str| self.markers.contains(word) && prompt.contains(word);
        if !said.split(|c: char| !c.is_ascii_digit()).any(is_own) {
            self.unmarked.push((burst, suspect.clone()));
            self.unmarked
                .sort_by_key(|(burst, _)| std::cmp::Reverse(*burst));
            self.unmarked.truncate(LARGEST_BURST);
        }
        if is_loop(&answer.said()) {
            keep(&mut self.looping);
        }
        if let Some(marker) = self.foreign_marker(&suspect.ask, answer)
            && self.leaking.len() < SUSPECTS_KEPT
        {
            self.leaking.push((suspect, marker));
        }
    }

    pub fn foreign_marker(&self, ask: &Ask, answer: &Answer) -> Option<String> {
        let (prompt, said) = (ask.prompt.display(), answer.said());
        let pieces = said.as_bytes().windows(MARKER_DIGITS);
        pieces
            .filter_map(|piece| str::from_utf8(piece).ok())
            .find(|piece| self.markers.contains(*piece) && !prompt.contains(piece))
            .map(String::from)
    }
}

/// Whether the text ends in one short piece, over and over.
pub fn is_loop(text: &str) -> bool {
    const TIMES: usize = 8;
    let bytes = text.as_bytes();
    (1..=12).any(|size| {
        let pieces = Vec::from_iter(bytes.rchunks_exact(size).take(TIMES));
        pieces.len() == TIMES && pieces.iter().all(|piece| *piece == pieces[0])
    })
}
