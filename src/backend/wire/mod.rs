//! The wire formats, and the reading of a reply in any of them.

pub mod agents;
mod calls;
mod collected;
mod envelope;
pub mod expected;
pub mod format;
mod llamacpp;
mod logprobs;
mod messages;
pub mod openai;
pub mod reply;
mod responses;
pub mod sglang;
mod sse;
pub mod transcript;
pub mod triton;
mod update;

pub use agents::check_can_carry;
