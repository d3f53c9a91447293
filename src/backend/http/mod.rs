//! HTTP, with nothing of any engine in it.

pub mod address;
mod addresses;
mod arrival;
pub mod client;
pub mod clock;
mod connect;
pub mod failure;
mod socket;
pub mod transport;
