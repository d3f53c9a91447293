//! The plain data of a run. These types are the run folder's format: add fields with defaults, and
//! rename none.

mod capabilities;
mod cell;
mod chats;
mod explanation;
pub mod ladder;
mod limits;
mod load;
mod manifest;
mod message;
mod pass;
mod prompt;
mod reasoning;
mod record;
mod response;
mod sample;
mod stored;
mod token;
mod tokenized;
mod walk;

pub use capabilities::{Capabilities, ChatInput, ColdCache};
pub use cell::{Cache, Cell, size_label};
pub use chats::Chats;
pub use explanation::{Experiment, Explanation, RootCause, Specimen};
pub use limits::{KlLimit, LatencyLimits, Limits, ScoreDrop};
pub use load::{Arrivals, Load};
pub use manifest::{
    BackendInfo, Extent, FORMAT, Freshness, InputFile, Manifest, Metric, Origin, PlannedCell,
    REVISION, Shard, Workload,
};
pub use message::{Message, ToolCall, has_call_markup, with_calls};
pub use pass::Pass;
pub use prompt::{
    Api, Input, LIMIT_FIELDS, Prompt, Route, SAMPLING_FIELDS, TEMPLATE_FIELDS, THINKING_SWITCHES,
    Written, stop_strings, template_options, thinking_fields,
};
pub use reasoning::{answer_in, ends_in_reasoning, is_part_of_a_marker};
pub use record::{ClientHealth, Counters, Mark, PassLog, Record, Score};
pub use response::{
    ArrivalClock, BusyTime, CountSource, Drafts, Failure, FailureKind, Finish, Response, Timing,
    Usage,
};
pub use sample::{Reference, Sample, SampleBody, SampleEntry, Traffic, plain_text};
pub use stored::{is_default, or_default};
pub use token::{Token, TokenLogprobs};
pub use tokenized::{Split, Tokenized};
pub use walk::{Spent, Walk, WalkKind};
