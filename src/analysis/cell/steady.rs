//! Throughput while the load held. A pass begins with the load building up and ends with it
//! draining away, and one slow request can make the end most of the pass.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::{Load, Response};
use crate::stats::median;

/// A difference of less than this many seconds may be only how threads were scheduled.
pub const NOTICEABLE_S: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Steady {
    pub output_tokens_per_s: f64,
    pub duration_s: f64,
}

/// What one round did while its load held.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Held {
    pub tokens: f64,
    pub seconds: f64,
    /// For shards that sent together for less than half of the time, that share.
    pub slight_overlap: Option<f64>,
}

impl Steady {
    pub fn of(rounds: impl Iterator<Item = Held>) -> Option<Steady> {
        let (mut tokens, mut duration_s) = (0.0, 0.0);
        for held in rounds {
            tokens += held.tokens;
            duration_s += held.seconds;
        }
        (duration_s > 0.0).then(|| Steady {
            output_tokens_per_s: tokens / duration_s,
            duration_s,
        })
    }
}

/// The instants of one round, by the Unix microsecond at which each of its parts began. A part is
/// a shard, or what one `resume` sent.
#[derive(Default)]
pub struct Timeline(BTreeMap<u64, Part>);

/// What the plan says of when a load can hold, in seconds into a part.
#[derive(Clone, Copy, Default)]
pub struct PlannedTimes {
    /// The time between the openings of slots.
    pub stagger: f64,
    /// When sending stops.
    pub duration: Option<f64>,
}

/// Instants are seconds into the part. They are narrow, since there may be millions.
#[derive(Default)]
struct Part {
    /// When each chat took its slot, and when each gave it up.
    starts: Vec<f32>,
    ends: Vec<f32>,
    replies: Vec<Reply>,
}

struct Reply {
    first: f32,
    last: f32,
    tokens: f32,
    /// It came in one piece, so `first` is when it was asked for.
    is_whole: bool,
}

/// From and to, in seconds.
type Period = (f64, f64);

fn seconds(us: u64) -> f32 {
    (us as f64 / 1e6) as f32
}

impl Timeline {
    pub fn add(&mut self, response: &Response, opens_chat: bool, closes_chat: bool) {
        let Some(timing) = &response.timing else {
            return;
        };
        let part = self.0.entry(timing.epoch_us).or_default();
        if opens_chat {
            part.starts.push(seconds(timing.sent_us));
        }
        if closes_chat || !response.is_ok() {
            part.ends.push(seconds(timing.end_us));
        }
        if let Some(tokens @ 1..) = response.usage.output_tokens
            && response.is_ok()
        {
            let last_us = timing.last_token_us.unwrap_or(timing.end_us);
            let first_us = timing.first_token_us.filter(|first_us| *first_us < last_us);
            part.replies.push(Reply {
                first: seconds(first_us.unwrap_or(timing.sent_us)),
                is_whole: first_us.is_none(),
                last: seconds(last_us),
                tokens: tokens as f32,
            });
        }
    }

    /// The parts of a resumed round add up.
    pub fn held_by_one_client(
        &self,
        load: &Load,
        slots: Option<usize>,
        planned: PlannedTimes,
    ) -> Held {
        let mut held = Held::default();
        for part in self.0.values() {
            if let Some(span) = part.held(load, slots, planned) {
                held.tokens += part.tokens_in(span);
                held.seconds += span.1 - span.0;
            }
        }
        held
    }

    /// The load of a sharded round held only while every shard's did.
    pub fn held_by_shards(&self, load: &Load, planned: PlannedTimes) -> Held {
        let earliest_us = self.0.keys().next().copied().unwrap_or(0);
        let lead = |epoch_us: u64| (epoch_us - earliest_us) as f64 / 1e6;
        let slots = load
            .concurrency()
            .map(|all| (all as usize / self.0.len().max(1)).max(1));
        let (mut common, mut together, mut last_end) =
            ((0.0, f64::INFINITY), (0.0, f64::INFINITY), 0.0_f64);
        for (&epoch_us, part) in &self.0 {
            let narrow = |span: Period, own: Period| {
                (
                    span.0.max(own.0 + lead(epoch_us)),
                    span.1.min(own.1 + lead(epoch_us)),
                )
            };
            common = narrow(common, part.held(load, slots, planned).unwrap_or_default());
            together = narrow(together, (0.0, latest(&part.ends)));
            last_end = last_end.max(lead(epoch_us) + latest(&part.ends));
        }
        let mut held = Held::default();
        let overlap = (together.1 - together.0).max(0.0);
        if overlap < last_end / 2.0 && last_end - overlap > NOTICEABLE_S {
            held.slight_overlap = Some(overlap / last_end);
        }
        if common.1 > common.0 && !self.0.is_empty() {
            held.seconds = common.1 - common.0;
            for (&epoch_us, part) in &self.0 {
                held.tokens +=
                    part.tokens_in((common.0 - lead(epoch_us), common.1 - lead(epoch_us)));
            }
        }
        held
    }
}

fn latest(instants: &[f32]) -> f64 {
    instants.iter().copied().fold(0.0, f32::max).into()
}

