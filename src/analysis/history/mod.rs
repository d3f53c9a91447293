//! Many runs in order of time.

mod reference;
mod series;

pub use reference::{kl_by_cell, own_baseline};
pub use series::{Followed, History, PastRun, Reading, Series, Shift, history};
