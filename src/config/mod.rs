//! Flags and suite files: as they are typed, merged, resolved once, and stored.

mod as_suite;
mod fitting;
mod flags;
mod loads;
mod matrix;
mod neural_magic;
mod overlay;
pub mod parse;
mod resolve;
mod settings;
mod stored;
mod suite_file;
mod switches;
#[cfg(test)]
mod tests;
mod work;

pub use as_suite::as_suite;
pub use flags::{Flags, LimitFlags, Rate, TaskFlags};
pub use matrix::{backends, launched_by};
pub use resolve::ResolvedSuite;
pub use settings::{Settings, WarmUp};
pub use stored::stored_flags;
pub use suite_file::{built_in, read};
pub use work::Work;
