//! Whether the client, rather than the server, may have set a cell's speeds.

use super::facts::CellFacts;
use super::round::Latency;
use crate::stats::median;

/// Lags below this are ordinary scheduling.
const ORDINARY_LAG_MS: f64 = 10.0;

#[derive(Clone, Copy, Debug)]
pub struct ClientLimit {
    pub lag_ms: f64,
    pub cpu_share: Option<f64>,
    /// It used nearly all of its cores, so its lag is no bound on its effect.
    pub was_busy: bool,
}

impl ClientLimit {
    pub fn of(facts: &CellFacts) -> Option<ClientLimit> {
        let client = facts.client_health();
        let lag_ms = client
            .dispatch_lag_p99_ms
            .unwrap_or(0.0)
            .max(client.loop_lag_p99_ms.unwrap_or(0.0));
        let lagged = lag_ms > ORDINARY_LAG_MS
            && median(facts.latencies(Latency::Ttft)).is_some_and(|ttft| lag_ms > 0.1 * ttft);
        let seconds: f64 = facts
            .timed_rounds()
            .filter_map(|round| round.busy.seconds())
            .sum();
        let was_busy = client.cpu_share > Some(0.85) && seconds > 0.5;
        (lagged || was_busy).then_some(ClientLimit {
            lag_ms,
            cpu_share: client.cpu_share,
            was_busy,
        })
    }

    /// At most how many times as long the client made a time of `ms` seem, on the log scale.
    pub fn effect_on(&self, ms: f64) -> f64 {
        if self.was_busy || self.lag_ms >= ms {
            f64::INFINITY
        } else {
            -(-self.lag_ms / ms).ln_1p()
        }
    }
}
