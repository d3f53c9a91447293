//! The forms in which other tools save a request. A row is recognised as one of them, and read by that
//! form's own definition, or it is refused.

mod batch_line;
mod chat_parts;
mod litellm;
mod messages;
mod recognise;
mod responses;
mod sglang;

pub use batch_line::BATCH_KEYS;
pub use recognise::{as_chat, unwrapped};
