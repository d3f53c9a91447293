//! The wire formats, and the reading of a reply in any of them.

pub mod collected;
pub mod format;
mod llamacpp;
mod logprobs;
pub mod openai;
pub mod reply;
pub mod sglang;
mod sse;
pub mod triton;
mod update;
