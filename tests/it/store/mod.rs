//! The run folder.

mod damage;
mod released;
mod resuming;
mod shards;