impl Part {
    fn held(&self, load: &Load, slots: Option<usize>, planned: PlannedTimes) -> Option<Period> {
        let last_start = latest(&self.starts);
        let ends = || self.ends.iter().map(|end| f64::from(*end));
        let (from, to) = match load {
            // A batch's wait for its slowest request is part of that load.
            Load::Batches(_) => (0.0, latest(&self.ends)),
            // The server fills for as long as a usual request takes, and drains after the last arrival.
            _ if load.is_scheduled() => {
                let starts = || self.starts.iter().map(|start| f64::from(*start));
                let usual = median(ends().zip(starts()).map(|(end, start)| end - start))?;
                (starts().reduce(f64::min)? + usual.max(0.0), last_start)
            }
            _ => {
                let filling = slots.unwrap_or(self.starts.len()).checked_sub(1)?;
                if filling >= self.starts.len() {
                    return None;
                }
                let all_taken = *self
                    .starts
                    .clone()
                    .select_nth_unstable_by(filling, f32::total_cmp)
                    .1;
                // A duration ends a pass while its chats are under way.
                let last_token = self
                    .replies
                    .iter()
                    .map(|reply| f64::from(reply.last))
                    .reduce(f64::max);
                let left_empty = ends()
                    .filter(|end| *end > last_start)
                    .reduce(f64::min)
                    .or(last_token)?;
                let all_open = filling as f64 * planned.stagger;
                (
                    all_open.max(all_taken.into()),
                    left_empty.min(planned.duration.unwrap_or(f64::INFINITY)),
                )
            }
        };
        (to > from).then_some((from, to))
    }

    /// A reply's later tokens are taken to come evenly between its first and its last.
    fn tokens_in(&self, (from, to): Period) -> f64 {
        let mut tokens = 0.0;
        for reply in &self.replies {
            let (first, last) = (f64::from(reply.first), f64::from(reply.last));
            let come_by = |instant: f64| {
                if instant >= last {
                    f64::from(reply.tokens)
                } else if instant >= first {
                    let at_first = if reply.is_whole { 0.0 } else { 1.0 };
                    at_first
                        + (f64::from(reply.tokens) - at_first) * (instant - first) / (last - first)
                } else {
                    0.0
                }
            };
            tokens += come_by(to) - come_by(from);
        }
        tokens
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Arrivals, Timing, Usage};

    /// Each request is its part's start, and its own start and end, in seconds, and has 100 tokens.
    fn timeline(requests: &[(u64, u64, u64)]) -> Timeline {
        let mut timeline = Timeline::default();
        for &(epoch, start, end) in requests {
            let [epoch_us, sent_us, end_us] =
                [epoch, start, end].map(|seconds| seconds * 1_000_000);
            let response = Response {
                usage: Usage {
                    output_tokens: Some(100),
                    ..Usage::default()
                },
                timing: Some(Timing {
                    epoch_us,
                    sent_us,
                    first_token_us: Some(sent_us + 1000),
                    last_token_us: Some(end_us),
                    end_us,
                    ..Timing::default()
                }),
                ..Response::default()
            };
            timeline.add(&response, true, true);
        }
        timeline
    }

    #[test]
    fn a_straggler_counts_only_while_the_other_slots_were_busy() {
        let timeline = timeline(&[(0, 0, 1), (0, 1, 2), (0, 2, 3), (0, 3, 4), (0, 0, 100)]);
        let held =
            timeline.held_by_one_client(&Load::Concurrent(2), Some(2), PlannedTimes::default());
        assert_eq!((held.seconds, held.tokens.round()), (4.0, 405.0));
    }

    #[test]
    fn a_load_holds_from_when_all_slots_are_open_until_sending_stops() {
        let timeline = timeline(&[(0, 0, 1), (0, 1, 2), (0, 2, 50), (0, 3, 60)]);
        let planned = PlannedTimes {
            stagger: 3.0,
            duration: Some(5.0),
        };
        assert_eq!(
            timeline
                .held_by_one_client(&Load::Concurrent(2), Some(2), planned)
                .seconds,
            2.0
        );
    }

    #[test]
    fn a_reply_in_one_piece_counts_for_the_time_that_it_took() {
        let mut timeline = timeline(&[(0, 0, 4), (0, 0, 5)]);
        for reply in &mut timeline.0.get_mut(&0).unwrap().replies {
            (reply.first, reply.is_whole) = (0.0, true);
        }
        let held =
            timeline.held_by_one_client(&Load::Concurrent(2), Some(2), PlannedTimes::default());
        assert_eq!((held.seconds, held.tokens.round()), (4.0, 180.0));
    }

    #[test]
    fn a_load_that_was_never_reached_never_held() {
        let timeline = timeline(&[(0, 0, 5), (0, 1, 6)]);
        let rate = Load::Rate {
            per_second: 1.0,
            arrivals: Arrivals::Even,
            cap: None,
        };
        for (load, slots) in [(Load::Concurrent(3), Some(3)), (rate, None)] {
            assert_eq!(
                Steady::of(
                    [timeline.held_by_one_client(&load, slots, PlannedTimes::default())]
                        .into_iter()
                ),
                None
            );
        }
    }

    #[test]
    fn shards_hold_their_load_only_while_all_of_them_send() {
        let held = timeline(&[(0, 0, 10), (9, 0, 10)])
            .held_by_shards(&Load::Concurrent(2), PlannedTimes::default());
        assert_eq!((held.seconds, held.tokens.round()), (1.0, 21.0));
        assert_eq!(held.slight_overlap, Some(1.0 / 19.0));
        let held = timeline(&[(0, 0, 10), (1, 0, 10)])
            .held_by_shards(&Load::Concurrent(2), PlannedTimes::default());
        assert_eq!((held.seconds, held.slight_overlap), (9.0, None));
    }
}
