//! What decides what to send next: a fixed run, a resumed one, one that stops early, the
//! searches, and the experiments of `explain`.

mod backends;
mod baseline;
mod early;
mod explain;
mod fixed;
mod outcome;
mod resume;
mod search;
mod settle;

pub use baseline::{baseline_for, findings_of};
pub use explain::{explain, explain_launched};
pub use fixed::{dry_run, new_folder_name, run, with_baseline};
pub use outcome::{Outcome, conclude};
pub use resume::resume;
pub use search::{LengthSearch, LoadSearch, search_length, search_load};
