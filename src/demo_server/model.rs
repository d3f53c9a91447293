//! The Llama architecture's forward pass, for one sequence.

use std::path::Path;

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor};
use candle_nn::kv_cache::KvCache;
use candle_nn::ops::{rms_norm, softmax_last_dim, swiglu};
use candle_nn::rotary_emb::rope;

pub const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const CPU: &Device = &Device::Cpu;
/// Bounds the attention matrix of a long prompt.
const PREFILL_CHUNK: usize = 128;

#[derive(serde::Deserialize)]
pub struct Config {
    hidden_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    rms_norm_eps: f32,
    rope_theta: f32,
    pub max_position_embeddings: usize,
    pub eos_token_id: u32,
}

impl Config {
    fn head_size(&self) -> usize {
        self.hidden_size / self.num_attention_heads
    }
}

struct Linear {
    weights: Tensor,
}

impl Linear {
    fn apply(&self, input: &Tensor) -> Result<Tensor> {
        Ok(input.matmul(&self.weights.t()?)?)
    }
}

struct Layer {
    attention_norm: Tensor,
    query_key_value: Linear,
    output: Linear,
    mlp_norm: Tensor,
    gate_up: Linear,
    down: Linear,
}

pub struct Model {
    pub config: Config,
    /// Also the output layer.
    embedding: Linear,
    layers: Vec<Layer>,
    norm: Tensor,
    cos: Tensor,
    sin: Tensor,
}

/// The keys and values of a sequence so far, by layer.
pub struct SequenceCache(Vec<KvCache>);

impl SequenceCache {
    /// Copies in the first `tokens` of another sequence.
    pub fn begin_with(&mut self, other: &SequenceCache, tokens: usize) -> Result<()> {
        for (own, theirs) in self.0.iter_mut().zip(&other.0) {
            if let (Some(keys), Some(values), 1..) = (theirs.k()?, theirs.v()?, tokens) {
                own.append(
                    &keys.narrow(1, 0, tokens)?.contiguous()?,
                    &values.narrow(1, 0, tokens)?.contiguous()?,
                )?;
            }
        }
        Ok(())
    }
}

impl Model {
    /// `rope_base` plants a fault.
    pub fn load(config: &Path, weights: &Path, rope_base: Option<f32>) -> Result<Model> {
        let mut config: Config = serde_json::from_slice(&std::fs::read(config)?)?;
        config.rope_theta = rope_base.unwrap_or(config.rope_theta);
        let tensors = candle_core::safetensors::load(weights, CPU)?;
        let tensor = |name: &str| {
            anyhow::Ok(
                tensors
                    .get(&format!("model.{name}.weight"))
                    .with_context(|| format!("it lacks {name}"))?
                    .to_dtype(DType::F32)?,
            )
        };
        let layer = |number: usize| {
            let own = |name: &&str| tensor(&format!("layers.{number}.{name}"));
            let fused = |names: &[&str]| {
                let weights = Tensor::cat(&names.iter().map(own).collect::<Result<Vec<_>>>()?, 0)?;
                anyhow::Ok(Linear { weights })
            };
            Ok(Layer {
                attention_norm: own(&"input_layernorm")?,
                query_key_value: fused(&[
                    "self_attn.q_proj",
                    "self_attn.k_proj",
                    "self_attn.v_proj",
                ])?,
                output: fused(&["self_attn.o_proj"])?,
                mlp_norm: own(&"post_attention_layernorm")?,
                gate_up: fused(&["mlp.gate_proj", "mlp.up_proj"])?,
                down: fused(&["mlp.down_proj"])?,
            })
        };
        let half = config.head_size() / 2;
        let frequencies = Tensor::from_iter(
            (0..half).map(|pair| config.rope_theta.powf(-(pair as f32) / half as f32)),
            CPU,
        )?;
        let positions = Tensor::arange(0f32, config.max_position_embeddings as f32, CPU)?;
        let angles = positions
            .unsqueeze(1)?
            .broadcast_mul(&frequencies.unsqueeze(0)?)?;
        Ok(Model {
            embedding: Linear {
                weights: tensor("embed_tokens")?,
            },
            layers: (0..config.num_hidden_layers)
                .map(layer)
                .collect::<Result<_>>()?,
            norm: tensor("norm")?,
            cos: angles.cos()?,
            sin: angles.sin()?,
            config,
        })
    }

