//! Starting, probing and stopping servers.

mod launch;
mod pool;
mod sameness;

pub use launch::wait_until_ready;
pub use pool::Servers;
pub use sameness::{SettingDifference, check_same_server, differences};
