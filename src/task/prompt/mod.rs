//! Rows or a seed in, samples out.

mod builder;
mod conversation;
mod fields;
mod fit;
mod generator;
mod random;
mod rows;
mod template;
mod words;

pub use builder::{Builder, Sink};
pub use conversation::Conversation;
pub use fields::ColumnMap;
pub use generator::Generator;
pub use template::Template;
pub use words::{nonce, warm_up_text};
