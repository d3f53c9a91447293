//! The wire formats, and the reading of a reply in any of them.

mod calls;
mod collected;
mod envelope;
pub mod expected;
pub mod format;
mod llamacpp;
mod logprobs;
pub mod openai;
pub mod reply;
pub mod sglang;
mod sse;
pub mod transcript;
pub mod triton;
mod update;
