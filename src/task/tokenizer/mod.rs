//! Counts and encodes prompts as a server would, with a local tokenizer or through a server's own
//! route.

mod chat_template;
mod counter;
mod local;
mod python_json;

pub use counter::Tokenizer;
pub use local::LocalTokenizer;
