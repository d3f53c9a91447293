//! Many runs in order of time.

mod reference;
mod series;

pub use reference::kl_by_cell;
pub use series::{Followed, History, Omission, PastRun, Reading, Series, Shift, history};
