//! Puts findings and numbers into words.

mod advisor;
mod answers;
mod checks;
mod concerns;
pub mod kl;
pub mod numbers;
mod obstacles;
mod text;
mod unchecked;
mod worded;

pub use advisor::show_command;
pub use answers::{class_of, facts_of, note_text};
pub use numbers::{UNKNOWN, name_of, number, or_unknown, percent, points, size, with_unit};
pub use obstacles::kl_fault;
pub use text::{
    COMMAND, escape_html, one_line, quoted, quoted_path, section, visible, with_space_shown,
    without_commands, without_middle,
};
pub use unchecked::hopeless_text;
pub use worded::{Caveat, CaveatsByPlace, Focus, Report};
