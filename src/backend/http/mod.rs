//! HTTP, with nothing of any engine in it.

pub mod address;
pub mod client;
pub mod clock;
mod direct;
pub mod failure;
mod framing;
pub mod transport;
