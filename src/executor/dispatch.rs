//! Lets each request go when it is due and has a slot. This runs on a plain thread, whose sleeps
//! are ten times as exact as the event loop's.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use tokio::task::AbortHandle;

use super::health::HealthMonitor;
use super::job::{Ending, Job, NextTurn, Pacing};
use super::slots::Slots;
use super::turns::TurnQueue;
use crate::backend::{Backend, Clock};
use crate::model::{ClientHealth, Failure, FailureKind, Response};
use crate::runtime;

/// How soon an interrupt is noticed.
const LONGEST_WAIT_US: u64 = 50_000;
/// After this many failures in a row, the server is asked whether it is still there.
const FAILURES_BEFORE_DOUBT: usize = 5;

pub enum News<Tag> {
    Finished(Finished),
    /// The turn that follows the request with this number.
    Prepared(u64, Result<Box<Job<Tag>>>),
}

pub struct Finished {
    number: u64,
    at_us: u64,
    lag_us: u64,
    failure: Option<Failure>,
    got_token: bool,
}

pub struct Dispatcher<'a, Tag> {
    backend: &'a Arc<Backend>,
    pacing: Pacing,
    clock: Clock,
    health: HealthMonitor,
    slots: Slots,
    in_flight: HashMap<u64, AbortHandle>,
    sent: u64,
    responses: Sender<(Tag, Response)>,
    turns: TurnQueue<Box<Job<Tag>>>,
    /// Asks for the turn that follows the request with this number.
    wanted: Sender<(u64, NextTurn)>,
    news: (Sender<News<Tag>>, Receiver<News<Tag>>),
    failures_in_a_row: usize,
    unanswered_in_a_row: usize,
    /// A probe of the server that is under way. It gives the last failure's message if the server
    /// is gone.
    doubt: Option<JoinHandle<Option<String>>>,
    has_schedule: bool,
}

