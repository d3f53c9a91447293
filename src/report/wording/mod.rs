//! Puts findings and numbers into words.

pub mod kl;
pub mod numbers;
mod text;

pub use numbers::{UNKNOWN, number, or_unknown, percent, points, size, with_unit};
pub use text::{
    escape_html, one_line, quoted, section, visible, with_space_shown, without_commands,
    without_middle,
};
