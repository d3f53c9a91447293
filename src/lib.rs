//! Runs the same tasks against several LLM servers, and reports correctness and speed side by side.
//!
//! The library does what `paribench run` does: load a suite, run it, read the summary.
//!
//! ```no_run
//! let summary = paribench::Suite::load("parity")?
//!     .backend("vllm=http://localhost:8000")?
//!     .backend("sglang=http://localhost:30000")?
//!     .run("reports/parity")?;
//! for result in summary.results() {
//!     println!("{} on {}: {:?}", result.task, result.backend, result.score);
//! }
//! assert!(summary.is_complete());
//! # Ok::<(), paribench::Error>(())
//! ```

mod analysis;
mod api;
mod backend;
mod check;
mod cli;
mod compat;
mod config;
#[cfg(feature = "engine")]
mod demo_server;
mod drivers;
mod executor;
mod hub;
mod json;
mod lazy_regex;
mod lenient;
mod model;
mod pace;
mod picture;
mod process;
mod progress;
mod report;
mod run;
mod runtime;
mod secret;
mod seed;
mod servers;
mod stats;
mod store;
mod task;
mod text_file;
mod tokens;
mod toml_file;
mod wording;

pub use analysis::Verdict;
pub use api::{CellResult, Error, Suite, Summary};
/// The binary's entry point; no part of the library's interface.
#[doc(hidden)]
pub use cli::main as command_line;
