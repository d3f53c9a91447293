//! Other tools' files.

mod prediction_file;
mod predictions;
mod vllm_result;

pub use predictions::{Predictions, import};
pub use vllm_result::{Details, VllmResult};