    pub fn new_cache(&self, tokens: usize) -> SequenceCache {
        SequenceCache(
            self.layers
                .iter()
                .map(|_| KvCache::new(1, tokens))
                .collect(),
        )
    }

    /// Reads `ids` after those in the cache, and gives the log-probability of each next token.
    pub fn next_logprobs(&self, ids: &[u32], cache: &mut SequenceCache) -> Result<Vec<f32>> {
        let epsilon = self.config.rms_norm_eps;
        let mut last = None;
        for chunk in ids.chunks(PREFILL_CHUNK) {
            let mut state = self
                .embedding
                .weights
                .embedding(&Tensor::new(chunk, CPU)?)?;
            for (layer, cache) in self.layers.iter().zip(&mut cache.0) {
                state = (self.attend(
                    layer,
                    &rms_norm(&state, &layer.attention_norm, epsilon)?,
                    cache,
                )? + state)?;
                state = (layer.down.apply(&swiglu(&layer.gate_up.apply(&rms_norm(
                    &state,
                    &layer.mlp_norm,
                    epsilon,
                )?)?)?)?
                    + state)?;
            }
            last = Some(state.narrow(0, chunk.len() - 1, 1)?);
        }
        let logits = self.embedding.apply(&rms_norm(
            &last.context("the prompt is empty")?,
            &self.norm,
            epsilon,
        )?)?;
        Ok(candle_nn::ops::log_softmax(&logits.squeeze(0)?, 0)?.to_vec1()?)
    }

    fn attend(&self, layer: &Layer, input: &Tensor, cache: &mut KvCache) -> Result<Tensor> {
        let (heads, shared_heads, size) = (
            self.config.num_attention_heads,
            self.config.num_key_value_heads,
            self.config.head_size(),
        );
        let (new, past) = (input.dim(0)?, cache.current_seq_len());
        let projected = layer
            .query_key_value
            .apply(input)?
            .reshape((new, (), size))?
            .transpose(0, 1)?;
        let part = |first, count| projected.narrow(0, first, count)?.contiguous();
        let rotated = |part: Tensor| {
            rope(
                &part.unsqueeze(0)?,
                &self.cos.narrow(0, past, new)?,
                &self.sin.narrow(0, past, new)?,
            )?
            .squeeze(0)
        };
        let (keys, values) = cache.append(
            &rotated(part(heads, shared_heads)?)?,
            &part(heads + shared_heads, shared_heads)?,
        )?;
        // The query heads that share a key head are stacked as more rows.
        let queries =
            (rotated(part(0, heads)?)?.reshape((shared_heads, (), size))? / (size as f64).sqrt())?;
        let mut scores = queries.matmul(&keys.t()?)?;
        if new > 1 {
            let mask = (0..new).flat_map(|row| {
                (0..past + new).map(move |column| {
                    if column > past + row {
                        f32::NEG_INFINITY
                    } else {
                        0.0
                    }
                })
            });
            let mask = Tensor::from_iter(mask, CPU)?.reshape((new, past + new))?;
            scores = scores
                .reshape((heads, new, ()))?
                .broadcast_add(&mask)?
                .reshape(scores.shape())?;
        }
        let mixed = softmax_last_dim(&scores)?.matmul(&values)?;
        layer.output.apply(
            &mixed
                .reshape((heads, new, size))?
                .transpose(0, 1)?
                .reshape((new, ()))?,
        )
    }
}
