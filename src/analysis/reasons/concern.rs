//! Everything that a warning can be about.

use std::collections::BTreeMap;

use super::measure::Measure;
use super::measure::Measure::{E2e, Kl, Parity, Requests, Score, Throughput, Tpot, Ttft};
use super::obstacles::{CacheMeans, KlFault, KlGap, NoLogprobs, OtherIds, ScorerMismatch};
use crate::model::{Api, Cache, Cell, FailureKind, Load, Shard, Split};

/// Each concern stands under its kind, with its data and the measures that it qualifies.
macro_rules! concerns {
    ($($kind:ident: $($name:ident $({ $($data:tt)* })? [$($measure:ident),*]),+;)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Concern {
            $($($name $({ $($data)* })?,)+)*
        }

        impl Concern {
            /// Its name in JSON and in `docs/warnings.md`.
            pub fn kind(&self) -> &'static str {
                match self {
                    $($(Concern::$name { .. } => stringify!($kind),)+)*
                }
            }

            pub fn measures(&self) -> &'static [Measure] {
                match self {
                    $($(Concern::$name { .. } => &[$($measure),*],)+)*
                }
            }
        }
    };
}

concerns! {
    backend_gave_up: GaveUp { backend: String, why: String } [];
    cache_dependent: CacheDependent { drop: f64, easier: Cache } [Score];
    cache_missed: TooFewHits { share: f64, allowed: f64 } [Ttft],
        DocumentNotKept { asked: u64, planned: u64 } [Kl];
    cache_not_cold:
        HitsDiffer { shares: [f64; 2] } [Throughput, Ttft, E2e],
        WarmRounds { rounds: Vec<u32>, means: CacheMeans } [Ttft, Throughput],
        TooManyHits { share: f64, allowed: Option<f64>, means: CacheMeans } [Ttft, Throughput];
    cache_not_warm: NotWarm { share: f64 } [Ttft];
    cache_unknown:
        HitsUnseen { means: CacheMeans } [Ttft],
        EitherMayHaveHit [Throughput, Ttft, E2e],
        HitsUntold { told: String, share: f64, silent: String } [Throughput, Ttft, E2e];
    cells_unpaired:
        CellsMissing { cells: Vec<Cell> } [],
        CellsExtra { cells: Vec<Cell> } [];
    characters_garbled: CharactersGarbled [Score, Parity];
    client_limited: ClientLagged { lag_ms: f64, cpu_share: Option<f64> } [Ttft, Throughput];
    cut_off:
        CutOff { share: f64 } [Score],
        OnlyBeginnings { cut: u64, replies: usize } [Parity];
    drift: Drift [Throughput, Ttft, Tpot, E2e];
    kl_fault: Faulty { backend: String, fault: KlFault } [Kl];
    kl_incomplete: KlIncomplete { gap: KlGap } [Kl];
    load_dependent: LoadDependent { drop: f64, easier: Load } [Score];
    load_not_reached: LoadNotReached { slots: usize } [Throughput];
    logprobs_unsupported: Unexplainable { backend: String, why: NoLogprobs } [Parity];
    not_scored: NotScored { count: u64 } [Score];
    not_steady: NotSteady { rates: [f64; 2], seconds: [f64; 2] } [Throughput];
    not_streamed:
        NotStreamed [Ttft, Tpot],
        HeldBack { backend: String } [Tpot];
    output_lengths_differ:
        ReplyLengths { backends: [String; 2], means: [f64; 2], are_far: bool } [E2e, Throughput],
        SpreadDiffers [Throughput, E2e];
    output_short: EndedEarly { count: u64, given: u64, asked: u64, forced: bool } [E2e, Throughput];
    paired_by_id: PairedById [Score, Parity];
    prompt_tokens_differ:
        Miscounted {
            count: u64,
            is_every_prompt: bool,
            sample: String,
            counts: [u64; 2],
            api: Api,
        } [Ttft],
        LeavesTokenizer { count: u64, sample: String, split: Split } [Score],
        IdsDiffer { ids: Box<OtherIds> } [Score],
        CountsDiffer {
            backends: [String; 2],
            requests: u64,
            sample: String,
            counts: [u32; 2],
            ids_may_help: bool,
        } [Score, Ttft],
        OtherPrompts { samples: u64, ids: Option<Box<OtherIds>>, ids_may_help: bool } [Parity],
        PromptLengths { means: [f64; 2] } [Throughput, Ttft, E2e];
    requests_failed:
        RequestsFailed {
            kinds: BTreeMap<FailureKind, u64>,
            sent: u64,
            first: String,
            count_as_wrong: bool,
        } [Requests, Score, Throughput],
        ChatsEnded { failed: u64, begun: u64, turns: u64 } [Requests, Throughput],
        UntimedFailed { count: u64, first: String } [Requests, Parity, Kl],
        LoadShed { lost: [u64; 2] } [Throughput, Ttft, Tpot, E2e];
    resent: Resent { count: u64 } [Requests];
    resumed:
        SentInLooks [Throughput],
        ChatsResent [Throughput],
        Resumed [Throughput],
        TraceResumed [Ttft];
    retried: Retried { count: u64 } [Ttft, E2e, Throughput];
    rows_left_out: RowsLeftOut { what: String } [];
    same_server: SameServer { backends: [String; 2] } [];
    samples_differ:
        OtherSamples [Throughput, Ttft, Tpot, E2e],
        OtherPacing [Throughput, Ttft, Tpot, E2e];
    samples_unpaired: Unpaired { samples: Vec<String> } [Score, Parity];
    scorer_revised: Rescored [Score];
    scorers_differ: ScorersDiffer { mismatch: ScorerMismatch } [Score];
    shard: OneShard { shard: Shard } [];
    shard_urls_differ: ShardUrlsDiffer [];
    shards_apart:
        ShardsApart [],
        SlightOverlap { share: f64 } [Throughput, Ttft, Tpot, E2e],
        EitherSentApart [Throughput, Ttft, Tpot, E2e];
    tokens_estimated:
        TokensEstimated { is_counted: bool } [Tpot, Throughput];
    truncated: Truncated { count: usize, samples: usize, needles: usize } [Score];
    work_missing:
        UntimedMissing { count: u64 } [Requests, Parity, Kl],
        WorkMissing { count: u64, are_rounds: bool } [Requests, Score];
}
