//! The binary, run as users run it. Ignored tests need more than Rust; `docs/architecture.md` says
//! what.

mod bench;
mod browser;
mod catalogue;
mod data_files;
mod dialects;
mod failures;
mod formats;
mod gating;
mod hub;
mod launching;
mod layout;
mod loads;
mod published;
mod real_engine;
mod released;
mod resuming;
mod sandbox;
mod secrets;
mod server;
mod shards;
mod solver;
mod tokens;
mod transports;
mod usage;
mod workspace;
