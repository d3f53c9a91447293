//! How far apart two sides' next-token distributions are, and what `--max-kl` makes of that.

pub mod distance;
pub mod worst_tokens;

pub use distance::{Coverage, Kl, KlDoubts, PromptKl, estimate};
pub use worst_tokens::{SampleKl, WorstToken};
