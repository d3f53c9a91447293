//! `vllm bench`'s three commands, as translations onto `run`.

mod command;
mod engine_flags;
mod measure;
mod offline;
mod serve;
mod target;
mod workload;

pub use command::Bench;
pub use engine_flags::explain_engine_flag;
