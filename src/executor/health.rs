//! The client watches itself, since its own delays would pass for the server's.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::model::ClientHealth;
use crate::stats::quantile;
use crate::{process, runtime};

const TICK: Duration = Duration::from_millis(20);
/// The event loop's timers are this late even when it is idle.
const TIMER_GRAIN: Duration = Duration::from_millis(1);

pub struct HealthMonitor {
    start: Instant,
    cpu_at_start: Option<Duration>,
    dispatch_lags_ms: Vec<f64>,
    /// The ticking tasks end when this is dropped.
    loop_lags_ms: mpsc::Receiver<f64>,
}

impl HealthMonitor {
    pub fn start() -> HealthMonitor {
        let (lags, loop_lags_ms) = mpsc::channel();
        for event_loop in runtime::event_loops() {
            event_loop.spawn(tick(lags.clone()));
        }
        HealthMonitor {
            start: Instant::now(),
            cpu_at_start: process::cpu_time(),
            dispatch_lags_ms: Vec::new(),
            loop_lags_ms,
        }
    }

    pub fn note_dispatch_lag(&mut self, lag_us: u64) {
        self.dispatch_lags_ms.push(lag_us as f64 / 1000.0);
    }

    pub fn finish(mut self) -> ClientHealth {
        let cpu = process::cpu_time()
            .zip(self.cpu_at_start)
            .map(|(now, then)| now.saturating_sub(then));
        ClientHealth {
            dispatch_lag_p99_ms: quantile(&mut self.dispatch_lags_ms, 0.99),
            loop_lag_p99_ms: quantile(&mut self.loop_lags_ms.try_iter().collect::<Vec<_>>(), 0.99),
            cpu_share: cpu.map(|cpu| {
                cpu.as_secs_f64() / self.start.elapsed().as_secs_f64() / runtime::cores() as f64
            }),
        }
    }
}

async fn tick(lags_ms: mpsc::Sender<f64>) {
    loop {
        let asleep = Instant::now();
        tokio::time::sleep(TICK).await;
        let lag = asleep.elapsed().saturating_sub(TICK + TIMER_GRAIN);
        if lags_ms.send(lag.as_secs_f64() * 1000.0).is_err() {
            break;
        }
    }
}
