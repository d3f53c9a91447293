//! The embedded engine: SmolLM2-135M-Instruct behind the OpenAI routes. It answers one request at a time, and is a
//! convenience for `demo`, not a serving engine.

mod generate;
mod model;
mod routes;

use std::path::PathBuf;

use anyhow::{Context, Result};

use self::model::Model;
use crate::hub::Repo;
use crate::progress::Progress;
use crate::tokenizer::LocalTokenizer;

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// The paths of the configuration and the weights.
pub fn download(progress: &Progress) -> Result<[PathBuf; 2]> {
    let repo = Repo::model(MODEL)?;
    Ok([repo.download("config.json", progress)?, repo.download("model.safetensors", progress)?])
}

/// Listens on loopback until the process ends.
pub fn serve(port: u16, quantized: bool, progress: &Progress) -> Result<()> {
    let [config, weights] = download(progress)?;
    let model = Model::load(&config, &weights, quantized)
        .with_context(|| format!("cannot load {}; delete it, to download it again", weights.display()))?;
    routes::serve(port, generate::Engine { model, tokenizer: LocalTokenizer::load(MODEL, progress)?, quantized })
}
