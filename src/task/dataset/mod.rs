//! Files as rows, read one at a time.

mod delimited;
mod files;
mod json;
mod parquet;
mod quotes;
mod row;
mod server_log;
mod source;

pub use self::parquet::is_reading_parquet;
pub use files::{DataFile, Dataset};
pub use row::Row;
pub use source::HubData;
