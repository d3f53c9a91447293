//! The embedded engine: SmolLM2-135M-Instruct behind the OpenAI routes. It answers one request at a
//! time, and is a convenience for `demo`, not a serving engine.

mod generate;
mod model;
mod prefix_cache;
mod routes;
mod start;

pub use start::{download, serve};
