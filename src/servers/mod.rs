//! Starting, probing and stopping servers.

mod launch;
mod launch_edit;
mod launch_flags;
mod pool;
mod sameness;

pub use launch::wait_until_ready;
pub use launch_edit::{differing_settings, setting_of, with_setting_of};
pub use launch_flags::launch_differences;
pub use pool::{CannotServe, Servers};
pub use sameness::{SettingDifference, check_same_server, differences};
