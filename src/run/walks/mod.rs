//! Walks: what a server would have said at each token of one text.

pub mod references;
mod sender;
mod spelling;
mod tracing;
mod walker;
mod waves;

pub use sender::WalkSender;
pub use spelling::Speller;
pub use waves::{begin, unwalked};
