//! What decides what to send next.

mod resume;
mod search;

pub use resume::{check_same_server, resume};
pub use search::{LengthSearch, LoadSearch, search_length, search_load};
