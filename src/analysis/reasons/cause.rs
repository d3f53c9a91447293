//! Why a check has its verdict, or was not made.

use super::measure::Measure;
use super::obstacles::{Departure, KlFault, KlGap, NoLogprobs, OtherIds, ScorerMismatch};

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// The comparison's own numbers were held against this limit, in its flag's unit.
    Measured(f64, Option<Qualifier>),

    /// How many requests failed and are missing, and whether the run under test has any of them.
    RequestsLost(u64, u64, bool),
    CellMissing,
    OneShard,
    NotSent,
    BaselineGone,
    NeedsBaseline,
    Unpaired(Vec<String>),

    Minimum {
        metric: String,
        mean: f64,
        /// In percent.
        minimum: f64,
        /// If it only lacks samples, how many would probably decide it.
        needed: Option<Option<u64>>,
    },
    StoppedBeforeMinimum,
    NoScoreForMinimum,
    ScorersDiffer(ScorerMismatch),
    NothingScored,

    /// The two servers make different ids of the prompts.
    OtherIds(Box<OtherIds>),
    /// They counted the prompts of these samples differently.
    OtherCounts(Vec<String>),
    /// The replies that no tie explains, the worst first.
    Departures(Vec<Departure>),
    /// How many replies were held against the baseline's, and how many of them part at a tie.
    RepliesAgree(u64, u64),
    /// So many pairs of replies have no answer, of so many.
    NoAnswers(u64, u64),
    /// These samples' replies differ, and neither a score nor logprobs can judge that.
    RepliesUnexplained(Vec<String>),
    LoadNotReached(u64),
    Unexplainable(String, NoLogprobs),
    Sampled,
    NothingAnswered,
    StoppedBeforeLastCall,
    /// These three have the ids of their samples.
    InvalidButRight(Vec<String>),
    RepeatsCallOtherwise(Vec<String>),
    CallsDiffer(Vec<String>),

    CandidateFault(KlFault),
    BaselineFault(KlFault),
    KlNotMeasured(KlGap),
    NoNoiseFloor,
    /// The noise floor, and a limit that is too near it.
    LimitWithinNoise(f64, f64),
    /// KL is so far over this noise floor that it fails any limit that could be judged.
    FarBeyondNoise(f64),

    ComparedWithItself,
    NoTimedRound,
    OutputUncounted,
    RepliesOfOtherLengths,
    /// This has the kind of the warning that says how.
    UnequalWork(&'static str),
    KnownOnOneSide,
}

/// What bears on a measured check besides its numbers.
#[derive(Clone, Debug, PartialEq)]
pub enum Qualifier {
    /// More samples or rounds would decide it. So far it is over its limit, or it is not.
    TooFew {
        is_over: bool,
    },
    DecidedAfter(u64),
    StoppedUndecided,
    BaselineScoresTooLittle,
    /// This share of the baseline's answers were cut off.
    BaselineCutOff(f64),
    /// More samples differ, and could be over the limit if they were explained.
    Unexplained,
    Gap(KlGap),
    BaselineTooNoisy,
    BaselineRoundsCoarsely,
    NoTwins,
    TwinsPartEarly,
    /// A sample, its KL, and its KL when it was resent.
    Outlier(String, f64, Option<f64>),
    MayHaveDrifted,
    ClientLimited,
    OneRound,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Unchecked {
    CellWithoutBaseline,
    OtherBackends {
        was_compared: bool,
    },
    Loads,
    CacheModes,
    ScoreIsOff,
    ScoreOfSpeedWorkload,
    MinimumOfSpeedWorkload,
    ScoreWithoutLabels {
        has_metrics: bool,
    },
    /// Too few samples have this metric to rule out a drop, and they show none.
    TooFewForScore(String),
    TooFewForKl,
    /// Replies differ, and no logprobs cover the place.
    UntracedReplies,
    Repeats,
    SampledMessages,
    Divergence,
    ForcedText,
    KlIsOff,
    Kl(KlGap),
    Speed,
    /// Neither side has this speed.
    Unmeasured(Measure),
}
