//! `vllm bench`'s three commands, as translations onto `run`.

mod command;
mod engine_flags;
mod measure;
mod offline;
mod pictures;
mod result_file;
mod sampling;
mod serve;
mod spellings;
mod target;
mod workload;

pub use command::Bench;
pub use engine_flags::explain_engine_flag;
pub use spellings::as_clap_takes_them;
