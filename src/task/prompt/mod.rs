//! Rows or a seed in, samples out.

mod bfcl;
mod builder;
mod conversation;
mod fields;
mod fit;
mod generator;
mod random;
mod reader;
mod remarks;
mod request_forms;
mod request_row;
mod rows;
mod template;
mod trace;
mod trace_row;
mod turns;
mod words;

pub use builder::{Builder, Sink};
pub use conversation::Conversation;
pub use fields::{ColumnMap, REQUEST_FIELDS};
pub use generator::Generator;
pub use reader::{RowFormat, RowReader};
pub use remarks::{Remark, Remarks};
pub use template::Template;
pub use trace::TraceExcerpt;
pub use trace_row::TraceFormat;
pub use turns::turns_of_request;
pub use words::{nonce, sentence, shuffle_opening, title, warm_up_text};
