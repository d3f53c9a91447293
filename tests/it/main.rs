//! The binary, run as users run it. Ignored tests need more than Rust; `docs/architecture.md` says
//! what.

mod backend;
mod commands;
mod defaults;
mod gate;
mod layout;
mod loads;
mod real_engine;
mod reports;
mod requests;
mod store;
mod support;
mod tasks;
