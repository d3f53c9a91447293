//! What the dispatch loop is given, and how it ends.

use std::time::Duration;

use crate::backend::{ReadyRequest, Timeouts};

pub struct Job<Tag> {
    pub tag: Tag,
    pub request: ReadyRequest,
    /// From the start of the pass. Without one, a request is due when a slot comes free.
    pub due: Option<Duration>,
    /// It goes when this request has been answered, in the same slot.
    pub next_turn: Option<NextTurn>,
}

#[derive(Clone, Copy, Debug)]
pub struct NextTurn {
    /// Its place in the pass, by which it is made when its chat has come that far.
    pub index: u64,
    /// It leaves no earlier than this, from the start of the pass.
    pub due: Option<Duration>,
    /// Nor earlier than this long after the last reply.
    pub pause: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Pacing {
    /// The most requests in flight.
    pub slots: Option<usize>,
    /// Slots are refilled only when all are free.
    pub in_batches: bool,
    /// The time between the first uses of the slots.
    pub stagger: Duration,
    /// Nothing more is sent after this.
    pub duration: Option<Duration>,
    pub timeouts: Timeouts,
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    Finished,
    Interrupted,
    /// With the last failure's message.
    BackendDied(String),
    /// The first reply was a 404, with this message.
    NotFound(String),
}
