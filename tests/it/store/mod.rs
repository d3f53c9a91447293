//! The run folder.

mod damage;
mod released;
mod released_8d9a15d;
mod resuming;
mod shards;
