//! What each kind of pass is: its requests, their pacing, and what happens around them.

use crate::config::{Settings, WarmUp};
use crate::model::{Extent, Load, Pass, PlannedCell};

/// How many candidates are asked for at each token. vLLM allows 20.
pub const TOP_LOGPROBS: u32 = 10;
/// How many requests stand for a load that has no concurrency of its own.
pub const SMALL_WAVE: u32 = 8;

/// One pass of one cell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub cell: usize,
    pub pass: Pass,
    /// Untimed passes are recorded as round 0, though they come after the last.
    pub round: u32,
}

#[derive(Clone, Copy)]
pub struct PassKind {
    /// Its name in progress lines and in the files through which shards meet.
    pub name: &'static str,
    pub count: RequestCount,
    /// Its prompts share no text with the samples.
    pub filler: bool,
    /// This stands in for the samples' output limit.
    pub max_tokens: Option<u64>,
    /// How many candidates to ask for at each token.
    pub logprobs: Option<u32>,
    /// It only readies the server for another pass. So it is sent again whenever that one is,
    /// follows no schedule, and neither waits for other shards nor flushes the cache.
    pub preparatory: bool,
    /// The server's counters and the client's health are logged.
    pub logged: bool,
    pub profiled: bool,
}

#[derive(Clone, Copy)]
pub enum RequestCount {
    WarmUp,
    AsPlanned,
    EachSample,
    /// Each sample, and at least a full wave, since answers depend on the batch.
    EachSampleUnderLoad,
    OneWave,
}

impl PassKind {
    pub fn of(pass: Pass) -> PassKind {
        let plain = PassKind {
            name: "untimed",
            count: RequestCount::EachSample,
            filler: false,
            max_tokens: None,
            logprobs: None,
            preparatory: false,
            logged: false,
            profiled: false,
        };
        match pass {
            Pass::Warmup => PassKind {
                name: "warm-up",
                count: RequestCount::WarmUp,
                filler: true,
                preparatory: true,
                ..plain
            },
            Pass::Prime => PassKind {
                name: "priming the cache",
                max_tokens: Some(1),
                preparatory: true,
                ..plain
            },
            Pass::Natural => PassKind {
                name: "natural replies",
                count: RequestCount::EachSampleUnderLoad,
                ..plain
            },
            Pass::Timed => PassKind {
                name: "timed",
                count: RequestCount::AsPlanned,
                logged: true,
                ..plain
            },
            Pass::Logprobs => PassKind {
                name: "logprobs",
                count: RequestCount::EachSampleUnderLoad,
                logprobs: Some(TOP_LOGPROBS),
                ..plain
            },
            Pass::Kl => PassKind {
                name: "KL",
                ..plain
            },
            Pass::Profile => PassKind {
                name: "profiled",
                count: RequestCount::OneWave,
                profiled: true,
                ..plain
            },
            Pass::Unknown => plain,
        }
    }

    /// What ends this pass of a cell, over all shards.
    pub fn extent(&self, planned: &PlannedCell, settings: &Settings) -> Extent {
        let load = planned.cell.load;
        let wave = match load {
            Load::Rate { cap: None, .. } | Load::Trace { cap: None, .. } => 1,
            _ => load.concurrency().unwrap_or(SMALL_WAVE),
        };
        let most = planned.stopped_at.or(planned.requests).unwrap_or(u64::MAX);
        Extent::Requests(match self.count {
            RequestCount::AsPlanned => return planned.extent(),
            RequestCount::WarmUp => match settings.warm_up {
                WarmUp::Requests(count) => count.into(),
                WarmUp::OneWave { at_most } => wave.min(at_most).into(),
            },
            RequestCount::EachSample => planned.samples_due(),
            RequestCount::EachSampleUnderLoad => planned.samples_due().max(most.min(wave.into())),
            RequestCount::OneWave => most.min(load.concurrency().unwrap_or(SMALL_WAVE).into()),
        })
    }
}
