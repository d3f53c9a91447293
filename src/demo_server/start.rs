//! Fetches the model, and starts serving it.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::generate::Decoder;
use super::model::{MODEL, Model};
use super::routes;
use crate::hub::Repo;
use crate::progress::Progress;
use crate::task::tokenizer::LocalTokenizer;

/// The paths of the configuration and the weights.
pub fn download(progress: &Progress) -> Result<[PathBuf; 2]> {
    let repo = Repo::model(MODEL)?;
    Ok([
        repo.download("config.json", progress)?,
        repo.download("model.safetensors", progress)?,
    ])
}

/// Listens on loopback until the process ends.
pub fn serve(port: u16, rope_base: Option<f32>, progress: &Progress) -> Result<()> {
    let [config, weights] = download(progress)?;
    let model = Model::load(&config, &weights, rope_base).with_context(|| {
        format!(
            "cannot load {}; delete it, to download it again",
            weights.display()
        )
    })?;
    routes::serve(
        port,
        Decoder {
            model,
            tokenizer: LocalTokenizer::load(MODEL, progress)?,
        },
    )
}
