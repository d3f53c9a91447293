//! The run folder. `docs/run-folder.md` describes its files.

mod baseline;
mod by_commit;
mod files;
mod find_runs;
mod index;
mod lines;
mod manifest;
mod merge;
mod migrate;
mod new_folder;
mod prompts;
mod run;
mod run_cell;
mod sealing;
#[cfg(test)]
mod tests;
mod tokens;
mod writer;

pub use baseline::{Export, export_baseline, keep_baseline};
pub use by_commit::{commit_of, is_store, nearest_ancestor};
pub use files::{EXPLANATION, LOGS, json_line, pretty_json, replace_file, scratch_folder};
pub use find_runs::runs_under;
pub use index::Handle;
pub use merge::merge;
pub use new_folder::NewFolder;
pub use prompts::Prompts;
pub use run::Run;
pub use run_cell::RunCell;
pub use writer::{StoreSample, Writer};
