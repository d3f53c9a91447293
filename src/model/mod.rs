//! The plain data of a run. These types are the run folder's format: add fields with defaults, and rename none.

mod capabilities;
mod cell;
mod limits;
mod manifest;
mod response;
mod run;
mod sample;

pub use capabilities::{Capabilities, ChatInput, ColdCache};
pub use cell::{Cache, Cell, Load, Shape, counted, size_label};
pub use limits::{LatencyLimits, Limits, non_negative, percent};
pub use manifest::{BackendInfo, FORMAT, InputFile, Manifest, Metric, Origin, PlannedCell, SetupNote, Shard, Workload};
pub use response::{
    Candidate, CountSource, Drafts, Failure, FailureKind, Finish, Response, Timing, TokenLogprobs, Usage,
};
pub use run::{ClientHealth, Counters, Mark, Pass, PassLog, Record, Run, Score};
pub use sample::{Api, Message, Prompt, Reference, Sample, SampleBody, SampleEntry, plain_text};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
