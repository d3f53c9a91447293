//! Child processes, and this process's own resources.

mod group;
mod resources;
mod sandbox;

pub use group::{Group, shell};
pub use resources::{cpu_time, reserve_open_files};
pub use sandbox::{Execution, Sandbox};
