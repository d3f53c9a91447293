//! Generators make rows from a seed. A change to what one makes needs a new `version` in its task
//! files.

mod code_run;
mod counting;
mod draw;
mod edits;
mod images;
mod key_value;
mod kind;
mod ladder;
mod math;
mod needles;
mod passkey;
mod recite;
mod structured;
mod variables;

pub use kind::Generator;