impl<'a, Tag: Send + 'static> Dispatcher<'a, Tag> {
    pub fn new(
        backend: &'a Arc<Backend>,
        pacing: Pacing,
        responses: Sender<(Tag, Response)>,
        wanted: Sender<(u64, NextTurn)>,
        news: (Sender<News<Tag>>, Receiver<News<Tag>>),
    ) -> Self {
        Dispatcher {
            backend,
            pacing,
            health: HealthMonitor::start(),
            slots: Slots::new(&pacing),
            in_flight: HashMap::new(),
            sent: 0,
            responses,
            turns: TurnQueue::new(),
            wanted,
            news,
            failures_in_a_row: 0,
            unanswered_in_a_row: 0,
            doubt: None,
            has_schedule: false,
            clock: Clock::start(),
        }
    }

    /// Requests still in flight at an early ending are dropped unrecorded, for `resume` to send.
    pub fn run(
        mut self,
        jobs: impl Iterator<Item = Result<Job<Tag>>>,
        storing_failed: impl Fn() -> bool,
    ) -> Result<(Ending, ClientHealth)> {
        let ending = self.dispatch(jobs, storing_failed);
        for request in self.in_flight.values() {
            request.abort();
        }
        Ok((ending?, self.health.finish()))
    }

    fn dispatch(
        &mut self,
        mut jobs: impl Iterator<Item = Result<Job<Tag>>>,
        storing_failed: impl Fn() -> bool,
    ) -> Result<Ending> {
        let mut next = jobs.next().transpose()?;
        while next.is_some() || !self.in_flight.is_empty() || !self.turns.is_empty() {
            if runtime::interrupted() || storing_failed() {
                return Ok(Ending::Interrupted);
            }
            let now_us = self.clock.now_us();
            while let Some((due_us, turn)) = self.turns.take_due(now_us) {
                self.send(*turn, due_us, due_us);
            }
            let mut wait_us = match self.turns.next_due_us() {
                Some(due_us) => (due_us - now_us).min(LONGEST_WAIT_US),
                None => LONGEST_WAIT_US,
            };
            if let Some((due_us, leave_us)) = next.as_ref().and_then(|job| {
                self.slots
                    .times_us(job.due.map(|due| due.as_micros() as u64))
            }) {
                if leave_us >= self.end_us() {
                    next = None;
                } else if let Some(job) = next.take_if(|_| leave_us <= now_us) {
                    self.has_schedule = job.due.is_some();
                    self.slots.take();
                    self.send(job, due_us, leave_us);
                    next = jobs.next().transpose()?;
                }
                wait_us = leave_us.saturating_sub(now_us).min(wait_us);
            } else if now_us >= self.end_us() {
                // Chats that the end has cut short never give their slots back.
                next = None;
            }
            let inbox = &self.news.1;
            let news = match wait_us {
                0 => inbox.try_recv().ok(),
                _ => inbox.recv_timeout(Duration::from_micros(wait_us)).ok(),
            };
            match news {
                Some(News::Prepared(after, turn)) => self.turns.note_body(after, turn?),
                Some(News::Finished(finished)) => {
                    if let Some(last_words) = self.take_in(finished) {
                        return Ok(Ending::BackendDied(last_words));
                    }
                }
                None => {}
            }
            // A schedule cannot wait for the probe. Other loads do, so that a dead server is sent
            // no more.
            if (!self.has_schedule || self.doubt.as_ref().is_some_and(JoinHandle::is_finished))
                && let Some(last_words) = self.settle_doubt()
            {
                return Ok(Ending::BackendDied(last_words));
            }
        }
        Ok(self
            .settle_doubt()
            .map_or(Ending::Finished, Ending::BackendDied))
    }

    fn end_us(&self) -> u64 {
        self.pacing
            .duration
            .map_or(u64::MAX, |duration| duration.as_micros() as u64)
    }

    fn settle_doubt(&mut self) -> Option<String> {
        self.doubt.take()?.join().ok()?
    }

    fn send(&mut self, job: Job<Tag>, due_us: u64, leave_us: u64) {
        let backend = Arc::clone(self.backend);
        let (clock, timeouts, number) = (self.clock, self.pacing.timeouts, self.sent);
        let (responses, finished) = (self.responses.clone(), self.news.0.clone());
        let next_turn = job.next_turn;
        let task = runtime::spawn_stream(async move {
            let lag_us = clock.now_us().saturating_sub(leave_us);
            let mut response = backend.exchange(&job.request, clock, timeouts).await;
            let mut got_token = false;
            if let Some(timing) = &mut response.timing {
                timing.due_us = due_us;
                got_token = timing.chunks > 0;
            }
            let news = Finished {
                number,
                at_us: clock.now_us(),
                lag_us,
                failure: response.failure.clone(),
                got_token,
            };
            // Nobody listens once the pass has ended early.
            let _ = responses.send((job.tag, response));
            let _ = finished.send(News::Finished(news));
        });
        if let Some(turn) = next_turn {
            self.turns.expect(number, turn);
            // The thread that makes turns outlives this one.
            let _ = self.wanted.send((number, turn));
        }
        self.in_flight.insert(number, task);
        self.sent += 1;
    }

    /// Returns the last failure's message if the server has hung.
    fn take_in(&mut self, finished: Finished) -> Option<String> {
        self.in_flight.remove(&finished.number);
        let (failed, end_us) = (finished.failure.is_some(), self.end_us());
        if !self
            .turns
            .note_reply(finished.number, finished.at_us, failed, end_us)
        {
            self.slots.release(finished.at_us);
        }
        self.health.note_dispatch_lag(finished.lag_us);
        let is_refusal = |failure: &Failure| {
            failure.status.is_some_and(|status| status < 500) || failure.kind == FailureKind::Client
        };
        let Some(failure) = finished.failure.filter(|failure| !is_refusal(failure)) else {
            (self.failures_in_a_row, self.unanswered_in_a_row) = (0, 0);
            return None;
        };
        self.failures_in_a_row += 1;
        let unanswered = failure.kind == FailureKind::Timeout && !finished.got_token;
        self.unanswered_in_a_row = if unanswered {
            self.unanswered_in_a_row + 1
        } else {
            0
        };
        // A front end can outlive a hung engine; but under overload a whole wave of requests can
        // time out, too.
        let hung = self
            .pacing
            .slots
            .is_some_and(|slots| self.unanswered_in_a_row >= FAILURES_BEFORE_DOUBT + slots);
        let time_to_ask = self.failures_in_a_row.is_multiple_of(FAILURES_BEFORE_DOUBT)
            && (self.failures_in_a_row / FAILURES_BEFORE_DOUBT).is_power_of_two();
        if hung {
            return Some(failure.message);
        }
        if time_to_ask && self.doubt.is_none() {
            let backend = Arc::clone(self.backend);
            self.doubt = Some(std::thread::spawn(move || {
                (!backend.is_alive()).then_some(failure.message)
            }));
        }
        None
    }
}
