//! When each of a load's slots came free. No clock is read here.

use std::collections::VecDeque;

use super::job::Pacing;

pub struct Slots {
    count: Option<usize>,
    in_batches: bool,
    free_since_us: VecDeque<u64>,
    /// How many slots are free, but wait for the rest of their batch.
    held_back: usize,
}

impl Slots {
    pub fn new(pacing: &Pacing) -> Slots {
        let stagger_us = pacing.stagger.as_micros() as u64;
        let free_since_us = (0..pacing.slots.unwrap_or(0) as u64)
            .map(|slot| slot * stagger_us)
            .collect();
        Slots {
            count: pacing.slots,
            in_batches: pacing.in_batches,
            free_since_us,
            held_back: 0,
        }
    }

    /// From when the next slot is free, if one is.
    pub fn next_free_us(&self) -> Option<u64> {
        if self.count.is_none() {
            Some(0)
        } else {
            self.free_since_us.front().copied()
        }
    }

    pub fn take(&mut self) {
        self.free_since_us.pop_front();
    }

    pub fn release(&mut self, at_us: u64) {
        let Some(count) = self.count else { return };
        self.held_back += 1;
        if !self.in_batches || self.held_back == count {
            let place = self.free_since_us.partition_point(|since| *since <= at_us);
            for _ in 0..std::mem::take(&mut self.held_back) {
                self.free_since_us.insert(place, at_us);
            }
        }
    }

    /// When a request is due, and when it may leave.
    pub fn times_us(&self, scheduled_us: Option<u64>) -> Option<(u64, u64)> {
        let free_us = self.next_free_us()?;
        let due_us = scheduled_us.unwrap_or(free_us);
        Some((due_us, due_us.max(free_us)))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::backend::Timeouts;
    use crate::model::{Response, Timing};

    fn slots(count: usize, in_batches: bool, stagger: Duration) -> Slots {
        let timeouts = Timeouts {
            first_token: Duration::ZERO,
            silence: Duration::ZERO,
            total: None,
            retries: 0,
            is_patient: false,
        };
        Slots::new(&Pacing {
            slots: Some(count),
            in_batches,
            stagger,
            duration: None,
            timeouts,
        })
    }

    /// Eight requests due every 100 ms, a cap of one, and 500 ms each.
    #[test]
    fn waiting_for_a_slot_is_queue_time_and_not_latency() {
        let mut slots = slots(1, false, Duration::ZERO);
        let responses: Vec<Response> = (0..8)
            .map(|request| {
                let (due_us, sent_us) = slots.times_us(Some(request * 100_000)).unwrap();
                slots.take();
                assert_eq!(slots.next_free_us(), None);
                let end_us = sent_us + 500_000;
                slots.release(end_us);
                Response {
                    timing: Some(Timing {
                        due_us,
                        sent_us,
                        end_us,
                        last_token_us: Some(end_us),
                        ..Timing::default()
                    }),
                    ..Response::default()
                }
            })
            .collect();
        let queued: Vec<f64> = responses.iter().filter_map(Response::queue_ms).collect();
        assert_eq!(
            queued,
            [0.0, 400.0, 800.0, 1200.0, 1600.0, 2000.0, 2400.0, 2800.0]
        );
        assert_eq!(
            responses.iter().filter_map(Response::queue_ms).sum::<f64>() / 8.0,
            1400.0
        );
        assert_eq!(
            responses
                .iter()
                .filter_map(Response::e2e_from_due_ms)
                .reduce(f64::max),
            Some(3300.0)
        );
    }

    #[test]
    fn a_batch_frees_its_slots_together() {
        let mut slots = slots(2, true, Duration::ZERO);
        slots.take();
        slots.take();
        slots.release(10);
        assert_eq!(slots.next_free_us(), None);
        slots.release(30);
        assert_eq!(slots.free_since_us, [30, 30]);
    }

    #[test]
    fn a_stagger_spreads_the_first_use_of_each_slot() {
        assert_eq!(
            slots(3, false, Duration::from_micros(500)).free_since_us,
            [0, 500, 1000]
        );
    }
}
