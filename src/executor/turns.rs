//! The later turns of the chats that are under way. No clock is read here.

use std::collections::{BTreeMap, HashMap};

use super::job::NextTurn;

/// A turn waits for its body, for the reply before it, and then for its due time. Its key is the
/// number of the request before it.
pub struct TurnQueue<Body> {
    expected: HashMap<u64, AwaitedTurn<Body>>,
    /// By the due time.
    ready: BTreeMap<(u64, u64), Body>,
}

struct AwaitedTurn<Body> {
    turn: NextTurn,
    body: Option<Body>,
    due_us: Option<u64>,
}

impl<Body> TurnQueue<Body> {
    pub fn new() -> Self {
        TurnQueue {
            expected: HashMap::new(),
            ready: BTreeMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.expected.is_empty() && self.ready.is_empty()
    }

    pub fn expect(&mut self, after: u64, turn: NextTurn) {
        let awaited = AwaitedTurn {
            turn,
            body: None,
            due_us: None,
        };
        self.expected.insert(after, awaited);
    }

    pub fn note_body(&mut self, after: u64, body: Body) {
        if let Some(expected) = self.expected.get_mut(&after) {
            expected.body = Some(body);
            self.settle(after);
        }
    }

    /// Returns whether the chat keeps its slot. It also does if its next turn is due after the
    /// pass's end, or new chats would start in its last pause.
    pub fn note_reply(&mut self, request: u64, at_us: u64, failed: bool, end_us: u64) -> bool {
        let Some(expected) = self.expected.get_mut(&request) else {
            return false;
        };
        let NextTurn { due, pause, .. } = expected.turn;
        let due_us =
            (at_us + pause.as_micros() as u64).max(due.unwrap_or_default().as_micros() as u64);
        if failed || due_us >= end_us {
            self.expected.remove(&request);
            return !failed;
        }
        expected.due_us = Some(due_us);
        self.settle(request);
        true
    }

    fn settle(&mut self, after: u64) {
        if let Some(expected) = self.expected.get_mut(&after)
            && let Some(due_us) = expected.due_us
            && let Some(body) = expected.body.take()
        {
            self.expected.remove(&after);
            self.ready.insert((due_us, after), body);
        }
    }

    pub fn next_due_us(&self) -> Option<u64> {
        self.ready.first_key_value().map(|((due_us, _), _)| *due_us)
    }

    /// The earliest turn, with its due time, if that has come.
    pub fn take_due(&mut self, now_us: u64) -> Option<(u64, Body)> {
        if self.next_due_us()? > now_us {
            return None;
        }
        self.ready
            .pop_first()
            .map(|((due_us, _), body)| (due_us, body))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn expecting(due_us: Option<u64>) -> TurnQueue<&'static str> {
        let mut turns = TurnQueue::new();
        turns.expect(
            7,
            NextTurn {
                index: 8,
                due: due_us.map(Duration::from_micros),
                pause: Duration::from_micros(50),
            },
        );
        turns
    }

    #[test]
    fn a_turn_is_due_after_the_reply_and_the_pause_but_not_before_its_recorded_time() {
        for (recorded_us, due_us) in [(None, 150), (Some(120), 150), (Some(900), 900)] {
            let mut turns = expecting(recorded_us);
            turns.note_body(7, "body");
            assert_eq!(turns.next_due_us(), None);
            assert!(turns.note_reply(7, 100, false, u64::MAX));
            assert_eq!(turns.take_due(due_us - 1), None);
            assert_eq!(turns.take_due(due_us), Some((due_us, "body")));
            assert!(turns.is_empty());
        }
    }

    #[test]
    fn a_body_that_is_made_late_does_not_move_the_due_time() {
        let mut turns = expecting(None);
        turns.note_reply(7, 100, false, u64::MAX);
        turns.note_body(7, "body");
        assert_eq!(turns.take_due(5000), Some((150, "body")));
    }

    #[test]
    fn a_failure_or_the_end_of_the_pass_ends_the_chat() {
        for (failed, end_us) in [(true, u64::MAX), (false, 150)] {
            let mut turns = expecting(None);
            assert_eq!(turns.note_reply(7, 100, failed, end_us), !failed);
            turns.note_body(7, "body");
            assert!(turns.is_empty());
        }
    }
}
