//! How the requests of a pass make up chats. A request that is no turn is a chat of its own.

use std::ops::Range;

use super::sample::SampleEntry;

/// A pass goes through the samples in order, and begins again when they run out.
#[derive(Clone, Copy)]
pub struct Chats<'a>(pub &'a [SampleEntry]);

impl Chats<'_> {
    fn samples(&self) -> u64 {
        self.0.len().max(1) as u64
    }

    /// How many chats the samples hold.
    pub fn count(&self) -> u64 {
        match self.0.last().and_then(|last| last.traffic.as_ref()) {
            Some(traffic) => traffic.chat + 1,
            None => self.0.len() as u64,
        }
    }

    /// The number, within its pass, of a request's chat.
    pub fn of(&self, request: u64) -> u64 {
        let sample = self.0.get((request % self.samples()) as usize);
        match sample.and_then(|sample| sample.traffic.as_ref()) {
            Some(traffic) => request / self.samples() * self.count() + traffic.chat,
            None => request,
        }
    }

    fn turn(&self, request: u64) -> u64 {
        let sample = self.0.get((request % self.samples()) as usize);
        sample.map_or(0, |sample| sample.turn().into())
    }

    pub fn opens(&self, request: u64) -> bool {
        self.turn(request) == 0
    }

    /// All the requests of a request's chat.
    pub fn around(&self, request: u64) -> Range<u64> {
        let mut end = request + 1;
        while !self.opens(end) && !end.is_multiple_of(self.samples()) {
            end += 1;
        }
        request.saturating_sub(self.turn(request))..end
    }

    /// How many requests the first `chats` chats of a pass have.
    pub fn requests_in(&self, chats: u64) -> u64 {
        let (repeats, rest) = (chats / self.count().max(1), chats % self.count().max(1));
        let mut requests = rest;
        while self.of(requests) < rest {
            requests += 1;
        }
        repeats.saturating_mul(self.samples()) + requests
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Traffic;

    #[test]
    fn chats_go_on_being_numbered_when_the_samples_are_repeated() {
        let samples =
            [(0, 0), (0, 1), (1, 0), (2, 0), (2, 1), (2, 2)].map(|(chat, turn)| SampleEntry {
                traffic: Some(Box::new(Traffic {
                    chat,
                    turn,
                    ..Traffic::default()
                })),
                ..SampleEntry::default()
            });
        let chats = Chats(&samples);
        assert_eq!(
            Vec::from_iter((0..9).map(|request| chats.of(request))),
            [0, 0, 1, 2, 2, 2, 3, 3, 4]
        );
        assert_eq!(
            [1, 2, 4, 7].map(|request| chats.around(request)),
            [0..2, 2..3, 3..6, 6..8]
        );
        assert_eq!(
            [0, 1, 2, 3, 4].map(|count| chats.requests_in(count)),
            [0, 2, 3, 6, 8]
        );
    }
}
