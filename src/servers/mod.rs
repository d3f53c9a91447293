//! Starting, probing and stopping servers.

mod launch;
mod pool;

pub use pool::{Servers, sampling};
